"""What an operator can do to the map. Each request raises if it names no hazard."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.polygons import polygon_distance
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.layer import HazardLayer, joined
from lqdm_core.sites.hazards import Hazard, HazardRecord
from lqdm_core.sites.sites import Sites

POINTING_ERROR_M = 0.25


class ByHand:
    """Places are in the odometry frame. `done` is called after each change."""

    def __init__(self, sites: Sites, done: Callable[[], None]) -> None:
        self._sites, self._tracker, self._map = sites, sites.tracker, sites.tracker.map
        self._done = done

    def clear_all(self) -> int:
        """Of this site. Returns how many there were."""
        self._tracker.regroup()
        numbers = self._sites.current.live_ids
        self._tracker.end(self._sites.current, numbers, "cleared", by_hand=True)
        self._tracker.forgo_trial()
        self._map.clear()
        self._done()
        return len(numbers)

    def clear_spills(self) -> int:
        """Of every site. Returns how many there were."""
        self._tracker.regroup()
        count = 0
        for site in self._sites.all:
            spills = [n for n in site.live_ids if site.records[n].layer == "liquid"]
            self._tracker.end(site, spills, "cleared", by_hand=True)
            count += len(spills)
        self._tracker.forgo_trial("liquid")
        self._map.layers["liquid"] = HazardLayer()
        self._done()
        return count

    def hazard_at(self, xy: Array) -> int:
        """The id of the hazard that is nearest to a point, which may miss it a little."""
        point = move_xy(self._map.drift.memory_from_odom, xy)
        reach = POINTING_ERROR_M + self._map.settings.margin
        gaps = {r.id: np.hypot(*(r.points - point).T).min() for r in self._near(point, reach)}
        if min(gaps.values(), default=np.inf) > reach:
            raise LqdmError(f"no hazard is within {POINTING_ERROR_M:g} m of the point")
        return min(gaps, key=gaps.__getitem__)

    def dismiss(self, number: int) -> None:
        self._tracker.regroup()
        _check(number, self._sites.current.live_ids, "hazard")
        record = self._sites.current.records[number]
        self._dismiss({record: np.ones(len(record.keys), bool)})

    def dismiss_region(self, corners: Array) -> float:
        """Returns the area of hazard that lay in the polygon."""
        if len(corners) < 3:
            raise LqdmError(f"a region needs three corners, and this has {len(corners)}")
        corners = move_xy(self._map.drift.memory_from_odom, corners)
        near = self._near(corners[0], np.hypot(*np.ptp(corners, axis=0)))
        inside = {record: polygon_distance(corners, record.points) <= 0 for record in near}
        if not (count := sum(int(rows.sum()) for rows in inside.values())):
            raise LqdmError("no hazard lies in the region")
        self._dismiss({record: rows for record, rows in inside.items() if rows.any()})
        return count * self._map.settings.resolution**2

    def dismissals(self) -> tuple[str, list[Hazard]]:
        """Those of this site, and the frame that they are in."""
        site = self._sites.current
        records = site.nearest(np.zeros(2), None, dismissed=True)
        return site.info.frame, [record.described(site.frame_from_memory) for record in records]

    def undo_dismissal(self, number: int) -> None:
        """The hazard is back at once, and is reported anew."""
        tracker, site = self._tracker, self._sites.current
        _check(number, site.records.keys() - site.live_ids, "dismissal")
        record = site.records[number]
        site.remove(number)
        tracker.changes.add(
            tracker.changes.describe("undone", number, record, site, tracker.now, by_hand=True)
        )
        fresh = replace(record, id=tracker.new_id(), seen=site.info.clock, since=tracker.now)
        site.put(replace(fresh, dismissed=False, seen_again=False))
        tracker.load({fresh.id})
        self._done()

    def _near(self, xy: Array, reach: float) -> list[HazardRecord]:
        self._tracker.regroup()
        site = self._sites.current
        return site.chosen((site.distances(xy) <= reach) & ~site.index["dismissed"])

    def _dismiss(self, chosen: dict[HazardRecord, Array]) -> None:
        """The chosen cells of each hazard go, and are remembered as no hazard."""
        tracker, site = self._tracker, self._sites.current
        tracker.load({record.id for record in chosen})
        for record, rows in chosen.items():
            if rows.all() and not record.reports:
                tracker.report(record)
            layer = self._map.layers[record.layer]
            layer.keep(~cells.find(record.keys[rows], layer.keys)[1])
            tracker.before_trial.pop(record.id, None)
        tracker.regroup("dismissed")
        for record, rows in chosen.items():
            number = record.id if record.id not in site.records else tracker.new_id()
            part = replace(record, keys=record.keys[rows], cells=joined([record.cells], rows))
            site.put(replace(part, id=number, reports=(), dismissed=True, is_guess=False))
        self._done()


def _check(number: int, known: set[int], kind: str) -> None:
    if number not in known:
        listed = ", ".join(map(str, sorted(known)[:20])) or "none"
        raise LqdmError(f"there is no {kind} #{number} (there are: {listed})")
