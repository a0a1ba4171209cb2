"""The `lqdm` command: lqdm_core's subcommands, and those that need ROS."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from lqdm_core.tools.cli import benchmark, calibrate
from lqdm_core.tools.cli import main as core
from lqdm_ros import doctor


def _time_nodes(arguments: Any) -> dict[str, Any]:
    from lqdm_ros.demo.latency import time_nodes

    return time_nodes(arguments.model, arguments.device, arguments.size, arguments.seconds)


def _open_live(seconds: float) -> Any:
    from lqdm_ros.calibrate import open_live

    return open_live(seconds)


def main(argv: Sequence[str] | None = None) -> int:
    commands = {"doctor": core.command(doctor), **core.COMMANDS}
    if find_spec("rclpy"):
        run = partial(benchmark.run, time_nodes=_time_nodes)
        commands["benchmark"] = commands["benchmark"]._replace(run=run)
        run = partial(calibrate.run, open_live=_open_live)
        commands["calibrate"] = commands["calibrate"]._replace(run=run)
    return core.main(argv, commands)
