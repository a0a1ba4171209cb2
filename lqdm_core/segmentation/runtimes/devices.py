"""What this machine can compute on, and the cache of what was compiled for it.

Only a question about a GPU imports torch.
"""

import ctypes
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from lqdm_core.common.errors import LqdmError

MAX_BYTES = 600e6  # of each runtime's cache. The three starters' OpenVINO graphs take 265 MB

Precision = Literal["auto", "float32", "float16", "bfloat16", "int8"]


def check_precision(name: str) -> None:
    if name not in get_args(Precision):
        raise LqdmError(f"unknown precision '{name}': use {', '.join(get_args(Precision))}")


def pick_device(name: str) -> str:
    if name == "auto":
        return "cuda" if has_cuda_driver() and not cuda_problem() else "cpu"
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,2}))?", name)
    if not match:
        raise LqdmError(f"unknown device '{name}': use auto, cpu, cuda or cuda:N")
    if name == "cpu":
        return name
    if problem := cuda_problem(int(match[1] or 0)):
        raise LqdmError(f"device '{name}' was asked for, but {problem}")
    return name


def has_cuda_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def cuda_problem(index: int = 0) -> str | None:
    import torch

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
    import torch

    (torch.ones(1, device=f"cuda:{index}") + 1).item()


def cpu_has_bfloat16() -> bool:
    """Returns whether it has bfloat16 in hardware. Emulated, that is slower than float32."""
    return sys.platform == "linux" and b"avx512_bf16" in Path("/proc/cpuinfo").read_bytes()


def thread_count(asked: int) -> int:
    """Returns `asked`, or else OMP_NUM_THREADS, or else 0, which leaves it to the runtime."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return asked or (int(limit) if limit.isdigit() else 0)


def sparing_thread_count(asked: int, look: int) -> int:
    """Returns `thread_count`, or in place of 0 a count that leaves cores to the rest of the robot.

    A second thread takes 23% off a quick look's time, for 40% more CPU time. It takes 37% off a
    second look's, for 21% more, and that one runs only while a spill may lie ahead.
    """
    cores = len(os.sched_getaffinity(0))
    sparing = min(cores, 4) if look else min(cores // 2, 2)
    return thread_count(asked) or max(sparing, 1)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lqdm_ros")


def mark_used(entry: Path) -> None:
    with suppress(OSError):  # a cache that cannot be written still serves
        os.utime(entry)


def prune(folder: Path) -> None:
    """Deletes the files and folders that were used longest ago, and never the newest one."""
    with suppress(OSError):  # another process may be at it too
        entries = sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)
        total = 0
        for index, entry in enumerate(entries):
            total += _size(entry)
            if index > 0 and total > MAX_BYTES:
                remove = shutil.rmtree if entry.is_dir() else os.remove
                remove(entry)


def _size(entry: Path) -> int:
    files = entry.rglob("*") if entry.is_dir() else [entry]
    return sum(file.stat().st_size for file in files)
