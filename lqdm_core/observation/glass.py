"""A glass mask, reduced to the line on which the glass stands.

Glass stands up, so along each bearing from the camera only its foot is an obstacle. The floor
seen through it is neither marked nor cleared.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.spatial import KDTree

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.limits import UNLABELLED
from lqdm_core.observation.glass_feet import Feet, find_feet
from lqdm_core.observation.observation import CellSamples, KnownCells, Observation, sample_cells
from lqdm_core.sensors.frame import WELL_INSIDE, SyncedFrame
from lqdm_core.settings import MapSettings

BLIND_GUESS_M = 0.5  # where to put glass that is nearer than any visible floor, for want of better
SAME_PANE_M = 0.15
LONGEST_JOIN_M = 0.4  # feet on neighbouring bearings are one pane if they are this close
EDGE_ERROR_RAD = 0.03  # of a mask's edge, and of the camera's pitch
RUNS_ON_M = 0.4  # so much floor shows beyond the place of a pane that has gone
NEARER_M, OPENED_FOR_S = 0.1, 0.5


class _Known(NamedTuple):
    """KnownCells, and where each lies from the camera."""

    keys: Array
    confirmed: Array
    guessed: Array
    nearest: Array
    clean_for: Array
    raised: Array
    offsets: Array
    ranges: Array
    bearings: Array


def observe_glass(frame: SyncedFrame, stored: KnownCells, settings: MapSettings) -> Observation:
    resolution = settings.resolution
    feet = find_feet(frame, settings)
    known = _locate(stored, frame.view.origin, feet, resolution)
    on_table = _on_tables(frame, feet, resolution)
    too_near = _below_the_picture(feet, resolution) & ~on_table
    explains = _in_the_blind_zone(
        known, feet, too_near | _no_floor_beneath(frame, feet), resolution
    )
    held = explains & known.confirmed
    # A guess is made again where it was. One that moved with the robot would never be confirmed.
    again = explains & ~held & too_near[known.bearings]

    # A pane's upright edge lies along a bearing, which then meets it far too late.
    feet.foot = np.where(np.isfinite(feet.foot), _least(feet.foot, 3), np.inf)
    shadowed = _shadowed(feet.count, known.bearings[held | again], known.ranges[held | again])
    seen_foot = np.where(feet.runs_off | on_table | shadowed, np.inf, feet.foot)
    guess = np.where(too_near & ~shadowed, _guess(feet, seen_foot, too_near, resolution), np.inf)

    guesses = _draw(frame.view.origin, feet, guess, resolution)
    repeated = known.keys[again], feet.classes[known.bearings[again]]
    observation = _mark(
        frame,
        [_draw(frame.view.origin, feet, seen_foot, resolution), guesses, repeated],
        resolution,
    )
    unmarked = ~cells.find(observation.marked.keys, known.keys)[1] & ~held
    clean = _clean(frame, feet, known, settings)
    observation.clean = clean.where(cells.find(known.keys[unmarked], clean.keys)[1])
    observation.held = known.keys[held]
    offsets = cells.centres(observation.marked.keys, resolution) - frame.view.origin
    raised = maximum_filter1d(feet.raised, 7, mode="wrap")[feet.bearing_of(offsets)]
    observation.raised = observation.marked.keys[raised]
    standing = np.where(feet.raised, np.inf, seen_foot)
    observation.misplaced = known.keys[
        unmarked & _misplaced(frame, feet, standing, known, resolution)
    ]
    return observation


def _least(values: Array, width: int) -> Array:
    return minimum_filter1d(values, width, mode="wrap")


def _locate(known: KnownCells, origin: Array, feet: Feet, resolution: float) -> _Known:
    offsets = cells.centres(known.keys, resolution) - origin
    return _Known(*known[:6], offsets, np.hypot(*offsets.T), feet.bearing_of(offsets))


def _on_tables(frame: SyncedFrame, feet: Feet, resolution: float) -> Array:
    things = np.isfinite(feet.foot) & frame.glass_roles.container[feet.classes]
    in_front = np.where(things, np.maximum(feet.foot - resolution, feet.nearest_floor), 0)
    return things & (feet.raised | frame.hidden(feet.directions * in_front[:, None]))


def _below_the_picture(feet: Feet, resolution: float) -> Array:
    """Bearings that come into view only far off graze the picture's side, not its bottom."""
    return feet.runs_off & (feet.nearest_floor <= 2 * feet.nearest_floor.min() + resolution)


def _no_floor_beneath(frame: SyncedFrame, feet: Feet) -> Array:
    """Bearings with glass in a picture without floor, as when a sill fills its lower part."""
    floorless = frame.floor is not None and not frame.floor.is_plausible
    return np.isfinite(feet.foot) & floorless


def _in_the_blind_zone(known: _Known, feet: Feet, runs_off: Array, resolution: float) -> Array:
    """The remembered cells that explain glass with no visible foot."""
    blind_to = feet.nearest_floor[known.bearings]
    beside = maximum_filter1d(runs_off, 5, mode="wrap")[known.bearings]
    return beside & np.isfinite(blind_to) & (known.ranges <= blind_to + 2 * resolution)


def _mark(frame: SyncedFrame, lines: list[tuple[Array, Array]], resolution: float) -> Observation:
    """Each line is cells and their classes. The first was seen, and the others are guesses."""
    view = frame.view
    every_key, classes = (np.concatenate(column) for column in zip(*lines, strict=True))
    keys, first = np.unique(every_key, return_index=True)
    offsets = cells.centres(keys, resolution) - view.origin
    marked = sample_cells(frame, keys, offsets, view.pixels(offsets))[0]
    if frame.floor is not None:  # the floor ends at glass, so only floor that goes on clears it
        marked.inset[:] = WELL_INSIDE
    return Observation(marked, classes[first], guessed=keys[first >= len(lines[0][0])])


def _clean(frame: SyncedFrame, feet: Feet, known: _Known, settings: MapSettings) -> CellSamples:
    pixels = frame.view.pixels(known.offsets)
    looks, _, usable = sample_cells(frame, known.keys, known.offsets, pixels)
    free_to = _least(feet.foot, 3)[known.bearings] - 1.5 * settings.resolution
    in_front = known.ranges < np.minimum(free_to, settings.max_range)
    # A place below the picture cannot be looked at, but a pane there would show at its bottom.
    floor_from = np.where(feet.starts_on_floor, feet.nearest_floor, np.inf)
    blind_to = maximum_filter1d(floor_from, 3, mode="wrap")[known.bearings]
    glass_from = _least(feet.foot, feet.count // 24)[known.bearings]
    below = np.isfinite(blind_to) & (known.ranges < blind_to) & frame.can_clear
    # Glass is hardest to see from near, so the model must have shown that it can, from here.
    would_show = (known.ranges > known.nearest - NEARER_M) | (known.clean_for > OPENED_FOR_S)
    # What was taken for the glass's sill may have been a trolley, with the glass now seen beyond.
    would_show |= known.raised & np.isfinite(glass_from)
    runs_on = frame.shows_floor & (blind_to + RUNS_ON_M < glass_from) & would_show
    gone = _wrong_guesses(feet, known, floor_from, glass_from) & frame.can_clear | below & runs_on
    looks.inset[gone] = WELL_INSIDE
    return looks.where(in_front & (gone | (usable & (pixels.read(frame.mask, UNLABELLED) == 0))))


def _wrong_guesses(feet: Feet, known: _Known, floor_from: Array, glass_from: Array) -> Array:
    blind_to = _least(floor_from, feet.count // 24)[known.bearings]
    return known.guessed & (known.ranges < blind_to) & (blind_to < glass_from)


def _misplaced(
    frame: SyncedFrame, feet: Feet, foot: Array, known: _Known, resolution: float
) -> Array:
    """Cells that a far look put a little off a pane, which a nearer one has since confirmed.

    Those behind the pane could never be seen clean.
    """
    height = frame.view.height

    def error(distance: Array) -> Array:
        return EDGE_ERROR_RAD * (distance**2 + height**2) / height + resolution

    at = np.flatnonzero(np.isfinite(foot))
    points = feet.directions[at] * foot[at, None]
    keys = cells.containing(points + frame.view.origin, resolution)
    confirmed = np.zeros(feet.count, bool)
    confirmed[at] = cells.find(known.keys[known.confirmed], keys)[1]
    now, then = foot[known.bearings], known.nearest
    with np.errstate(invalid="ignore"):
        off = (
            confirmed[known.bearings]
            & (now < 0.8 * then)
            & (np.abs(known.ranges - now) < error(then))
        )
    if off.any():
        off[off] = KDTree(points).query(known.offsets[off])[0] > error(now[off])
    return off


def _shadowed(count: int, on: Array, ranges: Array) -> Array:
    """The bearings that pass close to a remembered cell."""
    half = np.ceil(np.arctan2(SAME_PANE_M, ranges) / (2 * np.pi) * count).astype(int)
    changes = np.zeros(3 * count + 1, int)
    np.add.at(changes, count + on - half, 1)
    np.add.at(changes, count + on + half + 1, -1)
    return np.cumsum(changes)[:-1].reshape(3, count).sum(axis=0) > 0


def _guess(feet: Feet, seen_foot: Array, too_near: Array, resolution: float) -> Array:
    """A range for glass whose foot is below the picture: in line with any foot beside it."""
    count, directions, nearest_floor = feet.count, feet.directions, feet.nearest_floor
    # What hides the floor beneath raised glass may be a passer-by, with the glass far behind.
    guess = np.where(feet.raised, np.inf, np.clip(nearest_floor - resolution, 0, BLIND_GUESS_M))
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


def _draw(origin: Array, feet: Feet, ranges: Array, resolution: float) -> tuple[Array, Array]:
    """The cells (with repeats) under a line through these ranges, and their classes."""
    directions = feet.directions
    at = np.flatnonzero(np.isfinite(ranges))
    following = (at + 1) % len(ranges)
    following = np.where(np.abs(ranges[following] - ranges[at]) < LONGEST_JOIN_M, following, at)
    start, end = directions[at] * ranges[at, None], directions[following] * ranges[following, None]
    shares = np.linspace(0, 1, int(LONGEST_JOIN_M / resolution) + 2)[:, None, None]
    line = start + shares * (end - start)
    # Half a cell thick, so that a foot which jitters still confirms the same cells.
    points = np.stack((line, line + directions[at] * resolution / 2)).reshape(-1, 2)
    return cells.containing(points + origin, resolution), np.tile(feet.classes[at], 2 * len(shares))
