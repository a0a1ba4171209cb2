"""Spills and glass on the floor plane: observations, added up.

Cells are in the memory frame. Points are in the odometry frame.
"""

from dataclasses import replace

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.clean_floor import CleanFloor
from lqdm_core.mapping.drift import LONGEST_CARRY_M, WORST_DRIFT, Correction, DriftCorrector, apart
from lqdm_core.mapping.layer import CONFIRMED, HazardLayer, Source
from lqdm_core.observation.observation import CellSamples, KnownCells, Observation
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import HAZARD_LAYERS, MapSettings

LONGEST_INTERVAL_S = 1.0  # so that clearing takes several clean masks, however slow they come


class HazardMap:
    def __init__(self, settings: MapSettings) -> None:
        self.settings = settings
        self.clock = 0.0  # seconds of watching: it stands still while no masks arrive
        self.drift, self.clean_floor = DriftCorrector(), CleanFloor()
        self.class_names: list[str] = []
        self._newest: int | None = None
        self._odometers: dict[tuple[int, str], float] = {}  # at each camera's last mask of a layer
        self.layers = {layer: HazardLayer() for layer in HAZARD_LAYERS}

    @property
    def odom_from_memory(self) -> Array:
        return invert(self.drift.memory_from_odom)

    @property
    def robot_xy(self) -> Array:
        """In the memory frame."""
        pose = self.drift.odom_from_floor
        return move_xy(self.drift.memory_from_odom, np.zeros(2) if pose is None else pose[:2, 3])

    def clear(self) -> None:
        self.layers = {layer: HazardLayer() for layer in HAZARD_LAYERS}

    def restart_clock(self, forget_place: bool) -> None:
        self._newest, self.clean_floor = None, CleanFloor()
        self.drift.restart_clock()
        if forget_place:
            self.drift = DriftCorrector()

    def follow(
        self, stamp: int, odom_from_floor: Array, global_from_odom: Array | None
    ) -> Correction | None:
        """Returns the localiser's correction, if it is more than drift could explain."""
        if not (correction := self.drift.follow(stamp, odom_from_floor, global_from_odom)):
            return None
        self.move(correction)
        robot = self.drift.memory_from_odom @ odom_from_floor
        if apart(invert(correction.shift) @ robot, robot) <= WORST_DRIFT * LONGEST_CARRY_M:
            return None
        self.clean_floor = CleanFloor()  # the robot may have been carried to another floor
        return correction

    def move(self, correction: Correction) -> None:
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
        if frame.mounting_change is not None:
            memory.reproject(bit, frame.mounting_change, frame.view.height, settings)
        driven = abs(odometer - self._odometers.get((bit, layer), odometer))
        self._odometers[bit, layer] = odometer
        # With neither floor nor depth, a bystander looks like clean floor. So it takes an expiry.
        is_sure = frame.floor is not None or frame.depth is not None
        rate = 1.0 if is_sure else min(settings.clear_after / settings.expire_after, 1)
        place = frame.view.origin, frame.view.heading
        source = Source(bit, self.clock, interval, *place, odometer, driven, rate)
        # Two cells of glass may be all that shows of a pane, and its specks are dropped sooner.
        min_cells = settings.min_cells if layer == "liquid" else min(settings.min_cells, 2)
        return memory.update(seen, class_ids[seen.classes], source, min_cells, settings)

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
            table["guessed"],
            table["nearest"],
            table["clean_for"],
            table["raised"],
            np.column_stack((table["brightness"], table["detail"])),
            table["pitch_error"],
        )

    def costs(self, keys: Array, table: Array) -> tuple[Array, Array]:
        """Of these cells, the confirmed ones whose class is not ignored, and their costs."""
        by_class = np.array([self.settings.cost_of(name) for name in self.class_names], np.int8)
        values = by_class[table["class_id"]] * (table["evidence"] >= CONFIRMED)
        return keys[values > 0], values[values > 0]

    def points(self, keys: Array) -> Array:
        """N x 2 centres of cells, in the odometry frame."""
        return move_xy(self.odom_from_memory, cells.centres(keys, self.settings.resolution))
