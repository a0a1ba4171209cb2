"""Trio models made from parts: a frozen trunk, another backbone's heads, or two looks."""

from pathlib import Path
from typing import Any

import torch
from tqdm import trange

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.train.assembly import Model
from lqdm_core.learning.train.samples import Samples
from lqdm_core.segmentation.models.model_file import load_model, save_model, stored_tensors
from lqdm_core.segmentation.models.spec import ModelSpec, SecondLook
from lqdm_core.segmentation.models.trio import Trio, measure_ranges
from lqdm_core.segmentation.runtimes.conversion import compiled_trunk
from lqdm_core.segmentation.runtimes.torch_backend import normalise

CALIBRATION_VIEWS = 32  # of the first training set, so that a cache outlives a change of weights
FITTING_VIEWS = 320  # on which the necks are fitted to a donor's
RIDGE = 0.02  # of that fit. The features are standardised


def prepare_trunk(network: Trio, samples: Samples) -> None:
    """Calibrates the frozen ViT. On a CPU, it then gives the very features that a robot's does."""
    preprocessing = samples.model.spec.preprocessing
    if not network.ranges.any():
        photos = torch.linspace(0, len(samples.sets[0]) - 1, CALIBRATION_VIEWS).long().tolist()
        images = torch.cat([samples.image(0, photo, 0) for photo in photos])
        calibrate(network, normalise(images, preprocessing))
    if network.ranges.is_cpu:
        network.runtime = compiled_trunk(network, preprocessing.size)


@torch.no_grad()
def calibrate(network: Trio, images: torch.Tensor) -> None:
    """Measures the ViT's ranges, and its features' moments, on normalised images."""
    tokens = network.embed(network.backbone, images)
    for index, block in enumerate(network.backbone.blocks):
        tokens, network.ranges[index] = measure_ranges(block, tokens)
    features = network.trunk(images).flatten(0, 1) * network.moments[1] + network.moments[0]
    network.moments.copy_(torch.stack((features.mean(dim=0), features.std(dim=0) + 0.01)))
    for values in (network.ranges, network.moments):  # so that a float16 file holds them exactly
        values.copy_(values.half())


def load_donor(path: str, model: Model) -> Model:
    """Returns the trained model whose heads `model` is to start from."""
    spec, donor = load_model(path)
    network = model.network
    if not (isinstance(donor, Trio) and isinstance(network, Trio)):
        raise LqdmError("heads_from is for trio models")
    given = {name: value.shape for name, value in donor.heads.state_dict().items()}
    needed = {name: value.shape for name, value in network.heads.state_dict().items()}
    if given != needed or donor.stride != network.stride:
        raise LqdmError(f"heads_from: the heads or the patch size of {path} are not this model's")
    return Model(spec, donor.to(model.device), 0)


@torch.no_grad()
def take_heads(model: Model, donor: Model, samples: Samples) -> None:
    """Copies the heads, and fits each neck by least squares to give what the donor's gives."""
    network = model.network
    source = donor.network
    assert isinstance(network, Trio) and isinstance(source, Trio)
    network.heads.load_state_dict(source.heads.state_dict())
    channels = network.moments.shape[1]
    masks = list(network.necks)
    gram = torch.zeros(channels + 1, channels + 1, device=model.device)
    moment = torch.zeros(channels + 1, len(masks) * network.config.width, device=model.device)
    for index in trange(FITTING_VIEWS, desc="fitting the necks", disable=None):
        image = samples.image(*samples.order[index % len(samples.order)].tolist())
        features = torch.nn.functional.pad(model.encode(image)[0].float(), (0, 1), value=1.0)
        old = donor.encode(image)[0]
        gram.addmm_(features.T, features)
        moment.addmm_(features.T, torch.cat([source.necks[mask](old) for mask in masks], dim=1))
    gram.diagonal()[:-1].add_(RIDGE * gram[-1, -1].item())
    fitted = torch.linalg.solve(gram, moment).T.chunk(len(masks))
    for mask, rows in zip(masks, fitted, strict=True):
        network.necks[mask].load_state_dict({"weight": rows[:, :-1], "bias": rows[:, -1]})


def add_second_look(
    first: str | Path,
    second: str | Path,
    out: Path,
    size: tuple[int, int] | None = None,
    **settings: Any,
) -> None:
    """Writes both models to `out`, as float16. The second confirms what the first suspects.

    `size` replaces the height and width of the first one's input. `settings` are SecondLook's.
    """
    first_spec, first_network = load_model(first)
    first_spec.preprocessing.size = size or first_spec.preprocessing.size
    second_spec, second_network = load_model(second)
    second_spec.kept_views = {}  # only the first look is ever adapted
    if isinstance(second_network, Trio):
        second_network.kept.clear()
    # One shape, or a camera of another would have it compiled just as a spill comes into view.
    second_spec.preprocessing.protocol = "fixed"
    second_look = SecondLook(model=second_spec, **settings)
    credits = list(dict.fromkeys(first_spec.credits + second_spec.credits))
    fields = dict(first_spec) | {"second_look": second_look, "credits": credits}
    spec = ModelSpec(**fields)
    second_tensors = stored_tensors(second_spec, second_network)
    save_model(out, spec, first_network, half=True, second=second_tensors)
