"""Counts the hazards that lay in the way that a recorded robot drove."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.polygons import polygon_distance
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.hazard import HazardSummary
from lqdm_core.mapping.hazard_map import USUAL_ROBOT

STEP_M = 0.05
LEAP_M = 1.0  # a longer step is a leap of odometry, and no driving
AHEAD_M = 1.0  # a hazard that goes when the robot is this near would still have stopped it


class HazardsInTheWay:
    def __init__(self) -> None:
        self.metres = 0.0
        self.ids: set[int] = set()
        self._place: Array | None = None
        self._listed: set[int] = set()
        # By id: the outline in the anchor frame, and the metres driven when it was last listed.
        self._outlines: dict[int, tuple[Array, float]] = {}

    def add_hazards(self, hazards: list[HazardSummary], odom_from_anchor: Array) -> None:
        self._listed = {hazard.id for hazard in hazards}
        for hazard in hazards:
            outline = move_xy(invert(odom_from_anchor), np.array(hazard.outline))
            self._outlines[hazard.id] = outline, self.metres

    def add_place(self, xy: Array) -> None:
        """Takes the robot's newest place in the anchor frame."""
        step = LEAP_M if self._place is None else float(np.hypot(*(xy - self._place)))
        if step < STEP_M:
            return
        self._place = xy
        self.metres += step if step < LEAP_M else 0
        for number, (outline, listed_at) in list(self._outlines.items()):
            if number in self._listed:
                self._outlines[number] = outline, self.metres
            elif self.metres - listed_at > AHEAD_M:
                del self._outlines[number]
                continue
            may_be_near = (np.abs(xy - xy.clip(outline.min(0), outline.max(0))) < LEAP_M).all()
            if may_be_near and polygon_distance(outline, xy) < USUAL_ROBOT.radius:
                self.ids.add(number)

    @property
    def summary(self) -> str:
        line = f"{len(self.ids)} hazards lay in the {self.metres:.1f} m that the robot drove"
        return f"{line}: {100 * len(self.ids) / self.metres:.1f} per 100 m" if self.metres else line
