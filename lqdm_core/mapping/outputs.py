"""What the hazard pipeline gives out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lqdm_core.mapping.hazards.reports import Change


class Output(NamedTuple):
    stamp: int
    frame_id: str
    content: Any


@dataclass
class Outputs:
    """What is due to be published."""

    grids: dict[str, Output] = field(default_factory=dict)  # a Grid of costs, by layer
    clean_floor: Output | None = None  # a Grid of ages
    cloud: Output | None = None  # N x 3 points
    hazards: Output | None = None  # a list of HazardSummary, when it has changed
    site_hazards: Output | None = None  # the same, in the global frame once there is one
    changes: list[Change] = field(default_factory=list)  # these two are for the reports
    views: list[dict[str, Any]] = field(default_factory=list)
    keepout_mask: Output | None = None  # a Grid, when it has changed
    quarter_turns: dict[str, int] = field(default_factory=dict)  # by camera, when it has changed
    mapped: int = 0  # masks that this step put on the map


class Status(NamedTuple):
    errors: list[str]  # why the cloud is stopped. Its silence is what tells Nav2 to stop
    warnings: list[str]
    values: dict[str, Any]
