"""Moves a trio model's trained heads onto another backbone, so that they need not start afresh."""

import torch
from tqdm import trange

from lqdm_core.errors import LqdmError
from lqdm_core.models.model_file import load_model
from lqdm_core.models.trio import Trio
from lqdm_core.train.assembly import Model
from lqdm_core.train.samples import Samples

VIEWS = 320
RIDGE = 0.02  # the features are standardised


def load_donor(path: str, model: Model) -> Model:
    spec, donor = load_model(path)
    network = model.network
    if not (isinstance(donor, Trio) and isinstance(network, Trio)):
        raise LqdmError("heads_from is for trio models")
    given, needed = (
        {name: value.shape for name, value in each.heads.state_dict().items()}
        for each in (donor, network)
    )
    if given != needed or donor.stride != network.stride:
        raise LqdmError(f"heads_from: the heads or the patch size of {path} are not this model's")
    return Model(spec, donor.to(model.device), 0)


@torch.no_grad()
def take_heads(model: Model, donor: Model, samples: Samples) -> None:
    """Copies the heads, and fits each neck by least squares to give what the donor's gives."""
    network, source = model.network, donor.network
    assert isinstance(network, Trio) and isinstance(source, Trio)
    network.heads.load_state_dict(source.heads.state_dict())
    channels, masks = network.moments.shape[1], list(network.necks)
    gram = torch.zeros(channels + 1, channels + 1, device=model.device)
    moment = torch.zeros(channels + 1, len(masks) * network.config.width, device=model.device)
    for index in trange(VIEWS, desc="fitting the necks", disable=None):
        image = samples.image(*samples.order[index % len(samples.order)].tolist())
        features = torch.nn.functional.pad(model.encode(image)[0].float(), (0, 1), value=1.0)
        old = donor.encode(image)[0]
        gram.addmm_(features.T, features)
        moment.addmm_(features.T, torch.cat([source.necks[mask](old) for mask in masks], dim=1))
    gram.diagonal()[:-1].add_(RIDGE * gram[-1, -1].item())
    fitted = torch.linalg.solve(gram, moment).T.chunk(len(masks))
    for mask, rows in zip(masks, fitted, strict=True):
        network.necks[mask].load_state_dict({"weight": rows[:, :-1], "bias": rows[:, -1]})
