"""A nearer look corrects a farther one, within the farther one's error.

A camera measures a bearing well and a range badly. So a cell that was seen from afar may truly lie
nearer or farther along that same line of sight.
"""

from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.hazard import Cells
from lqdm_core.mapping.look import Look

PITCH_ERROR_RAD = 0.06  # 3 degrees of a bent bracket, and a few pixels of a mask's edge
LARGEST_ERROR_M = 1.5
NEARER = 0.9  # a look is nearer if it has this share of the other's range
SHORTEST_LINE_M = 0.5  # less of a pane does not show which way it runs
ON_THE_LINE_M = 0.1
PARALLEL = 0.85  # the cosine between two lines that may be one pane


class Line(NamedTuple):
    middle: Array
    normal: Array
    length: float


def correct_spill(old: Cells, new: Cells, look: Look, gained: int) -> Cells:
    """Returns the old cells that stay, or `old` itself if all do.

    The spill moves and never shrinks, since a model may show only part of it. So at most as many
    cells go as the detection has `gained`, and only those that this look shows clean.
    """
    rows = np.flatnonzero((old.clean_for > 0) & (old.looked == look.now))
    if gained < look.settings.min_cells or not len(rows):
        return old
    rows = rows[~cells.among(old.keys[rows], cells.grow(new.keys, 1.5))]  # that is only noise
    if not len(rows):
        return old
    rows = rows[_superseded(old.where(rows), new, look)]
    rows = rows[np.argsort(-old.clean_for[rows], kind="stable")[:gained]]
    return old.where(np.delete(np.arange(len(old.keys)), rows)) if len(rows) else old


def correct_pane(old: Cells, new: Cells, look: Look, is_same_pane: bool) -> Cells:
    """Returns the old cells as they now lie, or `old` itself if none has moved."""
    is_farther = NEARER * old.ranges > new.ranges.min()
    is_there = cells.among(
        old.keys, cells.union(look.observation.marked.keys, look.observation.held)
    )
    rows = np.flatnonzero(is_farther & ~is_there)
    if not len(rows):
        return old
    stays = np.ones(len(old.keys), bool)
    stays[rows] = ~_superseded(old.where(rows), new, look)
    moved = []
    if is_same_pane:
        rows = rows[stays[rows]]
        offsets = cells.centres(old.keys[rows], look.settings.resolution) - look.frame.view.origin
        rows = rows[~look.frame.view.project(offsets)[1]]
        for part in cells.connected_parts(old.keys[rows], gap=2):
            if (stretch := _onto_line(old.where(rows[part]), new, look)) is not None:
                stays[rows[part]] = False
                moved.append(stretch)
    return old if stays.all() else Cells.union([old.where(stays), *moved])


def _range_limits(ranges: Array, height: float) -> tuple[Array, Array]:
    """Returns the least and the greatest true range of what a camera placed at these."""
    dip = np.arctan2(height, ranges)
    least = height / np.tan(np.minimum(dip + PITCH_ERROR_RAD, np.pi / 2))
    greatest = height / np.tan(np.maximum(dip - PITCH_ERROR_RAD, 1e-3))
    return np.maximum(least, ranges - LARGEST_ERROR_M), np.minimum(
        greatest, ranges + LARGEST_ERROR_M
    )


def _superseded(old: Cells, new: Cells, look: Look) -> Array:
    """Returns which old cells have a new one, seen from nearer, on their line of sight."""
    resolution = look.settings.resolution
    ranges = np.maximum(old.ranges, resolution)
    least, greatest = _range_limits(ranges, look.frame.view.height)
    steps = int(2 * (greatest - least).max() / resolution) + 2
    stretch = np.linspace(least, greatest, steps) / ranges - 1
    along = cells.centres(old.keys, resolution) + stretch[..., None] * old.sight
    index, is_hit = cells.find(new.keys, cells.containing(along.reshape(-1, 2), resolution))
    is_nearer = new.ranges[index].reshape(steps, -1) < NEARER * ranges
    return np.asarray((is_hit.reshape(steps, -1) & is_nearer).any(axis=0))


def _onto_line(old: Cells, new: Cells, look: Look) -> Cells | None:
    """Returns a stretch of pane that is out of view, moved onto the line of the part in view.

    It is None unless the two are parallel, and the stretch is off the line but within its error.
    """
    resolution = look.settings.resolution
    points = cells.centres(old.keys, resolution)
    line = _fit_line(cells.centres(new.keys, resolution))
    own_line = _fit_line(points)
    if not line or (own_line and abs(line.normal @ own_line.normal) < PARALLEL):
        return None
    off_line = (line.middle - points) @ line.normal
    # The line is the less sure, the farther it is drawn.
    tolerance = ON_THE_LINE_M * np.maximum(np.hypot(*(points - line.middle).T) / line.length, 1)
    is_off = np.abs(off_line) > tolerance
    with np.errstate(divide="ignore", invalid="ignore"):
        stretch = np.where(is_off, off_line / (old.sight @ line.normal), 0)
    least, greatest = _range_limits(old.ranges, look.frame.view.height)
    true_ranges = old.ranges * (1 + stretch)
    is_within_error = (least <= true_ranges) & (true_ranges <= greatest)
    if not (is_off.any() and is_within_error.all()):
        return None
    return old._replace(keys=cells.containing(points + stretch[:, None] * old.sight, resolution))


def _fit_line(points: Array) -> Line | None:
    """Returns the line through N x 2 points, if they make one."""
    length = float(np.hypot(*np.ptp(points, axis=0)))
    if length < SHORTEST_LINE_M:
        return None
    variances, axes = np.linalg.eigh(np.cov(points.T))
    is_straight = variances[0] < ON_THE_LINE_M**2
    return Line(points.mean(axis=0), axes[:, 0], length) if is_straight else None
