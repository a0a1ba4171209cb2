"""The real nodes as child processes, where no real robot can hear them."""

import ctypes
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lqdm_core.common.errors import LqdmError

PR_SET_PDEATHSIG = 1
_CLAIMS: list[socket.socket] = []  # held until this process ends


def isolate() -> None:
    """Keeps this process and its children on loopback, in a domain of their own."""
    os.environ["ROS_DOMAIN_ID"] = _claim_domain(avoid=os.environ.get("ROS_DOMAIN_ID"))
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    profiles = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI")
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", *profiles):
        os.environ.pop(name, None)


def _claim_domain(avoid: str | None) -> str:
    """Returns a domain that no other demo or test here holds. A bound name is the claim."""
    domains = [str(number) for number in range(30, 101) if str(number) != avoid]
    random.SystemRandom().shuffle(domains)
    _CLAIMS.append(socket.socket(socket.AF_UNIX))
    for domain in domains:
        with suppress(OSError):
            _CLAIMS[-1].bind(f"\0lqdm_ros.domain.{domain}")
            return domain
    raise LqdmError("too many demos are running: no private ROS domain is free")


class Process:
    """Stops when its `with` block ends, or when this process dies."""

    def __init__(self, command: Sequence[str], ros_home: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        prctl = ctypes.CDLL(None).prctl

        def in_child() -> None:
            prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it

        self.popen = subprocess.Popen(
            command,
            env={**os.environ, "ROS_HOME": ros_home},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            preexec_fn=in_child,
        )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.popen.send_signal(signal.SIGINT)
        try:
            self.popen.wait(15)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()
        self._log.close()

    def output(self) -> str:
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")


def start_node(
    name: str, namespace: str, ros_home: str, remaps: Sequence[str] = (), **parameters: Any
) -> Process:
    """Starts one of `lqdm_ros.nodes`, and returns its process."""
    arguments = ["--ros-args"]
    for rule in (f"__ns:={namespace}", *remaps):
        arguments += ["-r", rule]
    for key, value in parameters.items():
        arguments += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
    return Process([sys.executable, "-m", f"lqdm_ros.nodes.{name}", *arguments], ros_home)
