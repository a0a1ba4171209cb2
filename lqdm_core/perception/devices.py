"""What this machine can compute on."""

import re
import sys
from pathlib import Path

import torch

from lqdm_core.errors import LqdmError


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cpu" if cuda_problem() else "cuda"
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise LqdmError(f"unknown device '{name}': use auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (problem := cuda_problem(device.index or 0)):
        raise LqdmError(f"device '{name}' was asked for, but {problem}")
    return device


def cuda_problem(index: int = 0) -> str | None:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU-only build: install a CUDA build, or use cpu"
    if index >= torch.cuda.device_count():
        return f"torch finds {torch.cuda.device_count()} CUDA GPUs: check the driver, or use cpu"
    try:  # a GPU is counted even under a driver that is too old, or when torch has no code for it
        _run_a_kernel(index)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0]
        return (
            f"torch {torch.__version__} cannot compute on GPU {index} ({cause}): update the "
            "driver, install a torch that is built for this GPU, or use cpu"
        )
    return None


def _run_a_kernel(index: int) -> None:
    (torch.ones(1, device=f"cuda:{index}") + 1).item()


def cpu_has_bfloat16() -> bool:
    """In hardware. Emulated, it is slower than float32."""
    return sys.platform == "linux" and b"avx512_bf16" in Path("/proc/cpuinfo").read_bytes()


def unfuse_attention(network: torch.nn.Module) -> None:
    """For bfloat16 on a CPU, where two matrix products beat torch's fused attention."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            setattr(module, "fused_attn", False)  # noqa: B010
