"""Counting time, work and memory."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"p50_ms": round(p50, 2), "p99_ms": round(p99, 2)}


def memory_mb(process: int | str = "self", peak: bool = False) -> float:
    """Resident memory, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) / 1024


def count_gmac(work: Callable[[], Any]) -> float:
    """Billions of multiply-adds in matrix products, convolutions and attention."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def attention(query: Sequence[int], key: Sequence[int], *_: Any, **__: Any) -> int:
        return 4 * math.prod(query) * key[-2]

    # torch has no formula of its own for this.
    extra: dict[Any, Any] = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=extra) as counter:
        work()
    return counter.get_total_flops() / 2e9
