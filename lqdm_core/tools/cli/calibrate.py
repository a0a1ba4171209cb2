"""Finds the camera's height, tilt, roll and time offset from a short drive, live or in a bag."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.tools.cli import options
from lqdm_core.tools.cli.replay import add_camera_arguments, given_mounting


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, nargs="?", help="default: the running robot")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result here")
    parser.add_argument(
        "--seconds", type=options.ranged(float, 1, 600), default=30, help="of a live drive (30)"
    )
    add_camera_arguments(parser)


def run(arguments: Namespace, open_live: Callable[[float], Any] | None = None) -> None:
    """Reads the bag, or else what `open_live` hears of the robot in so many seconds."""
    from lqdm_core.common.files import refuse_overwrite, write_json
    from lqdm_core.common.media.bags import find_topics, open_bag
    from lqdm_core.mapping.settings import read_settings
    from lqdm_core.tools.calibrate import Recorder, describe, summary, survey
    from lqdm_core.tools.replay import missing_for_a_map

    mounting = given_mounting(arguments)
    if arguments.json:
        refuse_overwrite(arguments.json, filter(None, (arguments.bag, arguments.params_file)))
    if arguments.bag:
        opened = open_bag(arguments.bag)
    elif open_live:
        opened = open_live(arguments.seconds)
    else:
        raise LqdmError("ROS 2 is not available here: source its setup.bash first, or give a bag")
    with opened as source:
        topics = find_topics(source, arguments.image, arguments.camera_info, None)
        if missing := missing_for_a_map(source, topics):
            raise LqdmError(missing)
        robot = arguments.namespace or topics.image
        settings, camera = read_settings(
            arguments.params_file, arguments.set, arguments.camera, robot
        )
        recorder = Recorder(settings, camera, mounting)
        drive, lens = recorder.record(source, topics)
    result = summary(survey(drive, lens), drive.images[-1].mounting, recorder.joint())
    print("\n".join(map(printable, describe(result))))
    if arguments.json:
        write_json(arguments.json, result)
