"""A self-contained model file for offline robots, or an ONNX file; checked against its source."""

import math
from argparse import ArgumentParser, Namespace
from itertools import islice
from pathlib import Path

from lqdm_core.tools.cli import options

MAX_IMAGES = 24  # on which the export is compared with its source


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="ends in .safetensors or .onnx")
    parser.add_argument(
        "--pictures",
        type=Path,
        required=True,
        help="a real photo, folder or video with something to find, to compare the two on",
    )
    options.add_model(parser)
    parser.add_argument(
        "--size", type=options.size, default=(640, 480), help="the camera's, for ONNX (640x480)"
    )
    parser.add_argument("--half", action="store_true", help="store .safetensors weights as float16")


def run(arguments: Namespace) -> None:
    from lqdm_core.common.files import refuse_overwrite
    from lqdm_core.common.media.inputs import Images
    from lqdm_core.segmentation.export import export_model
    from lqdm_core.segmentation.models.spec import model_path

    refuse_overwrite(arguments.out, [model_path(arguments.model)])
    source = Images(arguments.pictures)
    source.files = source.files[:: math.ceil(len(source.files) / MAX_IMAGES)]
    step = 10 if source.is_video else 1
    images = (image.rgb for image in islice(source, 0, MAX_IMAGES * step, step))
    result = export_model(
        arguments.model, arguments.out, images, arguments.size, arguments.device, arguments.half
    )
    for failure in source.failures:
        print(f"not compared: {failure}")
    print(
        f"wrote {arguments.out}: {result.equal:.2%} equal labels and IoU {result.iou:.3f} "
        f"with its source, on {result.images} images"
    )
