"""The guard's settings. The node declares its parameters from these."""

from functools import lru_cache

import numpy as np
import yaml
from pydantic import Field, field_validator

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.validation import Strict
from lqdm_core.geometry.footprint import Footprint


@lru_cache(maxsize=8)
def parse_footprint(text: str) -> Footprint | None:
    """Returns the footprint in Nav2's "[[x, y], ...]", or None for its default of "[]"."""
    try:
        corners = np.array(yaml.safe_load(text) or np.empty((0, 2)), float)
    except (yaml.YAMLError, TypeError, ValueError):
        corners = np.empty(0)
    if corners.shape[1:] != (2,):
        raise LqdmError(
            f"'{text}' is not a list of corners, such as [[0.3, 0.2], [0.3, -0.2], ...]"
        )
    return Footprint.of_polygon(corners) if len(corners) else None


class GuardSettings(Strict):
    footprint: str = Field("", description="With no published footprint: '[[x, y], ...]', m")
    robot_radius: float = Field(
        0.0, ge=0, le=5, description="With neither footprint; 0 is unset, m"
    )
    deceleration: float = Field(0.5, ge=0.05, le=20, description="The base's braking, m/s2")
    reaction_time: float = Field(0.2, ge=0, le=5, description="From a command to braking, s")
    stop_distance: float = Field(0.1, ge=0, le=2, description="It stops this short of a hazard, m")
    creep_speed: float = Field(0.1, ge=0.01, le=5, description="On floor never seen, m/s")
    max_latency: float = Field(3.0, ge=0.1, le=60, description="An older image stops it, s")

    @field_validator("footprint")
    @classmethod
    def _is_a_polygon(cls, text: str) -> str:
        try:
            parse_footprint(text)
        except LqdmError as error:
            raise ValueError(str(error)) from error
        return text
