"""Runs an exported ONNX file with ONNX Runtime."""

import hashlib
import re
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from lqdm_core.errors import LqdmError
from lqdm_core.models.model_file import read_description
from lqdm_core.perception.devices import cuda_problem

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
ENGINE_CACHE = Path("~/.cache/lqdm_ros/tensorrt")


def choose_providers(device: str, path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Best first. The later ones take the operators that the first lacks."""
    available = onnxruntime.get_available_providers()
    if device == "auto":
        device = "cuda" if CUDA in available and not cuda_problem() else "cpu"
    if device == "cpu":
        return [(CPU, {})]
    match = re.fullmatch(r"(cuda|tensorrt)(?::(\d{1,2}))?", device)
    if not match:
        raise LqdmError(f"unknown device '{device}': use auto, cpu, cuda[:N] or tensorrt[:N]")
    gpu = {"device_id": int(match[2] or 0)}
    providers: list[tuple[str, dict[str, Any]]] = [(CUDA, gpu), (CPU, {})]
    if match[1] == "tensorrt":
        # ONNX Runtime names an engine after its file, and would run an older model of that name.
        folder = ENGINE_CACHE.expanduser() / hashlib.sha256(path.read_bytes()).hexdigest()[:32]
        cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
        providers.insert(0, (TENSORRT, gpu | cache))
    if providers[0][0] not in available:
        raise LqdmError(
            f"device '{device}' was asked for, but this ONNX Runtime has no {providers[0][0]}: "
            "install onnxruntime-gpu in place of onnxruntime, or use cpu"
        )
    return providers


class OnnxBackend:
    def __init__(self, path: Path, device: str, precision: str = "auto") -> None:
        if precision not in ("auto", "float32"):
            raise LqdmError(
                f"precision '{precision}' was asked for, but an ONNX file runs in float32: "
                "use auto, or the .safetensors file"
            )
        onnxruntime.disable_telemetry_events()
        providers = choose_providers(device, path)
        if providers[0][0] == TENSORRT:
            Path(providers[0][1]["trt_engine_cache_path"]).mkdir(parents=True, exist_ok=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        # Spinning threads would fight the rest of the robot for its cores between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(str(path), options, providers=providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise LqdmError(f"{path} is damaged or is not an ONNX model: {error}") from error
        self.provider = self.session.get_providers()[0]
        if device != "auto" and self.provider != providers[0][0]:
            raise LqdmError(
                f"device '{device}' did not start: check its CUDA and TensorRT libraries"
            )
        self.spec = read_description(self.session.get_modelmeta().custom_metadata_map, path)

    def __call__(self, windows: Tensor, boundary: bool = False) -> Tensor:
        inputs = ({"rgb": window[None].float().contiguous().numpy()} for window in windows)
        return torch.cat([torch.from_numpy(self.session.run(None, feed)[0]) for feed in inputs])
