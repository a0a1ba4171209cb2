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
AT_AN_OBJECT = 0.5
PRESUMED = 1.0


class CellSamples(NamedTuple):
    """N sorted cells, with the range and the floor margin of each."""

    keys: Array = cells.NONE
    ranges: Array = np.empty(0)
    floor_margin: Array = np.empty(0)

    def where(self, chosen: Array) -> "CellSamples":
        return CellSamples(*(column[chosen] for column in self))

    def with_more(self, others: "CellSamples") -> "CellSamples":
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
    """Returns how these cells show, which are hidden, and which could count as clean."""
    ranges = np.hypot(*offsets.T)
    rise = np.zeros(len(keys)) if frame.depth is None else frame.view.rise(offsets, frame.depth)
    hidden = rise > 1
    usable = pixels.in_view & ~hidden & frame.can_clear
    if frame.floor is not None:
        margins = pixels.read(frame.floor.margins, OFF_FLOOR)
    elif frame.depth is not None:
        # The lowest part of a wall passes for floor. It shows as a wall a little higher up.
        share = 1.3 * (OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * ranges) / frame.view.height
        beyond = offsets / (1 - np.minimum(share, 0.8))[:, None]
        margins = np.where(frame.hidden(beyond), AT_AN_OBJECT, WELL_INSIDE)
        usable &= np.isfinite(rise)
    else:
        margins = np.full(len(keys), PRESUMED)
    return CellSamples(keys, ranges, margins), hidden, usable
