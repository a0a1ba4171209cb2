"""Times a frame's way to its labels, with and without a spill in view, beside any peers.

The contenders take turns, so that a change in the machine's load falls on all alike.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import openvino

from lqdm_core.common.errors import LqdmError
from lqdm_core.segmentation.runtimes.openvino_runner import CORE
from lqdm_core.segmentation.segmenter import Segmenter
from lqdm_core.sim.drive import Drive
from lqdm_core.tools.benchmark.timings import percentiles

FRAMES_PER_TURN = 5
SPIN_S = 0.05  # by then, the last contender's threads have stopped spinning


class Peer:
    """An ONNX file's bare network on random input, with OpenVINO's defaults: every core."""

    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        """Compiles it. An input of open shape gets one image of `size`, a width and a height."""
        if not path.is_file():
            raise LqdmError(f"no peer at '{path}': give an ONNX file")
        try:
            model = CORE.read_model(path)
            if model.inputs[0].partial_shape.is_dynamic:
                model.reshape({0: [1, 3, size[1], size[0]]})
            compiled = CORE.compile_model(model, "CPU")
            self._request = compiled.create_infer_request()
            for port in compiled.inputs:
                values = np.random.default_rng(0).random(list(port.shape))
                dtype = port.element_type.to_dtype()
                self._request.set_tensor(port, openvino.Tensor(values.astype(dtype)))
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise LqdmError(f"OpenVINO cannot run the peer {path}: {cause}") from error
        precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.runs_on = f"cpu, {precision.replace('f', 'float')}"

    def __call__(self) -> None:
        self._request.infer(share_outputs=True)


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
            warm_ups = 1 if done else 2  # these only compile, and warm the caches
            for _ in range(warm_ups):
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
