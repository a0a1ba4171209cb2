"""Runs an exported ONNX file with ONNX Runtime."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.segmentation.models.spec import ModelSpec, read_description
from lqdm_core.segmentation.runtimes.backend import Backend
from lqdm_core.segmentation.runtimes.devices import (
    cache_folder,
    mark_used,
    pick_device,
    prune,
    thread_count,
)

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


def choose_providers(device: str, graph: bytes) -> list[tuple[str, dict[str, Any]]]:
    """Returns providers, best first. The later ones take the operators that the first lacks."""
    available = onnxruntime.get_available_providers()
    if device == "auto":
        device = pick_device(device) if CUDA in available else "cpu"
    if device == "cpu":
        return [(CPU, {})]
    match = re.fullmatch(r"(cuda|tensorrt)(?::(\d{1,2}))?", device)
    if not match:
        raise LqdmError(f"unknown device '{device}': use auto, cpu, cuda[:N] or tensorrt[:N]")
    gpu = {"device_id": int(match[2] or 0)}
    providers: list[tuple[str, dict[str, Any]]] = [(CUDA, gpu), (CPU, {})]
    if match[1] == "tensorrt":
        # ONNX Runtime names an engine after its file, and would run an older model of that name.
        folder = cache_folder() / "tensorrt" / hashlib.sha256(graph).hexdigest()[:32]
        cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
        providers.insert(0, (TENSORRT, gpu | cache))
    if providers[0][0] not in available:
        raise LqdmError(
            f"device '{device}' was asked for, but this ONNX Runtime has no {providers[0][0]}: "
            "install onnxruntime-gpu in place of onnxruntime, or use cpu"
        )
    return providers


class OnnxBackend(Backend):
    """Runs one look's graph, whose outputs are any features, and then the scores."""

    def __init__(self, spec: ModelSpec, session: onnxruntime.InferenceSession) -> None:
        self.spec = spec
        self.session = session
        self.runs_on = session.get_providers()[0]

    def run(self, windows: Array, boundary: bool) -> Array:
        return self.features_and_scores(windows)[-1]

    def features_and_scores(self, windows: Array) -> list[Array]:
        images = windows.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        name = self.session.get_inputs()[0].name
        results = [self.session.run(None, {name: image[None]}) for image in images]
        return [np.concatenate(output) for output in zip(*results, strict=True)]


def load_looks(path: Path, device: str, precision: str, threads: int) -> list[Backend]:
    """Returns a back end for each of the file's looks."""
    if precision not in ("auto", "float32"):
        raise LqdmError(
            f"precision '{precision}' was asked for, but an ONNX file runs in float32: "
            "use auto, or the .safetensors file"
        )
    onnxruntime.disable_telemetry_events()
    with _blaming(path):
        graphs, metadata = _read_looks(path)
    sessions = [_start(graph, path, device, threads) for graph in graphs]
    looks = read_description(metadata, path).looks
    if len(looks) != len(sessions):
        raise LqdmError(f"{path} is damaged: its graph does not hold the looks that it describes")
    return list(map(OnnxBackend, looks, sessions))


def _read_looks(path: Path) -> tuple[list[bytes], dict[str, str]]:
    """Returns each look's graph and the file's metadata. One session would run both each frame."""
    model = onnx.load(path, load_external_data=False)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if len(model.graph.output) == 1:
        return [model.SerializeToString()], metadata
    inputs = [value.name for value in model.graph.input]
    outputs = [value.name for value in model.graph.output]
    extractor = onnx.utils.Extractor(model)
    first = extractor.extract_model(inputs[:1], outputs[:1])
    second = extractor.extract_model(inputs[1:], outputs[1:])
    return [first.SerializeToString(), second.SerializeToString()], metadata


def _start(graph: bytes, path: Path, device: str, threads: int) -> onnxruntime.InferenceSession:
    providers = choose_providers(device, graph)
    wanted, settings = providers[0]
    if wanted != CPU:
        onnxruntime.preload_dlls()  # pip puts CUDA and cuDNN where the system's loader never looks
    if wanted == TENSORRT:
        engines = Path(settings["trt_engine_cache_path"])
        engines.mkdir(parents=True, exist_ok=True)
        mark_used(engines)
        prune(engines.parent)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    options.log_severity_level = 3
    # Spinning threads would fight the rest of the robot for its cores between frames.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with _blaming(path):
        session = onnxruntime.InferenceSession(graph, options, providers=providers)
    if device != "auto" and session.get_providers()[0] != wanted:
        raise LqdmError(f"device '{device}' did not start: check its CUDA and TensorRT libraries")
    return session


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise LqdmError(f"{path} is damaged or is not an ONNX model: {error}") from error
