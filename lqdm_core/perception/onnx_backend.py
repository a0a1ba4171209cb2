"""Runs an exported ONNX file with ONNX Runtime."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.models.description import read_description
from lqdm_core.perception.backend import Backend
from lqdm_core.perception.devices import cache_folder, pick_device, thread_count

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def choose_providers(device: str, path: Path, look: int = 0) -> list[tuple[str, dict[str, Any]]]:
    """Best first. The later ones take the operators that the first lacks."""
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
        folder = cache_folder() / "tensorrt" / hashlib.sha256(path.read_bytes()).hexdigest()[:32]
        folder /= str(look)
        cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
        providers.insert(0, (TENSORRT, gpu | cache))
    if providers[0][0] not in available:
        raise LqdmError(
            f"device '{device}' was asked for, but this ONNX Runtime has no {providers[0][0]}: "
            "install onnxruntime-gpu in place of onnxruntime, or use cpu"
        )
    return providers


class OnnxBackend(Backend):
    def __init__(
        self, path: Path, device: str, precision: str, threads: int, look: int = 0
    ) -> None:
        if precision not in ("auto", "float32"):
            raise LqdmError(
                f"precision '{precision}' was asked for, but an ONNX file runs in float32: "
                "use auto, or the .safetensors file"
            )
        onnxruntime.disable_telemetry_events()
        providers = choose_providers(device, path, look)
        if providers[0][0] == TENSORRT:
            Path(providers[0][1]["trt_engine_cache_path"]).mkdir(parents=True, exist_ok=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count(threads)
        options.log_severity_level = 3
        # Spinning threads would fight the rest of the robot for its cores between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            graph, metadata = _read_look(path, look)
            self.session = onnxruntime.InferenceSession(graph, options, providers=providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise LqdmError(f"{path} is damaged or is not an ONNX model: {error}") from error
        self.runs_on = self.session.get_providers()[0]
        if device != "auto" and self.runs_on != providers[0][0]:
            raise LqdmError(
                f"device '{device}' did not start: check its CUDA and TensorRT libraries"
            )
        self.spec = read_description(metadata, path).looks[look]

    def run(self, windows: Array, boundary: bool) -> Array:
        images = windows.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        name = self.session.get_inputs()[0].name
        return np.concatenate([self.session.run(None, {name: one[None]})[0] for one in images])


def _read_look(path: Path, look: int) -> tuple[bytes, dict[str, str]]:
    """Returns one look's graph and the file's metadata. A session would run both on each frame."""
    model = onnx.load(path, load_external_data=False)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if len(model.graph.output) > 1:
        ends = [model.graph.input[look].name], [model.graph.output[look].name]
        model = onnx.utils.Extractor(model).extract_model(*ends)
    return model.SerializeToString(), metadata
