"""A nearer look corrects a farther one, within the farther one's error.

A camera measures a bearing well and a range badly. So a cell that was seen from afar may truly lie
nearer or farther along that same line of sight.
"""

from typing import NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.hazards.hazard import Cells
from lqdm_core.mapping.hazards.look import Look

PITCH_ERROR_RAD = 0.06  # 3 degrees of a bent bracket, and a few pixels of a mask's edge
MAX_ERROR_M = 2.5  # which a low camera reaches at the end of its range
NEARER_M = 0.1  # two cells: less is the localiser's noise
MIN_LINE_M = 0.5  # less of a pane does not show which way it runs
ON_THE_LINE_M = 0.1  # a pane's marks are two cells thick
PARALLEL = 0.85  # the cosine between two lines that may be one pane


class Line(NamedTuple):
    middle: Array
    normal: Array
    length: float


def correct_spill(old: Cells, new: Cells, look: Look, spare: int) -> Cells:
    """Returns the old cells that stay, or `old` itself if all do.

    A model may show only part of a spill, so at most `spare` cells go. They must show clean.
    """
    if spare <= 0:
        return old
    is_clean = (old.clean_for > 0) & (old.looked == look.now)
    rows = np.flatnonzero(_is_nearer(old, look) & is_clean)
    rows = rows[_superseded(old.where(rows), cells.grow(new.keys, 2), look)]
    rows = rows[np.argsort(-old.ranges[rows], kind="stable")[:spare]]
    return old.where(np.delete(np.arange(len(old.keys)), rows)) if len(rows) else old


def correct_pane(old: Cells, new: Cells, look: Look, is_same_pane: bool) -> Cells:
    """Returns the old cells as they now lie, or `old` itself if none has moved."""
    there = cells.union(look.observation.marked.keys, look.observation.held)
    rows = np.flatnonzero(_is_nearer(old, look) & ~cells.among(old.keys, there))
    stays = np.ones(len(old.keys), bool)
    stays[rows] = ~_superseded(old.where(rows), new.keys, look)
    moved = []
    if is_same_pane and len(rows):
        in_view = look.frame.view.project(_offsets(old.where(rows), look))[1]
        rows = rows[stays[rows] & ~in_view]
        for part in cells.connected_parts(old.keys[rows], gap=2):
            stretch = _onto_line(old.where(rows[part]), new, look)
            if stretch is not None:
                stays[rows[part]] = False
                moved.append(stretch)
    return old if stays.all() else Cells.union([old.where(stays), *moved])


def _offsets(old: Cells, look: Look) -> Array:
    return cells.centres(old.keys, look.settings.resolution) - look.frame.view.origin


def _is_nearer(old: Cells, look: Look) -> Array:
    """Returns which cells the camera is nearer to than when it saw them."""
    return np.hypot(*_offsets(old, look).T) < old.ranges - NEARER_M


def _range_limits(ranges: Array, height: float) -> tuple[Array, Array]:
    """Returns the least and the greatest true range of what a camera placed at these."""
    dip = np.arctan2(height, ranges)
    least = height / np.tan(np.minimum(dip + PITCH_ERROR_RAD, np.pi / 2))
    greatest = height / np.tan(np.maximum(dip - PITCH_ERROR_RAD, 1e-3))
    return np.maximum(least, ranges - MAX_ERROR_M), np.minimum(greatest, ranges + MAX_ERROR_M)


def _superseded(old: Cells, new: Array, look: Look) -> Array:
    """Returns which old cells have a new one on their line of sight, within their error."""
    if not len(old.keys):
        return np.zeros(0, bool)
    resolution = look.settings.resolution
    least, greatest = _range_limits(old.ranges, look.frame.view.height)
    steps = int(2 * (greatest - least).max() / resolution) + 2
    stretch = np.linspace(least, greatest, steps) / old.ranges - 1
    along = cells.centres(old.keys, resolution) + stretch[..., None] * old.sight
    is_hit = cells.among(cells.containing(along.reshape(-1, 2), resolution), new)
    return np.asarray(is_hit.reshape(steps, -1).any(axis=0))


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
    if length < MIN_LINE_M:
        return None
    variances, axes = np.linalg.eigh(np.cov(points.T))
    is_straight = variances[0] < ON_THE_LINE_M**2
    return Line(points.mean(axis=0), axes[:, 0], length) if is_straight else None
