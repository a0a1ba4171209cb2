"""Models and datasets that are small enough for tests."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
LQDM = {"name": "lqdm", "backbone": "test_vit", "depth": 4, "dual_blocks": 2, "queries": 6}
LQDM_HEADS = {
    "name": "trio",
    "backbone": "test_vit",
    "taps": [1, 3],
    "width": 32,
    "dual_blocks": 2,
    "queries": 6,
    "masked_attention": False,
}
TRANSLAB = {"name": "translab", "backbone": "test_resnet", "width": 16}


def tiny_spec(architecture=LQDM, names=("background", "liquid"), protocol="frame"):
    from lqdm_core.segmentation.models.spec import ModelSpec

    preprocessing = {"protocol": protocol, "size": (64, 64)}
    return ModelSpec(
        architecture=architecture, class_names=list(names), preprocessing=preprocessing
    )


def tiny_network(spec):
    """Random, with weights large enough that every part shows in the output."""
    import torch

    from lqdm_core.learning.train.transfer import calibrate
    from lqdm_core.segmentation.models.model_file import build_network

    torch.manual_seed(3)
    network = build_network(spec)
    for name, value in network.state_dict().items():
        if name in ("ranges", "moments"):
            continue
        if value.ndim > 1 and "queries" not in name:
            value.normal_(0, 1.2 * value[0].numel() ** -0.5)
        elif name.endswith(("running_var", "gamma")) or (value.ndim == 1 and "weight" in name):
            value.uniform_(0.6, 1.4)
        elif name.endswith("running_mean"):
            value.normal_(0, 0.1)
    if spec.architecture.name == "translab":  # so that no one class wins everywhere
        with torch.no_grad():
            noise = torch.randn(2, 3, 64, 64) * 0.5
            network.classify[2].bias -= network.eval()(noise).logits.mean((0, 2, 3))
    if spec.architecture.name == "trio":
        with torch.no_grad():
            noise = torch.randn(2, 3, 64, 64) * 0.5
            calibrate(
                network.eval(), torch.cat((noise, 3 * noise.mean((2, 3), True).sign() + noise))
            )
            for head in spec.head_classes:
                logits = network.heads[head](network.necks[head](network.encode(noise)), (4, 4))
                network.heads[head].class_head.bias -= logits.mean((0, 2, 3))
    return network.eval()


def save_tiny(path, *arguments):
    from lqdm_core.segmentation.models.model_file import save_model

    spec = tiny_spec(*arguments)
    save_model(path, spec, tiny_network(spec))
    return path


def save_two_looks(folder, **settings):
    """Returns the files of both looks together, of the first and of the second."""
    from lqdm_core.learning.train.transfer import add_second_look

    first = save_tiny(folder / "first.safetensors", LQDM_HEADS)
    second = save_tiny(folder / "second.safetensors", LQDM_HEADS | {"taps": [2]})
    usual = {"suspicion": 0.2, "min_window": 0.6, "weight": 0.5, "marking": {}}
    add_second_look(first, second, folder / "both.safetensors", **usual | settings)
    return folder / "both.safetensors", first, second


def put(path, content, **options):
    """Write an array or a Pillow image as an image, and text as text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(
            path, **options
        )
    return path


def decode_colour(message):
    from lqdm_core.common.media.frames import BitDepth, decode_image

    return decode_image(message, 0, BitDepth()).rgb


def square(seed=0, class_id=1, size=(48, 64)):
    """A photo with a red square on grey noise, and its mask."""
    rng = np.random.default_rng(seed)
    photo, mask = rng.integers(90, 130, (*size, 3), np.uint8), np.zeros(size, np.uint8)
    y, x = rng.integers(0, np.array(size) - 24)
    photo[y : y + 24, x : x + 24], mask[y : y + 24, x : x + 24] = (230, 30, 30), class_id
    return photo, mask


def squares(root, count=6, masks="masks", splits=("train", "val"), class_id=1):
    for offset, split in enumerate(splits):
        for index in range(count):
            photo, mask = square(100 * offset + index, class_id)
            put(root / "images" / split / f"{index}.jpg", photo, quality=95)
            put(root / masks / split / f"{index}.png", mask)
    return root


def lqds(root):
    return squares(root / "Liquid", 4, "annotations", ("training", "validation"), 6).parent


def ade20k(root):
    folder = squares(
        root / "ADEChallengeData2016", 4, "annotations", ("training", "validation"), 150
    )
    return folder.parent


def trans10k(root):
    colours = np.array([[0, 0, 0, 255], [255, 0, 0, 255], [255, 255, 255, 255]], np.uint8)
    for split in ("train", "validation/easy", "validation/hard", "test/easy", "test/hard"):
        for index in range(4 if split == "train" else 2):
            photo, mask = square(index, 1 + index % 2)
            put(root / split / "images" / f"{index}.jpg", photo)
            put(root / split / "masks" / f"{index}_mask.png", colours[mask])
    return root


def copy_project(to):
    """What a build needs, so that building leaves nothing in the checkout."""
    for name in ("lqdm_core", "lqdm_ros", "launch", "config", "resource"):
        shutil.copytree(ROOT / name, to / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "package.xml", "LICENSE"):
        shutil.copy(ROOT / name, to)
    return to
