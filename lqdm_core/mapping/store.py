"""Takes the map from one run of the hazard node to the next, and only into the same place."""

import math
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, is_identity, planar_pose, xy_yaw
from lqdm_core.mapping.drift import JUMP_M, apart
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.layer import CELL, CONFIRMED
from lqdm_core.mapping.saved import SAVED_CELL, Place, SavedMap, Sheet, load_map, save_map

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Each saved column, and its name in a layer.
COLUMNS = {"footing": "inset", "kind": "class_id", "lead": "class_votes"} | {
    name: name for name in ("farthest", "nearest", "hazard", "guessed")
}
MOST_SHEETS = 4
# How far a robot may have gone, unwatched, on the same odometry.
UNWATCHED_M_S, UNWATCHED_FOR_S = 1.5, 30.0
SAVE_AFTER_M, SAVE_AFTER_S = 0.5, 10.0


def static_map_checksum(message: Any) -> str:
    """Of a `nav_msgs/OccupancyGrid`."""
    info, origin = message.info, message.info.origin.position
    geometry = f"{info.width}x{info.height} {info.resolution:.4f} {origin.x:.3f} {origin.y:.3f}"
    return f"{geometry} {zlib.crc32(message.data):08x}"


class MapStore:
    def __init__(self, hazard_map: HazardMap, folder: Path) -> None:
        self._map, self._path = hazard_map, folder / "hazard_map.npz"
        self._writer = ThreadPoolExecutor(1)  # so that a slow disk holds up no cloud
        self._writing: Future[None] | None = None
        self.problem: str | None = None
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

    def load(self) -> SavedMap:
        """A file that cannot be read is kept aside, and then this raises."""
        try:
            saved = load_map(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return SavedMap()
        except (LqdmError, OSError) as error:
            aside = self._path.with_suffix(".unread.npz")
            try:
                self._path.replace(aside)
            except OSError:
                raise LqdmError(str(error)) from error
            raise LqdmError(f"{error}. It is now {aside}") from error
        self._waiting = list(saved.sheets)
        return saved

    def save(self, sent: tuple[Array, Array]) -> None:
        """If anything has changed. `sent` is where Nav2 may hold marks, as in SavedMap."""
        if (not self._writing or self._writing.done()) and (saved := self._snapshot(sent)):
            self._writing = self._writer.submit(self._write, saved)

    def close(self, sent: tuple[Array, Array]) -> None:
        self._writer.shutdown()
        if saved := self._snapshot(sent):
            self._write(saved)

    def _write(self, saved: SavedMap) -> None:
        try:
            save_map(self._path, saved)
        except OSError as error:
            self.problem = f"hazards will not survive a restart: cannot write {self._path}: {error}"
        else:
            self.problem = None

    def discard(self) -> None:
        self._waiting = []

    def restore(self) -> None:
        """Put on the map each sheet whose place is now known. Call it after each new pose."""
        drift = self._map.drift
        if drift.odom_from_floor is None:
            return
        if not self._has_pose:
            self._has_pose = True
            # A clock that went back within one boot is a simulation or a bag that started again.
            self._waiting = [
                sheet
                for sheet in self._waiting
                if sheet.place.boot != self.boot or sheet.place.stamp < drift.stamp + 2 * SECOND
            ]
            if self._waiting and self._continues(self._waiting[0].place, drift.odom_from_floor):
                self._same_odometry = self._waiting[0]
        still_waiting = []
        for sheet in self._waiting:
            if (memory_from_sheet := self._locate(sheet)) is not None:
                self._absorb(sheet, memory_from_sheet)
            elif sheet.place.memory_from_global and any(map(len, sheet.layers.values())):
                still_waiting.append(sheet)
        self._waiting = still_waiting

    def _snapshot(self, sent: tuple[Array, Array]) -> SavedMap | None:
        """What to save, or None if the last one will do."""
        drift = self._map.drift
        if drift.odom_from_floor is None or not self._has_pose:
            return None
        marks = [memory.keys[memory.confirmed] for memory in self._map.layers.values()]
        parts = [*marks, *sent]
        content = [part.tobytes() for part in parts]
        content.append(
            f"{self.waiting} {self.static_map} {drift.memory_from_global is None}".encode()
        )
        if self._saved and self._saved[0] == content and not self.problem:
            _, stamp, pose = self._saved
            is_old = abs(drift.stamp - stamp) > SAVE_AFTER_S * SECOND
            if not (
                any(map(len, marks))
                and (is_old or apart(pose, drift.odom_from_floor) > SAVE_AFTER_M)
            ):
                return None
        self._saved = content, drift.stamp, drift.odom_from_floor
        sheets = [self._sheet(drift.odom_from_floor), *self._waiting][:MOST_SHEETS]
        return SavedMap(sheets, *sent)

    def _continues(self, place: Place, pose: Array) -> bool:
        """Whether odometry has run on since. One that started again is near its origin."""
        if (place.boot, place.map_frame) != (self.boot, self._map.settings.map_frame):
            return False
        gap = (self._map.drift.stamp - place.stamp) / SECOND
        driven = math.dist(place.map_from_floor[:2], pose[:2, 3])
        reach = SAVE_AFTER_M + (UNWATCHED_M_S * max(gap, 0) if gap < UNWATCHED_FOR_S else 0)
        from_saved = apart(planar_pose(*place.map_from_floor), pose)
        return driven <= reach and from_saved <= apart(np.eye(4), pose) + 0.05

    def _locate(self, sheet: Sheet) -> Array | None:
        """memory_from_sheet, if it is known."""
        place, drift, settings = sheet.place, self._map.drift, self._map.settings
        continues = sheet is self._same_odometry
        if place.memory_from_global and drift.memory_from_global is not None:
            # With no static map to go by, an identity is no localisation: it is how SLAM starts.
            global_from_odom = invert(drift.memory_from_global) @ drift.memory_from_odom
            located = (
                not is_identity(global_from_odom) or settings.map_frame == settings.global_frame
            )
            same_map = (place.global_frame, place.static_map) == (
                settings.global_frame,
                self.static_map,
            )
            if same_map and (self.static_map or located or continues):
                return drift.memory_from_global @ invert(planar_pose(*place.memory_from_global))
        # At its origin, odometry may as well have started again. Then the localiser decides.
        at_origin = apart(planar_pose(*place.map_from_floor), np.eye(4)) < JUMP_M
        if continues and not (at_origin and place.memory_from_global):
            return drift.memory_from_odom @ invert(planar_pose(*place.memory_from_map))
        return None

    def _absorb(self, sheet: Sheet, memory_from_sheet: Array) -> None:
        hazard_map, place = self._map, sheet.place
        kinds = np.array([hazard_map.class_id(name) for name in place.class_names], np.uint16)
        for layer, saved in sheet.layers.items():
            resolution = hazard_map.settings.resolution
            keys, source = cells.moved(
                saved["key"], place.resolution, memory_from_sheet, resolution
            )
            table = np.zeros(len(keys), CELL)
            for saved_name, name in COLUMNS.items():
                table[name] = saved[saved_name][source]
            table["class_id"], table["evidence"] = kinds[table["class_id"]], CONFIRMED
            table["seen"] = hazard_map.clock - saved["unseen_for"][source]
            table["looked"], table["odometer"] = hazard_map.clock, -np.inf
            hazard_map.absorb(layer, keys, table)

    def _sheet(self, odom_from_floor: Array) -> Sheet:
        hazard_map, drift, settings = self._map, self._map.drift, self._map.settings
        layers = {}
        for layer, memory in hazard_map.layers.items():
            rows = np.flatnonzero(memory.confirmed)
            saved = layers[layer] = np.zeros(len(rows), SAVED_CELL)
            saved["key"] = memory.keys[rows]
            saved["unseen_for"] = hazard_map.clock - memory.cells["seen"][rows]
            for saved_name, name in COLUMNS.items():
                saved[saved_name] = memory.cells[name][rows]
        tie = drift.memory_from_global
        place = Place(
            boot=self.boot,
            stamp=drift.stamp,
            map_frame=settings.map_frame,
            global_frame=settings.global_frame,
            static_map=self.static_map,
            map_from_floor=xy_yaw(odom_from_floor),
            memory_from_map=xy_yaw(drift.memory_from_odom),
            memory_from_global=None if tie is None else xy_yaw(tie),
            resolution=settings.resolution,
            class_names=list(hazard_map.class_names),
        )
        return Sheet(place, layers)
