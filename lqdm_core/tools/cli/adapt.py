"""Learn a floor from a dry bag, video or folder, so that it raises fewer false alarms."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.common.terminal import table
from lqdm_core.tools.cli import options

TITLES = {
    "false_alarms": "false alarms, on held-back frames",
    "hit_rate": "hit rate, of spills rendered on those",
    "still_found": "other spills that it still finds",
    "lap_alarms": "false alarms, on the whole lap",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dry", type=Path, help="a bag, video or folder with no spill in it")
    parser.add_argument("--out", type=Path, required=True, help="ends in .safetensors")
    parser.add_argument("--model", default="starter", help="the one to adapt (default: starter)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--image", metavar="TOPIC", help="a bag's camera, if it has several")
    parser.add_argument(
        "--dismissed", type=Path, metavar="DIR", help="images of false alarms, to learn as dry"
    )
    parser.add_argument("--steps", type=options.ranged(int, 4, 2000), default=400)
    parser.add_argument(
        "--all-dry", action="store_true", help="you have looked: what seems a spill is none"
    )


def run(arguments: Namespace) -> None:
    from lqdm_core.common.files import refuse_overwrite
    from lqdm_core.learning.adapt.lap import Learner, read_lap
    from lqdm_core.learning.adapt.run import Adaptation
    from lqdm_core.segmentation.models.spec import model_path

    out = arguments.out
    if out.suffix.lower() != ".safetensors":
        raise LqdmError(f"{out} must end in .safetensors")
    sheet = out.with_name(f"{out.stem}_sheet.png")
    inputs = [arguments.dry, arguments.dismissed, model_path(arguments.model)]
    for output in (out, sheet):
        refuse_overwrite(output, filter(None, inputs))
    learner = Learner(arguments.model, arguments.device)
    frames, failures = read_lap(arguments.dry, arguments.image)
    dismissed, unread = read_lap(arguments.dismissed) if arguments.dismissed else ([], [])
    for failure in failures + unread:
        print(printable(f"left out: {failure}"))
    print(f"{len(frames)} varied frames, of which a quarter are held back", flush=True)
    adaptation = Adaptation(learner, sheet, arguments.steps)
    before, after = adaptation.run(frames, dismissed, arguments.all_dry)
    rows = [
        [TITLES[name], f"{old:.1%}", f"{new:.1%}"]
        for name, old, new in zip(before._fields, before, after, strict=True)
    ]
    print(table([["", "before", "after"], *rows]))
    if after.is_worse_than(before):
        raise LqdmError(
            f"adapting made the model worse, so none was written. Look at {sheet}, and try a "
            "longer lap, or fine-tune on labelled photos"
        )
    learner.save(out, {f"lap/{name}": float(value) for name, value in after._asdict().items()})
    print(f"wrote {out}, and {sheet} to look at")
