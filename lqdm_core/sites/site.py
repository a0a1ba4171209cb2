"""One place, such as a storey, and the hazards that were seen in it."""

import uuid
import zlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.poses import invert, planar_pose
from lqdm_core.sites.floor_plan import FloorPlan
from lqdm_core.sites.hazards import HazardRecord

Pose = tuple[float, float, float]  # x, y and yaw
NO_MAP = "no map"
# Enough of a record to choose among thousands without touching each.
SUMMARY = np.dtype(
    [
        ("id", "i8"),
        ("low", "f8", 2),
        ("high", "f8", 2),
        ("seen", "f8"),
        ("cells", "i4"),
        ("is_glass", "?"),
        ("dismissed", "?"),
    ],
    align=True,
)


def new_key() -> str:
    return uuid.uuid4().hex[:8]


def site_name(checksum: str | None) -> str:
    """After the first static map that it had."""
    return f"map-{zlib.crc32(checksum.encode()):08x}" if checksum else NO_MAP


@dataclass
class SiteInfo:
    frame: str  # the global frame, or the odometry frame if the robot was never localised here
    memory_from_global: Pose | None = None
    name: str = NO_MAP
    checksum: str | None = None  # of its newest static map
    is_growing: bool = False  # SLAM has added to that map
    clock: float = 0.0  # seconds of watching, here
    key: str = field(default_factory=new_key)


class Site:
    def __init__(self, info: SiteInfo, plan: FloorPlan | None = None) -> None:
        self.info, self.plan = info, plan
        self.records: dict[int, HazardRecord] = {}
        self.open_reports: Counter[int] = Counter()  # how many records each has
        self.unsaved: set[int] = set()
        self._summaries: dict[int, bytes] = {}
        self._index: Array | None = None

    @property
    def frame_from_memory(self) -> Array:
        return invert(planar_pose(*self.info.memory_from_global or (0, 0, 0)))

    @property
    def index(self) -> Array:
        if self._index is None:
            self._index = np.frombuffer(b"".join(self._summaries.values()), SUMMARY)
        return self._index

    @property
    def cell_count(self) -> int:
        return int(self.index["cells"] @ ~self.index["dismissed"])

    @property
    def live_ids(self) -> set[int]:
        return set(self.index["id"][~self.index["dismissed"]].tolist())

    def distances(self, xy: Array) -> Array:
        """From a point in the memory frame to each bounding box of the index."""
        low, high = self.index["low"].T, self.index["high"].T
        x, y = (np.maximum(np.maximum(low[i] - xy[i], xy[i] - high[i]), 0) for i in (0, 1))
        return np.sqrt(x * x + y * y)

    def chosen(self, rows: Array) -> list[HazardRecord]:
        """The records of these rows of the index."""
        return [self.records[number] for number in self.index["id"][rows].tolist()]

    def nearest(self, xy: Array, most: int | None, dismissed: bool = False) -> list[HazardRecord]:
        """The `most` nearest of each layer: spills and then glass, by id."""
        index, distances, found = self.index, self.distances(xy), []
        for in_layer in (~index["is_glass"], index["is_glass"]):
            rows = np.flatnonzero(in_layer & (index["dismissed"] == dismissed))
            if most is not None and len(rows) > most:
                rows = rows[np.argpartition(distances[rows], most)[:most]]
            found += self.chosen(rows[np.argsort(index["id"][rows])])
        return found

    def put(self, record: HazardRecord, save: bool = True) -> None:
        if old := self.records.get(record.id):
            self.open_reports.subtract(old.reports)
        self.open_reports.update(record.reports)
        points, is_glass = record.points, record.layer == "glass"
        box = points.min(axis=0), points.max(axis=0)
        summary = record.id, *box, record.seen, len(points), is_glass, record.dismissed
        self.records[record.id] = record
        self._summaries[record.id] = np.array(summary, SUMMARY).tobytes()
        self._changed(record.id, save)

    def remove(self, number: int) -> list[int]:
        """Returns the reports of which this was the last record."""
        record = self.records.pop(number)
        del self._summaries[number]
        self._changed(number, save=True)
        self.open_reports.subtract(record.reports)
        ended = [report for report in record.reports if not self.open_reports[report]]
        for report in ended:
            del self.open_reports[report]
        return ended

    def _changed(self, number: int, save: bool) -> None:
        self._index = None
        if save:
            self.unsaved.add(number)
