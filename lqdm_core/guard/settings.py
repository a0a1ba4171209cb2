"""The guard's settings. The node declares its parameters from these."""

from pydantic import Field

from lqdm_core.validation import Strict


class GuardSettings(Strict):
    robot_radius: float = Field(0.22, ge=0.01, le=5, description="With no published footprint, m")
    deceleration: float = Field(0.5, ge=0.05, le=20, description="The base's braking, m/s2")
    reaction_time: float = Field(0.2, ge=0, le=5, description="From a command to braking, s")
    stop_distance: float = Field(0.1, ge=0, le=2, description="It stops this short of a hazard, m")
    creep_speed: float = Field(0.1, ge=0.01, le=5, description="On floor never seen, m/s")
    max_latency: float = Field(3.0, ge=0.1, le=60, description="An older picture stops it, s")
