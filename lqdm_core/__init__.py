"""Liquid and glass segmentation, and the hazard map built from it. Imports no ROS."""

import os
from typing import TYPE_CHECKING, Any

from lqdm_core.common.errors import LqdmError

if TYPE_CHECKING:
    from lqdm_core.segmentation.segmenter import Segmentation, Segmenter

__version__ = "0.4.0"
__all__ = ["LqdmError", "Segmentation", "Segmenter"]

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # or importing it is reported


def __getattr__(name: str) -> Any:
    # On first use only, so that the hazard node never pays for importing them.
    if name in ("Segmentation", "Segmenter"):
        from lqdm_core.segmentation import segmenter

        return getattr(segmenter, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
