"""What an operator can do to the map. Each request raises if it names no hazard."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.geometry.footprint import polygon_distance
from lqdm_core.mapping.hazards import doubt
from lqdm_core.mapping.hazards.hazard import Hazard, HazardSummary, State
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.hazards.reports import Reason
from lqdm_core.mapping.hazards.site import Site
from lqdm_core.mapping.settings import HAZARD_LAYERS
from lqdm_core.mapping.sites.sites import Sites

POINTING_ERROR_M = 0.25  # a click may miss a hazard's margin by this much
MAX_IDS_IN_ERROR = 20


class OperatorCommands:
    """Places are in the odometry frame. `on_change` is called after each change."""

    def __init__(self, hazard_map: HazardMap, sites: Sites, on_change: Callable[[], None]) -> None:
        self._map = hazard_map
        self._sites = sites
        self._on_change = on_change

    def clear_all(self) -> int:
        """Clears this site, and returns how many hazards it had."""
        return self._clear(self._map.site, HAZARD_LAYERS)

    def clear_spills(self) -> int:
        """Clears every site's spills, and returns how many there were."""
        return sum(self._clear(site, ("liquid",)) for site in self._sites.all)

    def hazard_at(self, xy: Array) -> int:
        """Returns the id of the hazard that is nearest to a point, which may miss it a little."""
        point = self._map.anchor.from_odom(xy)
        reach = POINTING_ERROR_M + self._map.settings.margin
        near = [hazard for hazard in self._map.site.near(point, reach) if hazard.is_active]
        gaps = {hazard.id: np.hypot(*(hazard.shape.points - point).T).min() for hazard in near}
        if min(gaps.values(), default=np.inf) > reach:
            raise LqdmError(f"no hazard is within {POINTING_ERROR_M:g} m of the point")
        return min(gaps, key=gaps.__getitem__)

    def dismiss(self, hazard_id: int) -> None:
        hazard = _find(hazard_id, self._map.site.active, "hazard")
        self._dismiss(hazard, np.ones(len(hazard.cells.keys), bool))

    def dismiss_region(self, corners: Array) -> float:
        """Dismisses all that lies in a polygon of N x 2 corners, and returns its area in m2."""
        if len(corners) < 3:
            raise LqdmError(f"a region needs three corners, and this has {len(corners)}")
        corners = self._map.anchor.from_odom(corners)
        diagonal = np.hypot(*np.ptp(corners, axis=0))
        count = 0
        for hazard in self._map.site.near(corners[0], diagonal):
            inside = polygon_distance(corners, hazard.shape.points) <= 0
            if hazard.state is not State.DISMISSED and inside.any():
                count += int(inside.sum())
                self._dismiss(hazard, inside)
        if not count:
            raise LqdmError("no hazard lies in the region")
        return count * self._map.settings.resolution**2

    def dismissals(self) -> tuple[str, list[HazardSummary]]:
        """Returns this site's frame, and its dismissed hazards in that frame."""
        site = self._map.site
        return site.info.frame, [each.summary(site.frame_from_anchor) for each in self._dismissed]

    def undo_dismissal(self, hazard_id: int) -> None:
        """Brings the hazard back at once, to be reported anew."""
        hazard_map = self._map
        dismissed = _find(hazard_id, self._dismissed, "dismissal")
        hazard_map.reports.undo_dismissal(hazard_map.site, dismissed)
        hazard_map.end(dismissed, Reason.CLEARED_BY_HAND)
        hazard = replace(dismissed, id=hazard_map.new_id(), state=State.ACTIVE)
        hazard.seen = hazard_map.clock
        hazard_map.reports.begin(hazard, hazard.id)
        hazard_map.add(hazard)
        self._on_change()

    @property
    def _dismissed(self) -> list[Hazard]:
        site = self._map.site
        return site.chosen(~site.index["is_active"] & ~site.index["is_expired"])

    def _clear(self, site: Site, layers: tuple[str, ...]) -> int:
        count = len([hazard for hazard in site.active if hazard.layer in layers])
        for hazard in list(site.hazards.values()):
            if hazard.layer in layers and hazard.state is not State.DISMISSED:
                self._map.end(hazard, Reason.CLEARED_BY_HAND, site)
        site.erased = {key: each for key, each in site.erased.items() if each.layer not in layers}
        self._on_change()
        return count

    def _dismiss(self, hazard: Hazard, chosen: Array) -> None:
        """Makes the chosen cells a dismissed hazard. If they are all of it, that keeps its id."""
        hazard_map = self._map
        doubt.settle(hazard_map, [hazard])
        hazard_map.site.erased.pop(hazard.id, None)
        if chosen.all():  # so that the log has it, and an image to train on
            hazard_map.reports.open_now(hazard_map.site, hazard)
        part = replace(hazard, cells=hazard.cells.where(chosen), state=State.DISMISSED, reports=())
        part.cells.clean_for[:] = 0
        hazard_map.erase(hazard, chosen, Reason.DISMISSED_BY_HAND)
        if part.id in hazard_map.site.hazards:
            part.id = hazard_map.new_id()
        hazard_map.site.put(part)
        self._on_change()


def _find(hazard_id: int, hazards: list[Hazard], kind: str) -> Hazard:
    for hazard in hazards:
        if hazard.id == hazard_id:
            return hazard
    listed = ", ".join(str(hazard.id) for hazard in hazards[:MAX_IDS_IN_ERROR]) or "none"
    raise LqdmError(f"there is no {kind} #{hazard_id} (there are: {listed})")
