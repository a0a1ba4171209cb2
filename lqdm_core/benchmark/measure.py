"""Counting time and memory."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"p50_ms": round(p50, 2), "p99_ms": round(p99, 2)}


def memory_mb(process: int | str = "self", peak: bool = False) -> float:
    """Returns the resident memory, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    key = "VmHWM" if peak else "VmRSS"
    (kilobytes,) = re.findall(rf"{key}:\s*(\d+)", status)
    return int(kilobytes) / 1024
