"""Adds the hazard layers, our behaviour trees and the guard to your Nav2 parameter file."""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.common.errors import LqdmError, printable

NAMESPACE = re.compile(r"(/?[A-Za-z_]\w*)?(/[A-Za-z_]\w*)*/?", re.ASCII)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "params", type=Path, nargs="+", help="your Nav2 parameter files, which are left as they are"
    )
    parser.add_argument("--out", type=Path, required=True, help="for navigation.launch.py")
    parser.add_argument("--distro", help="humble, jazzy, kilted or lyrical (default: ROS_DISTRO)")
    parser.add_argument("--namespace", help="the robot's, if it runs in one")
    parser.add_argument(
        "--graded", action="store_true", help="cross a spill when the way round is too long"
    )


def run(arguments: Namespace) -> None:
    from lqdm_core.common.files import atomic_path, refuse_overwrite
    from lqdm_core.tools.nav2.edit import Nav2Edit
    from lqdm_core.tools.nav2.robot import known_distro

    distro = arguments.distro or os.environ.get("ROS_DISTRO")
    if not distro:
        raise LqdmError("ROS_DISTRO is not set: source ROS's setup.bash, or give --distro")
    if not NAMESPACE.fullmatch(arguments.namespace or ""):
        raise LqdmError(f"'{arguments.namespace}' is no ROS namespace, as robot1 is")
    refuse_overwrite(arguments.out, arguments.params)
    distro = known_distro(distro.lower())
    edit = Nav2Edit(arguments.params, distro, arguments.namespace, arguments.graded)
    edit.apply()
    with atomic_path(arguments.out) as scratch:
        scratch.write_text(edit.document.text(), "utf-8")
    lines = []
    for (node, why), changes in edit.document.changes.items():
        lines.append(f"{node.partition('/')[0]}, {why}:")
        lines += [f"  {change}" for change in changes]
    if not lines:
        lines.append("nothing needed changing")
    lines += [f"note: {note}" for note in edit.notes]
    lines.append(f"wrote {arguments.out}, for {distro.capitalize()}")
    print(printable("\n".join(lines)))
