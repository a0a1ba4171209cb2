"""A trio model's frozen ViT, made ready for its heads to learn from."""

import torch

from lqdm_core.models.quantization import measure_ranges
from lqdm_core.models.trio import Trio
from lqdm_core.perception.conversion import compiled_trunk
from lqdm_core.perception.scoring import normalise
from lqdm_core.train.samples import Samples

CALIBRATION_VIEWS = 32  # of the first training set, so that a cache outlives a change of weights


def prepare_trunk(network: Trio, samples: Samples) -> None:
    """On a CPU, the heads learn from the very features that the robot's runtime will give them."""
    preprocessing = samples.model.spec.preprocessing
    if not network.ranges.any():
        photos = torch.linspace(0, len(samples.sets[0]) - 1, CALIBRATION_VIEWS).long().tolist()
        images = torch.cat([samples.image(0, photo, 0) for photo in photos])
        calibrate(network, normalise(images, preprocessing))
    if network.ranges.is_cpu:
        network.runtime = compiled_trunk(network, preprocessing.size)


@torch.no_grad()
def calibrate(network: Trio, images: torch.Tensor) -> None:
    tokens = network.embed(network.backbone, images)
    for index, block in enumerate(network.backbone.blocks):
        tokens, network.ranges[index] = measure_ranges(block, tokens)
    features = network.trunk(images).flatten(0, 1) * network.moments[1] + network.moments[0]
    network.moments.copy_(torch.stack((features.mean(dim=0), features.std(dim=0) + 0.01)))
    for values in (network.ranges, network.moments):  # so that a float16 file holds them exactly
        values.copy_(values.half())
