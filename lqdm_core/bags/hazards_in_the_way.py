"""Counts the hazards that lay in the way that a recorded robot drove."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.polygons import polygon_distance
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.hazard import HazardSummary
from lqdm_core.mapping.hazard_map import USUAL_ROBOT

MIN_STEP_M = 0.05  # a shorter step may be the jitter of a robot that stands
MAX_STEP_M = 1.0  # a longer step is a leap of odometry, and no driving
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
        if self._place is not None:
            step = float(np.hypot(*(xy - self._place)))
            if step < MIN_STEP_M:
                return
            if step < MAX_STEP_M:
                self.metres += step
        self._place = xy
        for hazard_id, (outline, listed_at) in list(self._outlines.items()):
            if hazard_id in self._listed:
                self._outlines[hazard_id] = outline, self.metres
            elif self.metres - listed_at > AHEAD_M:
                del self._outlines[hazard_id]
                continue
            if _is_under_robot(outline, xy):
                self.ids.add(hazard_id)

    @property
    def summary(self) -> str:
        line = f"{len(self.ids)} hazards lay in the {self.metres:.1f} m that the robot drove"
        return f"{line}: {100 * len(self.ids) / self.metres:.1f} per 100 m" if self.metres else line


def _is_under_robot(outline: Array, xy: Array) -> bool:
    from_box = xy - xy.clip(outline.min(axis=0), outline.max(axis=0))
    if np.abs(from_box).max() >= USUAL_ROBOT.radius:  # the quick test rules out nearly all
        return False
    return bool(polygon_distance(outline, xy) < USUAL_ROBOT.radius)
