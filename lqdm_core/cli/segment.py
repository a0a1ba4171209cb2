"""Masks and overlays for a photo, a folder or a video."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.cli import options
from lqdm_core.errors import LqdmError

MARKER = ".lqdm-segment"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="gets masks/ and overlays/")
    options.add_model(parser)


def run(arguments: Namespace) -> None:
    from PIL import Image
    from tqdm import tqdm

    from lqdm_core.media.drawing import overlay, save_mask
    from lqdm_core.media.inputs import Pictures

    source, out = arguments.input, arguments.out
    folders = (out / "masks", out / "overlays")
    for folder in folders:
        if source.resolve().is_relative_to(folder.resolve()):
            raise LqdmError(
                f"{source} is inside {folder} and could be overwritten: choose another --out"
            )
    pictures = Pictures(source, skip=folders)

    from lqdm_core import Segmenter

    segmenter = Segmenter.load(arguments.model, arguments.device)
    # A dataset's own masks/ folder holds someone's labels. Only our own results are replaced.
    foreign = [
        f for f in folders if f.is_dir() and any(f.iterdir()) and not (out / MARKER).exists()
    ]
    if foreign:
        raise LqdmError(
            f"{foreign[0]} holds files that lqdm segment did not write: choose another --out"
        )
    done = found = 0
    for name, rgb in tqdm(pictures, unit="picture", leave=False, disable=None):
        try:
            labels = segmenter(rgb).labels
        except LqdmError as error:
            pictures.failures.append(f"{name}: {error}")
            continue
        mask, picture = folders[0] / f"{name}.png", folders[1] / f"{name}.jpg"
        for path in (mask, picture):
            path.parent.mkdir(parents=True, exist_ok=True)
        (out / MARKER).touch()
        save_mask(mask, labels)
        Image.fromarray(overlay(rgb, labels)).save(picture, quality=90)
        done, found = done + 1, found + bool(labels.any())
    print(f"{done} segmented, {found} with something marked; masks and overlays are in {out}")
    options.refuse_failures(pictures.failures)
