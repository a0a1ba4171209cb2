"""The authors' LQDM or TransLab checkpoint, to a model file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="in order, background first")
    parser.add_argument("--backbone", help="its timm name, if the tensors do not tell")


def run(arguments: Namespace) -> None:
    from lqdm_core.common.errors import printable
    from lqdm_core.common.files import refuse_overwrite
    from lqdm_core.segmentation.models.authors import import_checkpoint
    from lqdm_core.segmentation.models.model_file import save_model
    from lqdm_core.segmentation.models.spec import LQDS_CLASSES

    refuse_overwrite(arguments.out, [arguments.checkpoint])
    spec, network, outside = import_checkpoint(
        arguments.checkpoint, arguments.classes, arguments.backbone
    )
    save_model(arguments.out, spec, network)
    count = sum(parameter.numel() for parameter in network.parameters())
    print(f"{spec.architecture.name} on {spec.architecture.backbone}, {count:,} parameters")
    print(f"classes: {', '.join(spec.class_names)}")
    if outside:
        print(printable(f"skipped, as they lie outside the network: {', '.join(outside)}"))
    if not arguments.classes and spec.class_names == LQDS_CLASSES:
        print("The checkpoint names no classes: this order, of the paper's Table 1, is assumed.")
    print(*spec.credits, f"wrote {arguments.out}", sep="\n")
