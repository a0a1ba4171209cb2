"""The papers' metrics and the robot metrics, on a labelled dataset or a folder of dry photos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.tools.cli import options

FORMATS = ("masks", "yolo", "coco", "labelme", "cvat", "voc", "dry", "lqds", "ade20k", "trans10k")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="a folder or a zip archive")
    options.add_model(parser)
    parser.add_argument(
        "--layer",
        choices=("liquid", "glass", "floor"),
        help="the mask to score (default: the one that the labels name, or else liquid)",
    )
    parser.add_argument("--split", help="train, val, test or all (default: val, if it has splits)")
    parser.add_argument("--format", choices=("auto", *FORMATS), default="auto")
    parser.add_argument("--mask-folder", help="the masks' folder, if it is not masks/")
    parser.add_argument(
        "--rename", action="append", default=[], metavar="THEIRS=OURS", help="* stands for the rest"
    )
    parser.add_argument("--hard-list", type=Path, help="names of the hard photos, one per line")
    parser.add_argument("--skip-bad-labels", action="store_true")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="worst cases (default: beside the JSON, or in out/)",
    )


def run(arguments: Namespace) -> None:
    from PIL import Image

    from lqdm_core import Segmenter
    from lqdm_core.common.errors import LqdmError
    from lqdm_core.common.files import atomic_path, refuse_overwrite, write_json
    from lqdm_core.common.media.photos import jpeg
    from lqdm_core.learning.data.dataset import DatasetSource, head_named_by, open_layer
    from lqdm_core.learning.evaluation import as_dict, as_text, evaluate

    beside = arguments.json or Path("out", arguments.dataset.resolve().name)
    sheet = arguments.sheet or beside.with_name(f"{beside.stem}_worst.jpg")
    inputs = [path for path in (arguments.dataset, arguments.model, arguments.hard_list) if path]
    for output in filter(None, (arguments.json, sheet)):
        refuse_overwrite(output, inputs)
    segmenter = Segmenter.load(arguments.model, arguments.device)
    renames = [pair.partition("=") for pair in arguments.rename]
    source = DatasetSource(
        path=arguments.dataset,
        rename={theirs: ours for theirs, _, ours in renames},
        split=arguments.split,
        format=arguments.format,
        mask_folder=arguments.mask_folder,
        hard_list=arguments.hard_list,
        skip_bad_labels=arguments.skip_bad_labels,
    )
    dataset = open_layer(source, "val", arguments.layer or "liquid")
    named = head_named_by(dataset)
    layer = arguments.layer or (named if named in segmenter.spec.heads else "liquid")
    if layer not in ("liquid", *segmenter.spec.heads) and "liquid" in segmenter.class_names:
        raise LqdmError(f"{arguments.model} has no {layer} mask to score")
    evaluation = evaluate(segmenter, dataset, layer)
    print(dataset.summary(), end="\n\n")
    groups = as_dict(evaluation)
    print(as_text(groups, dataset.has_boxes, layer))
    if arguments.json:
        about = {"model": arguments.model, "dataset": str(source.path), "split": dataset.split}
        write_json(
            arguments.json, {**about, "layer": layer, "left_out": dataset.left_out, **groups}
        )
    with atomic_path(sheet) as scratch:
        if sheet.suffix.lower() == ".png":
            Image.fromarray(evaluation.sheet()).save(scratch, "PNG")
        else:
            scratch.write_bytes(jpeg(evaluation.sheet()))
    print(f"\nworst cases: {sheet}")
