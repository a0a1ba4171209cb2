"""One place, such as a storey, and the hazards that were seen in it."""

import uuid
import zlib
from dataclasses import dataclass, field

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.floor_plan import FloorPlan
from lqdm_core.geometry.poses import invert, planar_pose
from lqdm_core.mapping.hazards.hazard import Hazard, State

Pose = tuple[float, float, float]  # x, y and yaw
NO_MAP = "no map"
# Enough of each hazard to choose among thousands without touching them.
INDEX = np.dtype(
    [
        ("id", "i8"),
        ("low", "f8", 2),
        ("high", "f8", 2),
        ("seen", "f8"),
        ("cells", "i4"),
        ("is_glass", "?"),
        ("is_active", "?"),
        ("is_expired", "?"),
        ("can_expire", "?"),
        ("lapses", "?"),
    ],
    align=True,
)


def new_key() -> str:
    return uuid.uuid4().hex[:8]


def site_name(checksum: str | None) -> str:
    """Returns the name of a site whose first static map has that checksum."""
    return f"map-{zlib.crc32(checksum.encode()):08x}" if checksum else NO_MAP


@dataclass
class SiteInfo:
    frame: str  # the global frame, or the odometry frame if the robot was never localised here
    anchor_from_global: Pose | None = None
    name: str = NO_MAP
    is_named: bool = False  # by the `site` parameter
    checksum: str | None = None  # of its newest static map
    is_growing: bool = False  # SLAM has added to that map
    clock: float = 0.0  # seconds of watching here: it stands still while no masks arrive
    key: str = field(default_factory=new_key)


class Site:
    """Call `put` after each change to a hazard. Only `HazardMap` calls `remove`."""

    def __init__(self, info: SiteInfo, plan: FloorPlan | None = None) -> None:
        self.info = info
        self.plan = plan
        self.hazards: dict[int, Hazard] = {}
        self.erased: dict[int, Hazard] = {}  # as they were before a provisional pose cleared them
        self.unsaved: set[int] = set()
        self.version = 0  # it rises with each change
        self._rows: dict[int, bytes] = {}
        self._index: Array | None = None

    @property
    def is_known(self) -> bool:
        """Whether a static map or a name says which site this is."""
        return bool(self.info.checksum or self.info.is_named)

    @property
    def frame_from_anchor(self) -> Array:
        return invert(planar_pose(*self.info.anchor_from_global or (0, 0, 0)))

    @property
    def index(self) -> Array:
        if self._index is None:
            self._index = np.frombuffer(b"".join(self._rows.values()), INDEX)
        return self._index

    @property
    def active(self) -> list[Hazard]:
        return self.chosen(self.index["is_active"])

    @property
    def cell_count(self) -> int:
        """The cells of its active hazards."""
        return int(self.index["cells"][self.index["is_active"]].sum())

    def in_layer(self, layer: str) -> Array:
        """Returns which rows of the index are of that layer."""
        return np.asarray(self.index["is_glass"] == (layer == "glass"))

    def distances(self, xy: Array) -> Array:
        """Returns the distance from a point in the anchor frame to each box of the index."""
        low = self.index["low"]
        high = self.index["high"]
        dx = np.maximum(low[:, 0] - xy[0], xy[0] - high[:, 0]).clip(min=0)
        dy = np.maximum(low[:, 1] - xy[1], xy[1] - high[:, 1]).clip(min=0)
        return np.sqrt(dx * dx + dy * dy)

    def chosen(self, rows: Array) -> list[Hazard]:
        """Returns the hazards of these rows of the index, by id."""
        return [self.hazards[number] for number in sorted(self.index["id"][rows].tolist())]

    def near(self, xy: Array, reach: float, layer: str | None = None) -> list[Hazard]:
        """Returns the hazards, in any state, whose boxes are within reach."""
        is_near = self.distances(xy) <= reach
        return self.chosen(is_near & self.in_layer(layer) if layer else is_near)

    def put(self, hazard: Hazard, save: bool = True) -> None:
        points = hazard.shape.points
        is_glass = hazard.layer == "glass"
        row = (
            hazard.id,
            points.min(axis=0),
            points.max(axis=0),
            hazard.seen,
            len(points),
            is_glass,
            hazard.is_active,
            hazard.state is State.EXPIRED,
            hazard.is_active and (hazard.was_expired or not is_glass),
            hazard.lapses,
        )
        self.hazards[hazard.id] = hazard
        self._rows[hazard.id] = np.array(row, INDEX).tobytes()
        self._changed(hazard, save)

    def remove(self, hazard: Hazard) -> None:
        del self.hazards[hazard.id]
        del self._rows[hazard.id]
        self._changed(hazard, save=True)

    def _changed(self, hazard: Hazard, save: bool) -> None:
        self._index = None
        self.version += 1
        if save:
            self.unsaved.add(hazard.id)
