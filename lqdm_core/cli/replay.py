"""The whole pipeline on a ROS 2 bag, with no ROS: a video, the final map and the hazards."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.cli import options
from lqdm_core.errors import LqdmError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="its folder, or an .mcap or .db3 file")
    parser.add_argument("--out", type=Path, help="a new folder (default: out/BAG_replay)")
    options.add_model(parser)
    parser.add_argument("--glass-model", help="a model file")
    for topic in ("image", "camera-info"):
        parser.add_argument(f"--{topic}", metavar="TOPIC", help="found, if the bag has only one")
    parser.add_argument("--depth", metavar="TOPIC", help="aligned to the image")
    parser.add_argument("--params-file", type=Path, help="the hazard node's parameters")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="as floor_frame=base_link"
    )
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


def run(arguments: Namespace) -> None:
    from lqdm_core import Segmenter
    from lqdm_core.bags.reader import open_bag
    from lqdm_core.bags.replay import Replay
    from lqdm_core.files import new_folder
    from lqdm_core.mapping.mapper import Mapper
    from lqdm_core.mapping.parameter_file import read_settings

    settings, camera = read_settings(arguments.params_file, arguments.set)
    with open_bag(arguments.bag) as bag:
        topics = bag.topics(arguments.image, arguments.camera_info, arguments.depth)
        files = {"glass": arguments.glass_model, "liquid": arguments.model}
        models = {
            layer: Segmenter.load(file, arguments.device)
            for layer, file in files.items()
            if file not in (None, "", "none")
        }
        if not models:
            raise LqdmError("no model: set --model or --glass-model")
        out = new_folder(arguments.out or Path("out", f"{arguments.bag.resolve().stem}_replay"))
        replay = Replay(
            Mapper(settings, {"": camera}), models, out, arguments.rate, arguments.dataset
        )
        replay.run(bag, topics)
    print(f"{replay.frames} frames of {topics.image}")
    for problem, count in replay.problems.most_common():
        print(f"  {count} not used: {problem}")
    if problem := replay.mapper.feeds[""].depth_problem or "":
        print(f"  {problem}")
    for hazard in replay.mapper.map.hazards():
        x, y = hazard.centre
        print(
            f"hazard {hazard.id}: {hazard.class_name}, {hazard.area:.2f} m2 at ({x:.2f}, {y:.2f})"
        )
    print(f"wrote replay.mp4, map.png and hazards.json in {out}")
