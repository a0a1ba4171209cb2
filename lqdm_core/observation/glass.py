"""A glass mask, reduced to the line on which the glass stands.

Glass stands up, so along each bearing from the camera only its foot is an obstacle. The floor
seen through it is neither marked nor cleared.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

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
RUNS_ON_M = 0.4  # so much floor shows beyond the place of a pane that has gone
NEARER_M = 0.1
OPENED_FOR_S = 0.5
SECTORS = 24  # glass counts as beside a bearing within one of so many parts of a turn


class PolarCells(NamedTuple):
    """N cells, and where each lies from the camera."""

    keys: Array
    offsets: Array
    ranges: Array
    bearings: Array  # indices into the feet

    @classmethod
    def of(cls, keys: Array, frame: SyncedFrame, feet: Feet, resolution: float) -> "PolarCells":
        offsets = cells.centres(keys, resolution) - frame.view.origin
        return cls(keys, offsets, np.hypot(*offsets.T), feet.bearing_of(offsets))


def observe_glass(
    frame: SyncedFrame, known: KnownCells, earlier: Array, settings: MapSettings
) -> Observation:
    """`earlier` are the cells that this camera's last masks marked."""
    resolution = settings.resolution
    origin = frame.view.origin
    feet = find_feet(frame, settings)
    on_table = _on_tables(frame, feet, resolution)
    too_near = _below_the_picture(feet, resolution) & ~on_table

    # Glass with no visible foot is the pane that the map has in the blind zone, if it has one.
    # Or else a guess is made again where it was: one that moved would never be confirmed.
    mapped = PolarCells.of(known.keys, frame, feet, resolution)
    recent = PolarCells.of(earlier, frame, feet, resolution)
    held = _in_the_blind_zone(mapped, feet, too_near | _no_floor_beneath(frame, feet), resolution)
    again = _in_the_blind_zone(recent, feet, too_near, resolution) & too_near[recent.bearings]
    again &= ~cells.among(earlier, known.keys)
    shadowed = _shadowed(feet, mapped, held) | _shadowed(feet, recent, again)

    # A pane's upright edge lies along a bearing, which then meets it far too late.
    feet.foot = np.where(np.isfinite(feet.foot), _least(feet.foot, 3), np.inf)
    seen_foot = np.where(feet.runs_off | on_table | shadowed, np.inf, feet.foot)
    guess = np.where(too_near & ~shadowed, _guess(feet, seen_foot, too_near, resolution), np.inf)
    lines = [
        _draw(origin, feet, seen_foot, resolution),
        _draw(origin, feet, guess, resolution),
        (earlier[again], feet.classes[recent.bearings[again]]),
    ]
    every_key, classes = (np.concatenate(column) for column in zip(*lines, strict=True))
    keys, first = np.unique(every_key, return_index=True)
    marks = PolarCells.of(keys, frame, feet, resolution)
    marked = sample_cells(frame, keys, marks.offsets, frame.view.pixels(marks.offsets))[0]
    if frame.floor is not None:  # the floor ends at glass, so only floor that goes on clears it
        marked.floor_margin[:] = WELL_INSIDE
    # What stands beneath raised glass may be a trolley, with the glass far behind.
    is_measured = (first < len(lines[0][0])) & ~feet.raised[marks.bearings]
    clean = _clean(frame, feet, known, mapped, settings)
    is_there = cells.among(clean.keys, cells.union(keys, known.keys[held]))
    return Observation(
        marked, classes[first], clean.where(~is_there), keys[is_measured], known.keys[held]
    )


def _least(values: Array, width: int) -> Array:
    return minimum_filter1d(values, width, mode="wrap")


def _on_tables(frame: SyncedFrame, feet: Feet, resolution: float) -> Array:
    things = np.isfinite(feet.foot) & frame.glass_roles.container[feet.classes]
    in_front = np.where(things, np.maximum(feet.foot - resolution, feet.nearest_floor), 0)
    return things & (feet.raised | frame.hidden(feet.directions * in_front[:, None]))


def _below_the_picture(feet: Feet, resolution: float) -> Array:
    """Bearings that come into view only far off graze the picture's side, not its bottom."""
    return feet.runs_off & (feet.nearest_floor <= 2 * feet.nearest_floor.min() + resolution)


def _no_floor_beneath(frame: SyncedFrame, feet: Feet) -> Array:
    """Returns the bearings with glass in a picture without floor, as when a sill fills it."""
    floorless = frame.floor is not None and not frame.floor.is_plausible
    return np.isfinite(feet.foot) & floorless


def _in_the_blind_zone(known: PolarCells, feet: Feet, runs_off: Array, resolution: float) -> Array:
    """Returns which cells explain glass that has no visible foot."""
    blind_to = feet.nearest_floor[known.bearings]
    beside = maximum_filter1d(runs_off, 5, mode="wrap")[known.bearings]
    return beside & np.isfinite(blind_to) & (known.ranges <= blind_to + 2 * resolution)


def _clean(
    frame: SyncedFrame, feet: Feet, known: KnownCells, polar: PolarCells, settings: MapSettings
) -> CellSamples:
    """Returns the known cells at which this frame shows no glass."""
    pixels = frame.view.pixels(polar.offsets)
    looks, _, usable = sample_cells(frame, polar.keys, polar.offsets, pixels)
    free_to = _least(feet.foot, 3)[polar.bearings] - 1.5 * settings.resolution
    in_front = polar.ranges < np.minimum(free_to, settings.max_range)
    shows_no_glass = usable & (pixels.read(frame.mask, UNLABELLED) == 0)

    # A place below the picture cannot be looked at, but a pane there would show at its bottom.
    floor_from = np.where(feet.starts_on_floor, feet.nearest_floor, np.inf)
    blind_to = maximum_filter1d(floor_from, 3, mode="wrap")[polar.bearings]
    glass_from = _least(feet.foot, feet.count // SECTORS)[polar.bearings]
    in_blind_zone = np.isfinite(blind_to) & (polar.ranges < blind_to)
    floor_continues = frame.can_clear & frame.shows_floor & (blind_to + RUNS_ON_M < glass_from)
    # Glass is hardest to see from near, so the model must have shown that it can, from here.
    would_show = (polar.ranges > known.nearest - NEARER_M) | (known.clean_for > OPENED_FOR_S)
    would_show |= np.isfinite(glass_from)
    door_opened = in_blind_zone & floor_continues & would_show
    looks.floor_margin[door_opened] = WELL_INSIDE
    return looks.where(in_front & (door_opened | shows_no_glass))


def _shadowed(feet: Feet, known: PolarCells, chosen: Array) -> Array:
    """Returns the bearings that pass close to one of the chosen cells."""
    count = feet.count
    half = np.ceil(np.arctan2(SAME_PANE_M, known.ranges[chosen]) / (2 * np.pi) * count).astype(int)
    changes = np.zeros(3 * count + 1, int)
    np.add.at(changes, count + known.bearings[chosen] - half, 1)
    np.add.at(changes, count + known.bearings[chosen] + half + 1, -1)
    return np.cumsum(changes)[:-1].reshape(3, count).sum(axis=0) > 0


def _guess(feet: Feet, seen_foot: Array, too_near: Array, resolution: float) -> Array:
    """Returns a range for glass whose foot is below the picture: in line with any beside it."""
    count, directions, nearest_floor = feet.count, feet.directions, feet.nearest_floor
    # What hides the floor beneath raised glass may be a passer-by, with the glass far behind.
    guess = np.where(feet.raised, np.inf, np.clip(nearest_floor - resolution, 0, BLIND_GUESS_M))
    for start in np.flatnonzero(too_near & ~np.roll(too_near, 1)):
        run = (start + np.arange(np.roll(too_near, -start).argmin())) % count
        steps = np.arange(1, count // SECTORS)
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
    """Returns the cells (with repeats) under a line through these ranges, and their classes."""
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
