"""Watches the live system for a few seconds, and says what is wrong and how to mend it."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from lqdm_core.common.errors import LqdmError
from lqdm_core.tools.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--namespace", default="/lqdm", help="of the nodes (default: /lqdm)")
    parser.add_argument("--camera", default="", help="on a robot with several (default: each)")
    for topic in ("image", "camera-info"):
        parser.add_argument(f"--{topic}", metavar="TOPIC", help="default: the one the nodes use")
    for frame in ("map-frame", "floor-frame"):
        parser.add_argument(f"--{frame}", metavar="FRAME", help="default: the hazard node's")
    parser.add_argument("--seconds", type=options.ranged(float, 0.5, 600), default=4)
    parser.add_argument("--out", type=Path, default=Path("out/doctor.png"), help="the metre grid")


def run(arguments: Namespace) -> int:
    if not all(map(find_spec, ("rclpy", "tf2_msgs"))):
        raise LqdmError("ROS 2 is not available here: source its setup.bash first")

    from lqdm_ros.doctor.watch import FAULT, SeveralCamerasError

    try:
        findings = _examine(arguments)
    except SeveralCamerasError as several:
        if arguments.camera or arguments.image or arguments.camera_info:
            raise
        findings = []
        for name in several.names:
            own = {"camera": name, "out": arguments.out.with_stem(f"{arguments.out.stem}_{name}")}
            findings += _examine(Namespace(**vars(arguments) | own), f"{name}: ")
    for level, text in dict.fromkeys(findings):
        print(f"{level:<5}  {text}")
    return 1 if any(level == FAULT for level, _ in findings) else 0


def _examine(arguments: Namespace, prefix: str = "") -> list[tuple[str, str]]:
    """Returns each finding's level and text. Those about the camera start with `prefix`."""
    from lqdm_ros.doctor import graph_checks
    from lqdm_ros.doctor.camera_checks import CameraChecks
    from lqdm_ros.doctor.watch import watch

    seen = watch(arguments)
    camera = CameraChecks(seen, arguments.out).findings()
    return [*((level, prefix + text) for level, text in camera), *graph_checks.findings(seen)]
