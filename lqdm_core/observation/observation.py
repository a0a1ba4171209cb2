"""What one frame says of each floor cell: hazard, clean, or nothing.

An empty hazard mask proves nothing, since a wall, a person and a black picture all give one. So a
cell is clean only by its floor margin: how far inside the floor mask it lies. A margin of 0 is the
mask's edge, and 1 lies as far inside it as a model's edges stray.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import OBJECT_HEIGHT_M, OBJECT_HEIGHT_PER_M, Pixels
from lqdm_core.sensors.frame import OFF_FLOOR, WELL_INSIDE, SyncedFrame

# Floor margins, where there is no floor mask.
AT_AN_OBJECT = 0.5  # depth shows that the cell may be the foot of a wall
PRESUMED = 1.0  # there is no depth either
# A wall is looked for at this multiple of the least height that depth tells from the floor.
WALL_PROBE_HEIGHT = 1.3
MAX_PROBE_SHARE = 0.8  # of the camera's height, so that the probing ray still meets the floor


class CellSamples(NamedTuple):
    """N sorted cells, with the range and the floor margin of each."""

    keys: Array = cells.NONE
    ranges: Array = np.empty(0)
    floor_margin: Array = np.empty(0)

    def where(self, chosen: Array) -> "CellSamples":
        return CellSamples(*(column[chosen] for column in self))

    def with_more(self, others: "CellSamples") -> "CellSamples":
        """Returns both sets as one, sorted. They must share no cell."""
        both = CellSamples(*map(np.concatenate, zip(self, others, strict=True)))
        return both.where(np.argsort(both.keys))


class KnownCells(NamedTuple):
    """N sorted cells that the map holds near the camera."""

    keys: Array
    nearest: Array  # the least range that each was seen from
    clean_for: Array  # seconds


@dataclass
class Observation:
    """What one mask says. Every other cell is unknown. Each array of keys is sorted."""

    marked: CellSamples = field(default_factory=CellSamples)
    classes: Array = field(default_factory=cells.NONE.copy)  # the mask's id at each marked cell
    clean: CellSamples = field(default_factory=CellSamples)
    measured: Array = field(default_factory=cells.NONE.copy)  # the marked whose place was seen
    held: Array = field(default_factory=cells.NONE.copy)  # out of view, and known to be still there
    doubtful: Array = field(default_factory=cells.NONE.copy)  # not to be called clean floor


def sample_cells(
    frame: SyncedFrame, keys: Array, offsets: Array, pixels: Pixels
) -> tuple[CellSamples, Array, Array]:
    """Returns these N cells' samples, which of them depth shows hidden, and which may be clean.

    Whether a cell that may be clean is clean is then up to the hazard mask.
    """
    ranges = np.hypot(*offsets.T)
    rise = np.zeros(len(keys)) if frame.depth is None else frame.view.rise(offsets, frame.depth)
    is_hidden = rise > 1
    may_be_clean = pixels.in_view & ~is_hidden & frame.can_clear
    if frame.floor is not None:
        margins = pixels.read(frame.floor.margins, OFF_FLOOR)
    elif frame.depth is not None:
        margins = np.where(_is_foot_of_wall(frame, offsets, ranges), AT_AN_OBJECT, WELL_INSIDE)
        has_depth_reading = np.isfinite(rise)
        may_be_clean &= has_depth_reading
    else:
        margins = np.full(len(keys), PRESUMED)
    return CellSamples(keys, ranges, margins), is_hidden, may_be_clean


def _is_foot_of_wall(frame: SyncedFrame, offsets: Array, ranges: Array) -> Array:
    """Returns the cells that have an object just above them. A wall's foot passes for floor."""
    min_height = OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * ranges
    height_share = WALL_PROBE_HEIGHT * min_height / frame.view.height
    # The ray that passes so high over a cell meets the floor here.
    beyond = offsets / (1 - np.minimum(height_share, MAX_PROBE_SHARE))[:, None]
    return frame.hidden(beyond)
