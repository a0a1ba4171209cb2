"""What one frame says of each floor cell: hazard, clean, or nothing.

An empty hazard mask proves nothing, since a wall, a person and a black picture all give one. So a
cell is clean only by its inset: how far inside the floor mask it lies. An inset of 0 is the mask's
edge, and 1 lies as far inside it as a model's edges stray.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import OBJECT_HEIGHT_M, OBJECT_HEIGHT_PER_M, Pixels
from lqdm_core.sensors.frame import OFF_FLOOR, WELL_INSIDE, SyncedFrame

AT_AN_OBJECT, PRESUMED = 0.5, 1.0  # insets, where there is no floor mask
RANGE_SLACK_M, ALWAYS_IN_RANGE_M = 0.3, 1.5


class CellSamples(NamedTuple):
    """Sorted cells, with the distance and the inset of each."""

    keys: Array = cells.NONE
    ranges: Array = np.empty(0)
    inset: Array = np.empty(0)

    def where(self, chosen: Array) -> "CellSamples":
        return CellSamples(*(column[chosen] for column in self))


class KnownCells(NamedTuple):
    """The sorted cells that the map already holds near the camera."""

    keys: Array
    confirmed: Array
    guessed: Array
    nearest: Array  # the least range that each was seen from
    clean_for: Array  # seconds
    raised: Array
    quality: Array  # N x 2: of the picture there, when each was seen
    pitch_error: Array  # rad by which the camera's mounting has since been corrected


@dataclass
class Observation:
    """What one mask says. Every other cell is unknown."""

    marked: CellSamples = field(default_factory=CellSamples)
    classes: Array = field(default_factory=cells.NONE.copy)  # the mask's id at each marked cell
    clean: CellSamples = field(default_factory=CellSamples)
    guessed: Array = field(default_factory=cells.NONE.copy)  # marked, though the place was not seen
    held: Array = field(default_factory=cells.NONE.copy)  # out of view, and known to be still there
    misplaced: Array = field(default_factory=cells.NONE.copy)  # now seen, from nearer, a little off
    raised: Array = field(default_factory=cells.NONE.copy)  # at something opaque under the glass
    kept_because: str | None = None  # why a hazard that this frame does not show is not clearing
    # The marked and held cells, sorted, and the picture's quality at each.
    quality: tuple[Array, Array] | None = None


def would_show(clean: CellSamples, farthest: Array, best_inset: Array) -> Array:
    """Which looks would have shown a hazard that was seen from that far, on that inset.

    A hazard seen at the floor's edge, as against a wall, can never have a better inset.
    """
    in_range = clean.ranges <= np.maximum(farthest + RANGE_SLACK_M, ALWAYS_IN_RANGE_M)
    needed = np.interp(best_inset, (-1.5, -1, -0.5, 0, 1, WELL_INSIDE), (0, -1, -1, 0, 0, 1))
    return np.asarray(in_range & (clean.inset >= needed))


def sample_cells(
    frame: SyncedFrame, keys: Array, offsets: Array, pixels: Pixels
) -> tuple[CellSamples, Array, Array]:
    """How these cells show, which are hidden, and which could count as clean."""
    ranges = np.hypot(*offsets.T)
    rise = np.zeros(len(keys)) if frame.depth is None else frame.view.rise(offsets, frame.depth)
    hidden = rise > 1
    usable = pixels.in_view & ~hidden & frame.can_clear
    if frame.floor is not None:
        inset = pixels.read(frame.floor.inset, OFF_FLOOR)
    elif frame.depth is not None:
        # The lowest part of a wall passes for floor. It shows as a wall a little higher up.
        share = 1.3 * (OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * ranges) / frame.view.height
        beyond = offsets / (1 - np.minimum(share, 0.8))[:, None]
        inset = np.where(frame.hidden(beyond), AT_AN_OBJECT, WELL_INSIDE)
        usable &= np.isfinite(rise)
    else:
        inset = np.full(len(keys), PRESUMED)
    return CellSamples(keys, ranges, inset), hidden, usable
