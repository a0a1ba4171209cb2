"""A glass mask, reduced to where the glass meets the floor.

Glass stands up, so along each bearing from the camera only its nearest floor point is an
obstacle. The floor seen through it is neither marked nor cleared.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from lqdm_core.arrays import Array
from lqdm_core.limits import UNLABELLED
from lqdm_core.mapping import cells
from lqdm_core.mapping.floor import FloorView, polar
from lqdm_core.mapping.memory import Memory, Observation
from lqdm_core.mapping.settings import MapSettings

BLIND_GUESS_M = 0.5  # where to put glass that is nearer than any visible floor, for want of better
SAME_PANE_M = 0.15
LONGEST_JOIN_M = 0.4  # feet on neighbouring bearings are one pane if they are this close


def observe_glass(
    view: FloorView,
    mask: Array,
    depth: Array | None,
    is_container: Array,
    memory: Memory,
    settings: MapSettings,
) -> Observation:
    """`is_container` says, per class id, whether it is a thing that may stand on a table."""
    resolution = settings.resolution
    count = int(2 * np.pi * settings.max_range / (0.7 * resolution))
    bearings = np.arange(count) * (2 * np.pi / count)
    foot, nearest_floor, classes = _scan(view, mask, bearings, settings)
    directions = polar(bearings, np.ones(1)).astype(float)

    has_glass = np.isfinite(foot)
    in_front = (
        directions * np.where(has_glass, np.maximum(foot - resolution, nearest_floor), 0)[:, None]
    )
    on_table = has_glass & is_container[classes] & view.hidden(in_front, depth)
    runs_off = has_glass & (foot <= nearest_floor)
    # Bearings that come into view only far off graze the image's side, not its bottom.
    too_near = runs_off & (nearest_floor <= 2 * nearest_floor.min() + resolution) & ~on_table
    # A pane's upright edge lies along a bearing, which then meets it far too late.
    foot = np.where(has_glass, minimum_filter1d(foot, 3, mode="wrap"), np.inf)

    rows = memory.near(view.origin, settings.max_range, resolution)
    known, confirmed = memory.keys[rows], memory.confirmed[rows]
    offsets = cells.centres(known, resolution) - view.origin
    ranges = np.hypot(*offsets.T)
    on = np.round(np.arctan2(offsets[:, 1], offsets[:, 0]) / bearings[1]).astype(int) % count
    near_blind = maximum_filter1d(too_near, 5, mode="wrap")[on]
    held = (
        confirmed
        & near_blind
        & (ranges <= nearest_floor[on] + 2 * resolution)
        & np.isfinite(nearest_floor[on])
    )

    free = ranges < np.minimum(
        minimum_filter1d(foot, 3, mode="wrap")[on] - 1.5 * resolution, settings.max_range
    )
    floor_is_clear = (view.read(offsets, mask)[0] == 0) & ~view.hidden(offsets, depth)
    # A guess cannot be looked at, but a pane there would show at the bottom of the image.
    blind_to, glass_from = (
        minimum_filter1d(reach, count // 24, mode="wrap")[on] for reach in (nearest_floor, foot)
    )
    wrong_guess = memory.cells["guessed"][rows] & (ranges < blind_to) & (blind_to < glass_from)
    clean = known[free & (floor_is_clear | wrong_guess) & ~held]

    seen_foot = np.where(runs_off | on_table, np.inf, foot)
    unexplained = too_near & ~_shadowed(count, on[held], ranges[held])
    guess = np.where(
        unexplained, _guess(directions, seen_foot, nearest_floor, too_near, resolution), np.inf
    )
    real, real_classes = _draw(view, directions, seen_foot, classes, resolution)
    guessed, guessed_classes = _draw(view, directions, guess, classes, resolution)
    marked, first = np.unique(np.concatenate((real, guessed)), return_index=True)
    return Observation(
        marked,
        np.concatenate((real_classes, guessed_classes))[first],
        np.setdiff1d(clean, marked, assume_unique=True),
        guessed=np.setdiff1d(guessed, real),
        held=known[held],
    )


def _scan(
    view: FloorView, mask: Array, bearings: Array, settings: MapSettings
) -> tuple[Array, Array, Array]:
    """Per bearing: the range of the first glass and of the first visible floor, and the class."""
    ranges = np.arange(0, settings.max_range, settings.resolution / 2)
    in_view = view.bearings_in_view(bearings, settings.max_range)
    seen = view.read(polar(bearings[in_view], ranges), mask)[0].reshape(-1, len(ranges))
    visible = seen != UNLABELLED
    glass = visible & (seen != 0)
    foot, nearest_floor = np.full((2, len(bearings)), np.inf)
    foot[in_view] = np.where(glass.any(axis=1), ranges[glass.argmax(axis=1)], np.inf)
    nearest_floor[in_view] = np.where(visible.any(axis=1), ranges[visible.argmax(axis=1)], np.inf)
    classes = np.zeros(len(bearings), np.uint8)
    classes[in_view] = seen[np.arange(len(seen)), glass.argmax(axis=1)]
    return foot, nearest_floor, classes


def _shadowed(count: int, on: Array, ranges: Array) -> Array:
    """The bearings that pass close to a remembered cell."""
    half = np.ceil(np.arctan2(SAME_PANE_M, ranges) / (2 * np.pi) * count).astype(int)
    changes = np.zeros(3 * count + 1, int)
    np.add.at(changes, count + on - half, 1)
    np.add.at(changes, count + on + half + 1, -1)
    return np.cumsum(changes)[:-1].reshape(3, count).sum(axis=0) > 0


def _guess(
    directions: Array, seen_foot: Array, nearest_floor: Array, too_near: Array, resolution: float
) -> Array:
    """A range for glass whose foot is below the image: in line with any foot beside it."""
    count = len(directions)
    guess = np.clip(nearest_floor - resolution, 0, BLIND_GUESS_M)
    for start in np.flatnonzero(too_near & ~np.roll(too_near, 1)):
        run = (start + np.arange(np.roll(too_near, -start).argmin())) % count
        steps = np.arange(1, count // 24)
        for beside in ((run[0] - steps) % count, (run[-1] + steps) % count):
            beside = beside[seen_foot[beside] < 2 * nearest_floor[run].max() + 0.5]
            points = directions[beside] * seen_foot[beside, None]
            if len(points) < 6:
                continue
            normal = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][1]
            with np.errstate(divide="ignore", invalid="ignore"):
                reach = (points @ normal).mean() / (directions[run] @ normal)
            fits = (reach > 0) & (reach <= nearest_floor[run] + 2 * resolution)
            if np.ptp(points @ normal) < 2 * resolution:
                guess[run[fits]] = reach[fits]
    return guess


def _draw(
    view: FloorView, directions: Array, ranges: Array, classes: Array, resolution: float
) -> tuple[Array, Array]:
    """The cells (with repeats) under a line through the feet, and their classes."""
    at = np.flatnonzero(np.isfinite(ranges))
    following = (at + 1) % len(ranges)
    following = np.where(np.abs(ranges[following] - ranges[at]) < LONGEST_JOIN_M, following, at)
    start, end = directions[at] * ranges[at, None], directions[following] * ranges[following, None]
    shares = np.linspace(0, 1, int(LONGEST_JOIN_M / resolution) + 2)[:, None, None]
    line = start + shares * (end - start)
    # Half a cell thick, so that a foot which jitters still confirms the same cells.
    points = np.stack((line, line + directions[at] * resolution / 2)).reshape(-1, 2)
    return cells.containing(points + view.origin, resolution), np.tile(classes[at], 2 * len(shares))
