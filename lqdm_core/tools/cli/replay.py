"""The whole pipeline on a ROS 2 bag, with no ROS: a video, the final map and the hazards."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.tools.cli import options

if TYPE_CHECKING:
    from lqdm_core.common.arrays import Array
    from lqdm_core.tools.replay import Replay


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="its folder, or an .mcap or .db3 file")
    parser.add_argument("--out", type=Path, help="a new folder (default: out/BAG_replay)")
    options.add_model(parser)
    for layer in ("glass", "floor"):
        parser.add_argument(f"--{layer}-model", default="starter", help="a model file, or none")
    add_camera_arguments(parser)
    parser.add_argument("--depth", metavar="TOPIC", help="aligned to the image")
    parser.add_argument(
        "--rate",
        type=options.ranged(float, 0, 1000),
        default=10,
        help="most frames a second; 0 for all",
    )
    parser.add_argument(
        "--dataset",
        type=options.ranged(int, 1),
        nargs="?",
        const=10,
        default=0,
        metavar="N",
        help="also save every Nth frame (10) with its masks, model-labelled, to correct",
    )


def add_camera_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--image", metavar="TOPIC", help="found, if the bag has only one camera")
    parser.add_argument("--camera-info", metavar="TOPIC", help="default: beside the image")
    mounting = parser.add_argument_group("the camera's mounting, for a bag with no /tf_static")
    mounting.add_argument("--height", type=options.ranged(float, 0.05, 5), help="m above the floor")
    mounting.add_argument("--tilt", type=options.ranged(float, -45, 90), help="degrees down")
    mounting.add_argument("--roll", type=options.ranged(float, -180, 180), help="degrees clockwise")
    parser.add_argument("--params-file", type=Path, help="the hazard node's parameters")
    parser.add_argument("--camera", metavar="NAME", help="whose parameters to use, of several")
    parser.add_argument("--namespace", help="whose to use, if the file has several robots'")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="as max_range=3"
    )


def run(arguments: Namespace) -> None:
    from lqdm_core.common.files import results_folder
    from lqdm_core.common.media.bags import find_topics, open_bag
    from lqdm_core.mapping.pipeline import HazardPipeline
    from lqdm_core.mapping.settings import read_settings
    from lqdm_core.segmentation.segmenter import LayerModels
    from lqdm_core.tools.replay import Options, Replay, missing_for_a_map

    mounting = given_mounting(arguments)
    out = arguments.out or Path("out", f"{arguments.bag.resolve().stem}_replay")
    with open_bag(arguments.bag) as bag:
        topics = find_topics(bag, arguments.image, arguments.camera_info, arguments.depth)
        robot = arguments.namespace or topics.image
        settings, camera = read_settings(
            arguments.params_file, arguments.set, arguments.camera, robot
        )
        missing = missing_for_a_map(bag, topics)
        if missing and not arguments.dataset:
            raise LqdmError(
                f"{missing}. With --dataset, its images can still be saved and labelled"
            )
        files = {
            "floor": arguments.floor_model,
            "glass": arguments.glass_model,
            "liquid": arguments.model,
        }
        models = LayerModels.load(files, arguments.device)
        if not models.segmenters.keys() - {"floor"}:
            raise LqdmError("no model: set --model or --glass-model")
        chosen = Options(arguments.rate, camera, arguments.dataset, mounting)
        replay = Replay(HazardPipeline(settings, {"": camera}), models, topics, chosen)
        with results_folder(out) as scratch:
            replay.run(bag, scratch)
            has_dataset = arguments.dataset and replay.images
            if not (replay.mapped or has_dataset):
                raise LqdmError(replay.why_unmapped())

    written = ", ".join(sorted(entry.name for entry in out.iterdir()))
    for line in (*_summary(replay, missing), f"wrote {written} in {out}"):
        print(printable(line))


def _summary(replay: "Replay", missing: str | None) -> list[str]:
    lines = [f"{replay.images} frames of {replay.topics.image}"]
    if not replay.has_stamps:
        lines.append("  the images have no stamps, so their times of recording stand in")
    if replay.mapped:
        lines += [f"  {count} not used: {why}" for why, count in replay.problems.most_common()]
        lines += [f"  {problem}" for problem in replay.pipeline.status(0).warnings]
    else:
        lines.append(f"no map: {missing or replay.why_unmapped()}")
    for hazard in replay.pipeline.hazards():
        x, y = hazard.centre
        lines.append(
            f"hazard {hazard.id}: {hazard.class_name}, {hazard.area:.3f} m2 at ({x:.2f}, {y:.2f})"
        )
    if replay.mapped:
        lines.append(replay.in_the_way.summary)
    return lines


def given_mounting(arguments: Namespace) -> "Array | None":
    """Returns the 4 x 4 floor_from_camera that the options give, if they give one."""
    from lqdm_core.geometry.poses import camera_mount

    if (arguments.height, arguments.tilt, arguments.roll) == (None, None, None):
        return None
    if arguments.height is None or arguments.tilt is None:
        raise LqdmError("a mounting needs both --height and --tilt")
    return camera_mount(arguments.height, arguments.tilt, arguments.roll or 0)
