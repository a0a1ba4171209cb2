"""Follows each hazard of the current site from its first cells to its end.

The layers hold the cells of the hazards near the robot, which are `loaded`. All others rest in
their records, so the work per picture does not grow with the site.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.layer import CONFIRMED, joined
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.sites.changes import Change, Changes
from lqdm_core.sites.hazards import HazardRecord, connected_parts
from lqdm_core.sites.site import Site

# Hazards in the grids' window are always loaded, and farther ones while there is room.
LOAD_WITHIN_M, LOADED_CELLS, LOAD_AGAIN_AFTER_M = 45.0, 5000, 1.0
# A pose that was only just given may be wrong. Until the robot has driven this far, all that
# it clears can be put back.
ON_TRIAL_FOR_M = 5.0
PLAUSIBLE_AFTER_M = 0.5
REPORT_AFTER, REPORT_ON_TRIAL_AFTER = 3 * SECOND, 15 * SECOND
ONE_REPORT_WITHIN_M = 0.25
SAVE_SIGHTING_EVERY_S = 10.0
MOST_EXPIRED_AT_ONCE = 25


class HazardTracker:
    def __init__(self, hazard_map: HazardMap, site: Site) -> None:
        self.map, self.site, self.changes = hazard_map, site, Changes()
        self.last_id = self.now = 0
        self.loaded: set[int] = set()
        self.before_trial: dict[int, HazardRecord] = {}
        self.others_wait = False  # saved sites may hold what the robot, not yet localised, sees
        self.evicted, self._evicted_at = 0, -np.inf
        self._ending: dict[int, tuple[int, Change]] = {}  # reports, with when they are due
        self._trial_began = 0.0  # on the odometer
        self._relocated = -np.inf  # on the map's clock, as is the next
        self._updated = hazard_map.clock
        self._loaded_at = np.full(2, np.inf)

    @property
    def problem(self) -> str | None:
        if self.map.clock - self._evicted_at > self.map.settings.expire_after:
            return None
        return f"max_cells is too low: it has made {self.evicted} hazards expire early"

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def enter(self, site: Site) -> None:
        """Call it with the layers empty, or holding what is to come along."""
        self.site, self.loaded, self._loaded_at = site, set(), np.full(2, np.inf)
        self._begin_trial()

    def leave(self) -> None:
        self.regroup()
        self._end_trial()
        self.map.clear()
        self.loaded = set()

    def follow(self) -> None:
        if np.hypot(*(self.map.robot_xy - self._loaded_at)) > LOAD_AGAIN_AFTER_M:
            self.load(self._wanted())

    def update(self, report_all: bool = False) -> None:
        self.regroup()
        if self.map.drift.odometer - self._trial_began > ON_TRIAL_FOR_M:
            self._end_trial()
        in_doubt = self.before_trial or self.others_wait
        wait = 0 if report_all else REPORT_ON_TRIAL_AFTER if in_doubt else REPORT_AFTER
        for record in self.records(self.loaded):
            if not (record.reports or record.is_guess) and abs(self.now - record.since) >= wait:
                self.report(record)
        self._send_endings(wait)
        if self.map.drift.odom_from_floor is not None:
            self._expire()
            wanted = self._wanted()
            self.load(wanted)
            # A hazard stays loaded until it is reported.
            self._unload({r.id for r in self.records(self.loaded - wanted) if r.reports})

    def relocate(self, since: float) -> None:
        """After a jump that no drift explains, which carried the cells seen `since`.

        A pose that was wrong, and a robot that was carried off, look alike. So unless the robot
        had hardly moved under its old pose, those hazards are now in both places.
        """
        driven = self.map.drift.odometer - self._trial_began
        staying = self.loaded if driven > PLAUSIBLE_AFTER_M else self.before_trial.keys()
        staying = {r.id for r in self.records(self.loaded & staying) if not r.is_guess}
        for layer in self.map.layers.values():
            theirs = np.isin(layer.cells["hazard"], list(staying))
            layer.cells["hazard"][theirs] = 0
            layer.keep(~theirs | (layer.cells["odometer"] >= since))
        self.loaded -= staying
        for number, record in self.before_trial.items():
            if self.site.records.get(number) is not record:
                self._put_back(record)
        self._relocated, self._loaded_at = self.map.clock, np.full(2, np.inf)
        self._begin_trial()

    def regroup(self, event: str = "cleared") -> None:
        """Brings the loaded records up to date. Those that have no cells left end as `event`."""
        self.site.info.clock += self.map.clock - self._updated
        old = {number: self.site.records[number] for number in self.loaded}
        self.loaded = set()
        for name, layer in self.map.layers.items():
            confirmed = np.flatnonzero(layer.confirmed)
            for part in connected_parts(layer.keys[confirmed]):
                self._record(name, confirmed[part], old)
        for number in old.keys() - self.loaded:
            for change in self._remove(self.site, number, event, by_hand=event != "cleared"):
                if event == "cleared" and number in self.before_trial:
                    self._ending[change["id"]] = self.now, change
                else:
                    self.changes.add(change)
        self._updated = self.map.clock

    def report(self, record: HazardRecord) -> None:
        """The drops round a splash join its report."""
        site, points = self.site, record.points
        reach = np.hypot(*np.ptp(points, axis=0)) + ONE_REPORT_WITHIN_M + record.resolution
        for other in site.chosen(site.distances(points[0]) < reach):
            if other.reports and other.layer == record.layer:
                gap = KDTree(other.points).query(points)[0].min() - record.resolution
                if gap <= ONE_REPORT_WITHIN_M:
                    site.put(replace(record, reports=other.reports))
                    return
        site.put(replace(record, reports=(record.id,)))
        self.changes.add(
            self.changes.describe("appeared", record.id, record, site, record.since, False)
        )

    def end(self, site: Site, numbers: Iterable[int], event: str, by_hand: bool = False) -> None:
        numbers = set(numbers)
        self._unload(numbers & self.loaded)
        for number in sorted(numbers):
            self.before_trial.pop(number, None)
            for change in self._remove(site, number, event, by_hand):
                self.changes.add(change)

    def forgo_trial(self, layer: str | None = None) -> None:
        """Nothing of this layer, or of any, is to be put back."""
        for number, record in list(self.before_trial.items()):
            if layer in (None, record.layer):
                self.site.unsaved.add(number)
                del self.before_trial[number]

    def records(self, numbers: Iterable[int]) -> list[HazardRecord]:
        return [self.site.records[number] for number in sorted(numbers)]

    def load(self, numbers: set[int]) -> None:
        records = self.records(numbers - self.loaded)
        for name, layer in self.map.layers.items():
            if own := [record for record in records if record.layer == name]:
                keys, first = np.unique(np.concatenate([r.keys for r in own]), return_index=True)
                owners = np.repeat([r.id for r in own], [len(r.keys) for r in own])[first]
                table = joined([record.cells for record in own], first)
                # Odometry says nothing of where these are, so no correction carries them.
                table["hazard"], table["evidence"], table["odometer"] = owners, CONFIRMED, -np.inf
                layer.absorb(keys, table)
        self.loaded |= numbers

    def _unload(self, numbers: set[int]) -> None:
        for layer in self.map.layers.values() if numbers else ():
            layer.keep(~np.isin(layer.cells["hazard"], list(numbers)))
        self.loaded -= numbers

    def _wanted(self) -> set[int]:
        self._loaded_at, settings, index = self.map.robot_xy, self.map.settings, self.site.index
        distances = self.site.distances(self._loaded_at)
        needed = max(0.71 * settings.window_size, settings.max_range + 1) + LOAD_AGAIN_AFTER_M
        rows = np.flatnonzero((distances < max(LOAD_WITHIN_M, needed)) & ~index["dismissed"])
        rows = rows[np.argsort(distances[rows])]
        fits = np.cumsum(index["cells"][rows]) <= LOADED_CELLS
        return set(index["id"][rows[fits | (distances[rows] < needed)]].tolist())

    def _record(self, name: str, rows: Array, old: dict[int, HazardRecord]) -> None:
        """When hazards merge, the oldest id lives on. In a split, the largest part keeps it."""
        layer, site = self.map.layers[name], self.site
        keys, numbers = layer.keys[rows], set(layer.cells["hazard"][rows].tolist())
        parents = [old[number] for number in numbers if number in old]
        number = min((p.id for p in parents if p.id not in self.loaded), default=0) or self.new_id()
        layer.cells["hazard"][rows], before = number, old.get(number)
        self.loaded.add(number)
        is_alike = before and len(parents) == 1 and before.keys.tobytes() == keys.tobytes()
        if is_alike and layer.cells["looked"][rows].max() < self._updated:
            return
        table = joined([layer.cells], rows)
        last_seen = float(table["seen"].max())
        seen = site.info.clock - (self.map.clock - last_seen)
        record = HazardRecord(
            number,
            name,
            self.map.class_names[np.bincount(table["class_id"]).argmax()],
            self.map.settings.resolution,
            before.keys if before and is_alike else keys,
            table,
            seen=max([seen, *(parent.seen for parent in parents)]),
            since=min((parent.since for parent in parents), default=self.now),
            largest=max((max(parent.largest, parent.area) for parent in parents), default=0),
            reports=tuple(sorted({report for parent in parents for report in parent.reports})),
            is_guess=last_seen <= self._relocated and all(p.is_guess for p in parents),
        )
        versions = {
            (r.class_name, r.is_guess, r.seen // SAVE_SIGHTING_EVERY_S) for r in (record, *parents)
        }
        site.put(record, save=not is_alike or len(versions) > 1)

    def _remove(self, site: Site, number: int, event: str, by_hand: bool) -> list[Change]:
        record, describe = site.records[number], self.changes.describe
        return [describe(event, n, record, site, self.now, by_hand) for n in site.remove(number)]

    def _send_endings(self, wait: int) -> None:
        for report, (stamp, change) in list(self._ending.items()):
            if abs(self.now - stamp) >= wait:
                self.changes.add(change)
                del self._ending[report]

    def _put_back(self, record: HazardRecord) -> None:
        reports = [n for n in record.reports if self._ending.pop(n, 0) or self.site.open_reports[n]]
        if record.reports and not reports:  # it was reported gone, and so is news again
            self.site.unsaved.add(record.id)
            record = replace(record, id=self.new_id(), since=self.now)
        elif now := self.site.records.get(record.id):
            reports += now.reports
        self.site.put(replace(record, reports=tuple(sorted(set(reports)))))

    def _begin_trial(self) -> None:
        self._trial_began = self.map.drift.odometer
        records = self.site.records.items() if self.site.info.memory_from_global else ()
        self.before_trial = {n: r for n, r in records if not (r.dismissed or r.is_guess)}

    def _end_trial(self) -> None:
        records = self.site.records
        self.site.unsaved |= {n for n, r in self.before_trial.items() if records.get(n) is not r}
        self.before_trial = {}
        self._send_endings(0)
        self.end(self.site, [r.id for r in self.records(self.loaded) if r.is_guess], "expired")

    def _expire(self) -> None:
        """Never within reach: the robot could turn or back onto those without another look."""
        site, settings, index = self.site, self.map.settings, self.site.index
        can_go = ~index["dismissed"] & (site.distances(self.map.robot_xy) > settings.max_range)
        is_due = site.info.clock - index["seen"] > settings.expire_after
        going = index["id"][can_go & is_due & ~index["is_glass"]][:MOST_EXPIRED_AT_ONCE].tolist()
        for name in () if going else HAZARD_LAYERS:
            in_layer = (index["is_glass"] == (name == "glass")) & ~index["dismissed"]
            if (excess := index["cells"] @ in_layer - settings.max_cells) > 0:
                rows = np.flatnonzero(in_layer & can_go)
                rows = rows[np.argsort(index["seen"][rows])[:MOST_EXPIRED_AT_ONCE]]
                rows = rows[np.cumsum(index["cells"][rows]) - index["cells"][rows] < excess]
                going += index["id"][rows].tolist()
                if len(rows):
                    self.evicted, self._evicted_at = self.evicted + len(rows), self.map.clock
        self.end(site, going, "expired")
