"""Masks and overlays for a photo, a folder or a video."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from lqdm_core.common.errors import LqdmError
from lqdm_core.tools.cli import options

JOURNAL = ".lqdm-segment"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="gets the masks and overlays/")
    options.add_model(parser)
    parser.add_argument(
        "--coco",
        action="store_true",
        help="also save the photos and COCO polygons, model-labelled, for CVAT or Label Studio",
    )


def run(arguments: Namespace) -> None:
    from tqdm import tqdm

    from lqdm_core.common.arrays import Array
    from lqdm_core.common.files import OutputFolder
    from lqdm_core.common.limits import LAYER_FOLDERS
    from lqdm_core.common.media.drawing import overlay_layers
    from lqdm_core.common.media.inputs import Images
    from lqdm_core.common.media.photos import jpeg
    from lqdm_core.learning.data.writer import PLACES, DatasetWriter, write_masks
    from lqdm_core.tools.replay_results import BackgroundWorker

    places = ["overlays", *(PLACES if arguments.coco else LAYER_FOLDERS.values())]
    results = OutputFolder(arguments.out, JOURNAL, arguments.input, places)
    images = Images(arguments.input, skip=tuple(results.places))

    from lqdm_core import Segmenter

    segmenter = Segmenter.load(arguments.model, arguments.device)
    layers = [name for name in LAYER_FOLDERS if name == "liquid" or name in segmenter.spec.heads]
    dataset = DatasetWriter(results.write, {name: segmenter.classes_of(name) for name in layers})
    done = 0
    marked = dict.fromkeys(layers, 0)

    def save(name: str, rgb: Array, masks: dict[str, Array]) -> None:
        if arguments.coco:
            dataset.add(name, rgb, masks)
        else:
            write_masks(results.write, name, masks)
        results.write(f"overlays/{name}.jpg", jpeg(overlay_layers(rgb, masks), 90))

    with closing(results), closing(dataset), closing(BackgroundWorker()) as worker:
        for name, rgb in tqdm(images, unit="image", leave=False, disable=None):
            try:
                result = segmenter(rgb)
            except LqdmError as error:
                images.failures.append(f"{name}: {error}")
                continue
            masks = {layer: result.of(layer).labels for layer in layers}
            worker.submit(save, name, rgb, masks)
            done += 1
            for layer in layers:
                if masks[layer].any():
                    marked[layer] += 1
    counts = (f"{marked[layer]} in {LAYER_FOLDERS[layer]}/" for layer in layers)
    print(f"{done} segmented into {arguments.out}. With something marked: {', '.join(counts)}")
    options.refuse_failures(images.failures)
