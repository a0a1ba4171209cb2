"""Times a frame's way to its labels, with and without a spill in view, beside any peers.

The contenders take turns, so that a change in the machine's load falls on all alike.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from lqdm_core.benchmark.measure import percentiles
from lqdm_core.benchmark.peers import Peer
from lqdm_core.perception.segmenter import Segmenter
from lqdm_core.sim.drive import Drive

FRAMES_PER_TURN = 5
SPIN_S = 0.05  # by then, the last contender's threads have stopped spinning


class Contender(NamedTuple):
    run: Callable[[], Any]
    runs_on: str


def time_inference(
    model: str, device: str, peers: Sequence[Path], size: tuple[int, int], frames: int
) -> dict[str, Any]:
    """Returns a row of figures for each contender. `size` is a frame's width and height."""
    networks = {str(path): Peer(path, size) for path in peers}
    segmenter = Segmenter.load(model, device)
    drive = Drive()
    wet = cv2.resize(drive.photo(0.8), size)
    drive.scene.spills = []
    dry = cv2.resize(drive.photo(0.8), size)
    contenders = {
        "dry floor": Contender(partial(segmenter, dry), segmenter.runs_on),
        "spill in view": Contender(partial(segmenter, wet), segmenter.runs_on),
        **{name: Contender(peer, peer.runs_on) for name, peer in networks.items()},
    }
    return take_turns(contenders, frames)


def take_turns(contenders: Mapping[str, Contender], frames: int) -> dict[str, Any]:
    """Returns each one's time for a frame, and the mean CPU time of all its threads."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    cpu_seconds = dict.fromkeys(contenders, 0.0)
    for done in range(0, frames, FRAMES_PER_TURN):
        for name, contender in contenders.items():
            time.sleep(SPIN_S)
            for _ in range(1 if done else 2):  # these only compile, and warm the caches
                contender.run()
            cpu_start = time.process_time()
            for _ in range(min(FRAMES_PER_TURN, frames - done)):
                start = time.perf_counter()
                contender.run()
                seconds[name].append(time.perf_counter() - start)
            cpu_seconds[name] += time.process_time() - cpu_start
    return {
        name: {
            "total": percentiles(seconds[name]),
            "cpu_ms": round(1000 * cpu_seconds[name] / frames, 1),
            "runs_on": contender.runs_on,
        }
        for name, contender in contenders.items()
    }
