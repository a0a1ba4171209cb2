"""Takes the map from one run of the hazard node to the next, and only into the same place."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.cloud import CloudBuilder, Ledger
from lqdm_core.geometry import cells
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, is_identity, planar_pose, xy_yaw
from lqdm_core.mapping.anchor import JUMP_M, apart
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.memory import CELL, CONFIRMED
from lqdm_core.mapping.saved import SAVED_CELL, Place, SavedMap, Sheet

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
KEPT_AS_IS = ("farthest", "nearest", "footing", "hazard", "kind", "lead", "guessed")
MOST_SHEETS = 4
# How far a robot may have gone, unwatched, on the same odometry.
UNWATCHED_M_S, UNWATCHED_FOR_S = 1.5, 30.0
SAVE_AFTER_M, SAVE_AFTER_S = 0.5, 10.0


def static_map_checksum(message: Any) -> str:
    """Of a `nav_msgs/OccupancyGrid`."""
    info, origin = message.info, message.info.origin.position
    geometry = f"{info.width}x{info.height} {info.resolution:.4f} {origin.x:.3f} {origin.y:.3f}"
    return f"{geometry} {zlib.crc32(message.data):08x}"


class Keeper:
    def __init__(self, hazard_map: HazardMap, cloud: CloudBuilder) -> None:
        self._map, self._cloud = hazard_map, cloud
        self.boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.static_map: str | None = None
        self._waiting: list[Sheet] = []
        self._same_odometry: Sheet | None = None
        self._has_pose = False
        self._saved: tuple[list[bytes], int, Array] | None = None  # its content, stamp and pose

    @property
    def waiting(self) -> int:
        """Saved cells that stay off the map until the robot is known to be in their place."""
        return sum(len(table) for sheet in self._waiting for table in sheet.layers.values())

    def offer(self, saved: SavedMap) -> None:
        """Erasers hold whatever became of the frames: Nav2's stale marks have these coordinates."""
        self._waiting, self._has_pose = list(saved.sheets), False
        self._cloud.in_map = Ledger(saved.erase_in_map)
        self._cloud.in_global = Ledger(saved.erase_in_global)

    def discard(self) -> None:
        self._waiting = []

    def restore(self) -> None:
        """Put on the map each sheet whose place is now known. Call it after each new pose."""
        anchor = self._map.anchor
        if anchor.map_from_floor is None:
            return
        if not self._has_pose:
            self._has_pose = True
            # A clock that went back within one boot is a simulation or a bag that started again.
            self._waiting = [
                sheet
                for sheet in self._waiting
                if sheet.place.boot != self.boot or sheet.place.stamp < anchor.stamp + 2 * SECOND
            ]
            if self._waiting and self._continues(self._waiting[0].place, anchor.map_from_floor):
                self._same_odometry = self._waiting[0]
        still_waiting = []
        for sheet in self._waiting:
            if (memory_from_sheet := self._locate(sheet)) is not None:
                self._absorb(sheet, memory_from_sheet)
            elif sheet.place.memory_from_global and any(map(len, sheet.layers.values())):
                still_waiting.append(sheet)
        self._waiting = still_waiting

    def snapshot(self) -> SavedMap | None:
        """What to save, or None if the last one will do."""
        anchor, cloud = self._map.anchor, self._cloud
        if anchor.map_from_floor is None or not self._has_pose:
            return None
        marks = [memory.keys[memory.confirmed] for memory in self._map.layers.values()]
        parts = [*marks, cloud.in_map.blocks, cloud.in_global.blocks]
        content = [part.tobytes() for part in parts]
        content.append(
            f"{self.waiting} {self.static_map} {anchor.memory_from_global is None}".encode()
        )
        if self._saved and self._saved[0] == content:
            _, stamp, pose = self._saved
            is_old = abs(anchor.stamp - stamp) > SAVE_AFTER_S * SECOND
            if not (
                any(map(len, marks))
                and (is_old or apart(pose, anchor.map_from_floor) > SAVE_AFTER_M)
            ):
                return None
        self._saved = content, anchor.stamp, anchor.map_from_floor
        sheets = [self._sheet(anchor.map_from_floor), *self._waiting][:MOST_SHEETS]
        return SavedMap(sheets, cloud.in_map.blocks, cloud.in_global.blocks)

    def _continues(self, place: Place, pose: Array) -> bool:
        """Whether odometry has run on since. One that started again is near its origin."""
        if (place.boot, place.map_frame) != (self.boot, self._map.settings.map_frame):
            return False
        gap = (self._map.anchor.stamp - place.stamp) / SECOND
        driven = math.dist(place.map_from_floor[:2], pose[:2, 3])
        reach = SAVE_AFTER_M + (UNWATCHED_M_S * max(gap, 0) if gap < UNWATCHED_FOR_S else 0)
        from_saved = apart(planar_pose(*place.map_from_floor), pose)
        return driven <= reach and from_saved <= apart(np.eye(4), pose) + 0.05

    def _locate(self, sheet: Sheet) -> Array | None:
        """memory_from_sheet, if it is known."""
        place, anchor, settings = sheet.place, self._map.anchor, self._map.settings
        continues = sheet is self._same_odometry
        if place.memory_from_global and anchor.memory_from_global is not None:
            # With no static map to go by, an identity is no localisation: it is how SLAM starts.
            global_from_map = invert(anchor.memory_from_global) @ anchor.memory_from_map
            located = (
                not is_identity(global_from_map) or settings.map_frame == settings.global_frame
            )
            same_map = (place.global_frame, place.static_map) == (
                settings.global_frame,
                self.static_map,
            )
            if same_map and (self.static_map or located or continues):
                return anchor.memory_from_global @ invert(planar_pose(*place.memory_from_global))
        # At its origin, odometry may as well have started again. Then the localiser decides.
        at_origin = apart(planar_pose(*place.map_from_floor), np.eye(4)) < JUMP_M
        if continues and not (at_origin and place.memory_from_global):
            return anchor.memory_from_map @ invert(planar_pose(*place.memory_from_map))
        return None

    def _absorb(self, sheet: Sheet, memory_from_sheet: Array) -> None:
        hazard_map, place = self._map, sheet.place
        kinds = np.array([hazard_map.kind_of(name) for name in place.class_names], np.uint16)
        for layer, saved in sheet.layers.items():
            resolution = hazard_map.settings.resolution
            keys, source = cells.moved(
                saved["key"], place.resolution, memory_from_sheet, resolution
            )
            table = np.zeros(len(keys), CELL)
            for name in KEPT_AS_IS:
                table[name] = saved[name][source]
            table["kind"], table["evidence"] = kinds[table["kind"]], CONFIRMED
            table["seen"] = hazard_map.clock - saved["unseen_for"][source]
            table["looked"], table["odometer"] = hazard_map.clock, -np.inf
            hazard_map.absorb(layer, keys, table)

    def _sheet(self, map_from_floor: Array) -> Sheet:
        hazard_map, anchor, settings = self._map, self._map.anchor, self._map.settings
        layers = {}
        for layer, memory in hazard_map.layers.items():
            rows = np.flatnonzero(memory.confirmed)
            saved = layers[layer] = np.zeros(len(rows), SAVED_CELL)
            saved["key"] = memory.keys[rows]
            saved["unseen_for"] = hazard_map.clock - memory.cells["seen"][rows]
            for name in KEPT_AS_IS:
                saved[name] = memory.cells[name][rows]
        tie = anchor.memory_from_global
        place = Place(
            boot=self.boot,
            stamp=anchor.stamp,
            map_frame=settings.map_frame,
            global_frame=settings.global_frame,
            static_map=self.static_map,
            map_from_floor=xy_yaw(map_from_floor),
            memory_from_map=xy_yaw(anchor.memory_from_map),
            memory_from_global=None if tie is None else xy_yaw(tie),
            resolution=settings.resolution,
            class_names=list(hazard_map.class_names),
        )
        return Sheet(place, layers)
