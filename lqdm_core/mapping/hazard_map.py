"""Spills and glass on the floor plane: observations, added up.

Cells are in the memory frame. Points and hazards are in the odometry frame.
"""

import itertools
from dataclasses import replace

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.polygons import polygon_distance
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping import hazards
from lqdm_core.mapping.clean_floor import CleanFloor
from lqdm_core.mapping.drift import DriftCorrector
from lqdm_core.mapping.layer import CONFIRMED, HazardLayer, Source
from lqdm_core.observation.observation import CellSamples, KnownCells, Observation
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import HAZARD_LAYERS, MapSettings

POINTING_ERROR_M = 0.25
LONGEST_INTERVAL_S = 1.0  # so that clearing takes several clean masks, however slow they come


class HazardMap:
    def __init__(self, settings: MapSettings) -> None:
        self.settings = settings
        self.clock = 0.0  # seconds of watching: it stands still while no masks arrive
        self.drift, self.clean_floor = DriftCorrector(), CleanFloor()
        self.class_names: list[str] = []
        self._ids = itertools.count(1)
        self._newest: int | None = None
        self._odometers: dict[tuple[int, str], float] = {}  # at each camera's last mask of a layer
        self.layers = {layer: HazardLayer() for layer in HAZARD_LAYERS}

    @property
    def odom_from_memory(self) -> Array:
        return invert(self.drift.memory_from_odom)

    def clear(self) -> None:
        self.layers = {layer: HazardLayer() for layer in HAZARD_LAYERS}

    def clear_hazard(self, hazard_id: int) -> None:
        known = [hazard.id for hazard in self.hazards()]
        if hazard_id not in known:
            listed = ", ".join(map(str, known[:20])) or "none"
            raise LqdmError(f"there is no hazard #{hazard_id} (there are: {listed})")
        for memory in self.layers.values():
            memory.keep(memory.cells["hazard"] != hazard_id)

    def hazard_at(self, xy: Array) -> int:
        """The id of the hazard that is nearest to a point, which may miss it a little."""
        self.hazards()  # gives each cell its id
        gaps, ids = [], []
        for layer, memory in self.layers.items():
            rows = self._live(layer)[0]
            gaps += np.hypot(*(self.points(memory.keys[rows]) - xy).T).tolist()
            ids += memory.cells["hazard"][rows].tolist()
        if min(gaps, default=np.inf) > POINTING_ERROR_M + self.settings.margin:
            raise LqdmError(f"no hazard is within {POINTING_ERROR_M:g} m of the point")
        return int(ids[np.argmin(gaps)])

    def clear_region(self, corners: Array) -> float:
        """Returns the area of hazard that lay in the polygon."""
        if len(corners) < 3:
            raise LqdmError(f"a region needs three corners, and this has {len(corners)}")
        count = 0
        for memory in self.layers.values():
            inside = polygon_distance(corners, self.points(memory.keys)) <= 0
            count += int(memory.confirmed[inside].sum())
            memory.keep(~inside)
        if not count:
            raise LqdmError("no hazard lies in the region")
        return count * self.settings.resolution**2

    def restart_clock(self, forget_place: bool) -> None:
        self._newest, self.clean_floor = None, CleanFloor()
        self.drift.restart_clock()
        if forget_place:
            self.drift = DriftCorrector()

    def follow(self, stamp: int, odom_from_floor: Array, global_from_odom: Array | None) -> None:
        if correction := self.drift.follow(stamp, odom_from_floor, global_from_odom):
            for memory in self.layers.values():
                recent = memory.cells["odometer"] >= correction.since
                memory.move(recent, correction.shift, self.settings.resolution)
            self.clean_floor.move(correction.shift)

    def integrate(self, frame: SyncedFrame, seen: Observation, camera: int) -> Array:
        """Returns the cells that it confirmed. `camera` is its number."""
        settings, layer = self.settings, frame.layer
        gap = 0.0 if self._newest is None else (frame.stamp - self._newest) / SECOND
        self.clock += min(max(gap, 0), settings.stale_after)
        if not -settings.stale_after < gap < 0:  # which would be a slower camera's mask
            self._newest = frame.stamp
        class_ids = np.zeros(256, np.uint16)
        for in_mask in np.flatnonzero(np.bincount(seen.classes, minlength=1)).tolist():
            class_ids[in_mask] = self.class_id(frame.class_names.get(in_mask, layer))
        if self.drift.is_lost:
            seen = replace(seen, clean=CellSamples())
        interval = min(max(frame.interval, 0), LONGEST_INTERVAL_S)
        memory, bit, odometer = self.layers[layer], 1 << camera % 16, self.drift.odometer
        if frame.mounting_change:
            memory.cells["pitch_error"][memory.cells["seen_by"] == bit] += frame.mounting_change
        driven = abs(odometer - self._odometers.get((bit, layer), odometer))
        self._odometers[bit, layer] = odometer
        # With neither floor nor depth, a bystander looks like clean floor. So it takes an expiry.
        is_sure = frame.floor is not None or frame.depth is not None
        rate = 1.0 if is_sure else min(settings.clear_after / settings.expire_after, 1)
        source = Source(bit, self.clock, interval, frame.view.origin, odometer, driven, rate)
        # Two cells of glass may be all that shows of a pane, and its specks are dropped sooner.
        min_cells = settings.min_cells if layer == "liquid" else min(settings.min_cells, 2)
        return memory.update(seen, class_ids[seen.classes], source, min_cells, settings)

    def absorb(self, layer: str, keys: Array, table: Array) -> None:
        """Add cells from elsewhere. Their hazards keep their ids, if none has been given out."""
        first_free = next(self._ids)
        table["hazard"] *= first_free == 1
        self._ids = itertools.count(first_free)
        self.layers[layer].absorb(keys, table)

    def class_id(self, class_name: str) -> int:
        if class_name not in self.class_names:
            self.class_names.append(class_name)
        return self.class_names.index(class_name)

    def known_near(self, layer: str, xy: Array) -> KnownCells:
        memory = self.layers[layer]
        rows = memory.near(xy, self.settings.max_range, self.settings.resolution)
        table = memory.cells[rows]
        return KnownCells(
            memory.keys[rows],
            table["evidence"] >= CONFIRMED,
            *(table[name] for name in ("guessed", "nearest", "clean_for")),
            np.column_stack((table["brightness"], table["detail"])),
            table["pitch_error"],
        )

    def costs(self, layer: str) -> tuple[Array, Array]:
        """The keys of the cells that are hazards, and their costs."""
        rows, values = self._live(layer)
        return self.layers[layer].keys[rows], values

    def points(self, keys: Array) -> Array:
        """N x 2 centres of cells, in the odometry frame."""
        return move_xy(self.odom_from_memory, cells.centres(keys, self.settings.resolution))

    def hazards(self, most: int | None = None) -> list[hazards.Hazard]:
        """All of them, or per layer the `most` that are nearest to the robot."""
        robot = self.drift.odom_from_floor
        ids = [memory.cells["hazard"].max(initial=0) for memory in self.layers.values()]
        self._ids = itertools.count(max(next(self._ids), int(max(ids)) + 1))
        describe = hazards.Describer(
            self.class_names, self.settings.resolution, self.odom_from_memory
        )
        found = []
        for layer, memory in self.layers.items():
            parts = hazards.group(memory, self._live(layer)[0], self._ids)
            if most is not None and len(parts) > most and robot is not None:
                firsts = self.points(memory.keys[[rows[0] for rows in parts]])
                parts = [parts[i] for i in np.argsort(np.hypot(*(firsts - robot[:2, 3]).T))[:most]]
            found += sorted((describe(layer, memory, rows) for rows in parts), key=lambda h: h.id)
        return found

    def _live(self, layer: str) -> tuple[Array, Array]:
        """The rows of the confirmed cells whose class is not ignored, and their costs."""
        memory = self.layers[layer]
        table = np.array([self.settings.cost_of(name) for name in self.class_names], np.int8)
        rows = np.flatnonzero(memory.confirmed)
        values = table[memory.cells["class_id"][rows]]
        return rows[values > 0], values[values > 0]
