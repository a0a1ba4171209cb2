"""A glass mask, reduced to the line on which the glass stands.

Glass stands up, so along each bearing from the camera only its foot is an obstacle. The floor
seen through it is neither marked nor cleared. The blind zone is the floor below the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import polar
from lqdm_core.mapping.camera.frame import OFF_FLOOR, WELL_INSIDE, SyncedFrame, is_marked
from lqdm_core.mapping.observation.observation import (
    CellSamples,
    KnownCells,
    Observation,
    sample_cells,
)
from lqdm_core.mapping.settings import MapSettings

MIN_HEIGHT_M = 0.12  # glass covers at least half of this much, from its lower edge up
MAX_RAIL_M = 0.12  # glass that starts no higher stands on the floor
MAX_SILL_M = 1.3  # glass that starts higher is overhead, or beyond what ends the floor
BEARING_STEP_CELLS = 0.7  # at max_range. It is under a cell, so that no cell lies between two
RAYS_BEYOND = 24  # that meet no floor within max_range, and find glass on a sill
MAX_SLOPE = 0.7  # of the highest of those: 35 degrees up

BLIND_GUESS_M = 0.5  # where to put glass that is nearer than any visible floor, for want of better
SAME_PANE_M = 0.15  # a bearing that passes this near a cell shows that cell's pane
MAX_JOIN_M = 0.4  # feet on neighbouring bearings are one pane if they are this close
SECTORS = 24  # glass counts as beside a bearing within one of so many parts of a turn
MIN_LINE_POINTS = 6  # of a pane's foot, for its line to be carried on into the blind zone
# A pane in the blind zone has gone only if so much floor shows beyond that zone.
MIN_FLOOR_BEYOND_M = 0.4
# The camera must also be at most this much nearer than the pane has been seen from, or else the
# pane must have looked gone for this long already.
MAX_NEARER_M = 0.1
OPENED_FOR_S = 0.5


@dataclass
class Feet:
    """Each is per bearing, all the way round. A range is inf where there is no such thing."""

    directions: Array  # unit vectors
    nearest_floor: Array  # the range at which the image starts
    starts_on_floor: Array  # the floor mask shows floor there
    foot: Array  # the range at which glass stands
    classes: Array  # of that glass
    runs_off: Array  # there is glass, and its foot is outside the image
    is_raised: Array  # something opaque lies between the floor and the glass

    @property
    def count(self) -> int:
        return len(self.foot)

    def bearing_of(self, offsets: Array) -> Array:
        """Returns the index of the bearing nearest to each of N x 2 offsets."""
        turns = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi)
        return np.round(turns * self.count).astype(int) % self.count


def find_feet(frame: SyncedFrame, settings: MapSettings) -> Feet:
    """Returns where the frame's glass stands.

    Each bearing is a line of rays up the image, from under the camera to over the horizon.
    """
    view = frame.view
    count = int(2 * np.pi * settings.max_range / (BEARING_STEP_CELLS * settings.resolution))
    bearings = np.arange(count) * (2 * np.pi / count)
    directions = polar(bearings, np.ones(1)).astype(float)
    shown = np.flatnonzero(view.bearings_in_view(bearings, settings.max_range))
    rows = np.arange(len(shown))

    # From here on, arrays have a row for each bearing in view, and a column for each ray.
    ranges, slopes = _rays(view.height, settings)
    pixels = view.pixels_along(directions[shown], slopes)
    classes = pixels.read(frame.mask, UNLABELLED).reshape(len(shown), len(slopes))
    is_visible = classes != UNLABELLED
    bottom_ray = is_visible.argmax(axis=1)
    edge_ray, has_edge = _lower_edge(is_marked(classes), is_visible, slopes, view.height)

    foot_ray = edge_ray
    starts_on_floor = np.ones(len(shown), bool)
    if frame.floor is not None:
        is_floor = pixels.read(frame.floor.margins, OFF_FLOOR).reshape(classes.shape) > 0
        starts_on_floor = is_floor[rows, bottom_ray]
        if frame.floor.is_plausible:
            foot_ray = _floor_end(is_floor, edge_ray, bottom_ray)
    foot = ranges[foot_ray]
    with np.errstate(invalid="ignore"):
        sill_height = view.height + slopes[edge_ray] * foot
    is_obstacle = has_edge & np.isfinite(foot) & (sill_height <= MAX_SILL_M)
    nearest_floor = np.where(is_visible.any(axis=1), ranges[bottom_ray], np.inf)

    def all_round(values: Array, out_of_view: float) -> Array:
        result = np.full(count, out_of_view, values.dtype)
        result[shown] = values
        return result

    return Feet(
        directions=directions,
        nearest_floor=all_round(nearest_floor, np.inf),
        starts_on_floor=all_round(starts_on_floor, False),
        foot=all_round(np.where(is_obstacle, foot, np.inf), np.inf),
        classes=all_round(classes[rows, edge_ray], 0),
        runs_off=all_round(is_obstacle & (foot_ray <= bottom_ray), False),
        is_raised=all_round(is_obstacle & (sill_height > MAX_RAIL_M), False),
    )


def _rays(height: float, settings: MapSettings) -> tuple[Array, Array]:
    """Returns the range at which each ray meets the floor (inf beyond max_range), and its slope."""
    step = settings.resolution / 2
    ranges = np.arange(step / 2, settings.max_range, step)
    last_slope = -height / settings.max_range
    slopes_beyond = last_slope + (MAX_SLOPE - last_slope) * np.linspace(0, 1, RAYS_BEYOND) ** 2
    slopes = np.append(-height / ranges, slopes_beyond)
    return np.append(ranges, np.full(RAYS_BEYOND, np.inf)), slopes


def _lower_edge(
    is_glass: Array, is_visible: Array, slopes: Array, height: float
) -> tuple[Array, Array]:
    """Returns each bearing's first ray into glass that is tall enough, and whether it has one."""
    # For each ray, the one that passes MIN_HEIGHT_M above where it meets the floor.
    top_ray = np.searchsorted(slopes, slopes + np.abs(slopes) * MIN_HEIGHT_M / height)
    top_ray = np.clip(top_ray, np.arange(len(slopes)) + 1, len(slopes))
    rows = np.flatnonzero(is_glass.any(axis=1))
    glass = is_glass[rows]
    other = is_visible[rows] & ~glass
    lead = np.zeros((len(rows), len(slopes) + 1), np.int16)  # of glass over the rest, below a ray
    np.cumsum(glass.view(np.int8) - other.view(np.int8), axis=1, out=lead[:, 1:])
    is_mostly_glass_above = lead[:, top_ray] >= lead[:, :-1]
    is_tall = np.zeros_like(is_glass)
    is_tall[rows] = glass & is_mostly_glass_above
    return is_tall.argmax(axis=1), np.asarray(is_tall.any(axis=1))


def _floor_end(is_floor: Array, edge_ray: Array, bottom_ray: Array) -> Array:
    """Returns each bearing's ray after the last floor beneath the glass, or else its bottom ray."""
    rays = is_floor.shape[1]
    is_beneath = is_floor & (np.arange(rays) < edge_ray[:, None])
    after_last = rays - is_beneath[:, ::-1].argmax(axis=1)
    return np.where(is_beneath.any(axis=1), after_last, bottom_ray)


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
    """Returns what a glass mask says. `earlier` are the cells that the last masks marked."""
    resolution = settings.resolution
    feet = find_feet(frame, settings)
    is_on_table = _on_tables(frame, feet, resolution)
    is_too_near = _below_the_image(feet, resolution) & ~is_on_table

    # Glass with no visible foot is the pane that the map has in the blind zone, if it has one.
    mapped = PolarCells.of(known.keys, frame, feet, resolution)
    has_no_visible_foot = is_too_near | _no_floor_beneath(frame, feet)
    is_held = _in_the_blind_zone(mapped, feet, has_no_visible_foot, resolution)
    # Or else a guess is made again where it was: one that moved would never be confirmed.
    recent = PolarCells.of(earlier, frame, feet, resolution)
    is_repeated = _in_the_blind_zone(recent, feet, is_too_near, resolution)
    is_repeated &= is_too_near[recent.bearings]
    is_repeated &= ~cells.among(earlier, known.keys)
    is_explained = _passing(feet, mapped, is_held) | _passing(feet, recent, is_repeated)

    # A pane's upright edge lies along a bearing, which then meets it far too late.
    feet.foot = np.where(np.isfinite(feet.foot), _min_beside(feet.foot), np.inf)
    seen_foot = np.where(feet.runs_off | is_on_table | is_explained, np.inf, feet.foot)
    guessed_foot = _guess(feet, seen_foot, is_too_near, resolution)
    guessed_foot[~is_too_near | is_explained] = np.inf
    seen_keys, seen_classes = _draw(frame.view.origin, feet, seen_foot, resolution)
    guessed_keys, guessed_classes = _draw(frame.view.origin, feet, guessed_foot, resolution)
    repeated_classes = feet.classes[recent.bearings[is_repeated]]
    all_keys = np.concatenate((seen_keys, guessed_keys, earlier[is_repeated]))
    all_classes = np.concatenate((seen_classes, guessed_classes, repeated_classes))
    keys, first = np.unique(all_keys, return_index=True)
    is_seen = first < len(seen_keys)

    marks = PolarCells.of(keys, frame, feet, resolution)
    marked, _, _ = sample_cells(frame, keys, marks.offsets, frame.view.pixels(marks.offsets))
    if frame.floor is not None:  # the floor ends at glass, so only floor that goes on clears it
        marked.floor_margin[:] = WELL_INSIDE
    # What stands beneath raised glass may be a trolley, with the glass far behind.
    is_measured = is_seen & ~feet.is_raised[marks.bearings]
    held = known.keys[is_held]
    clean = _clean(frame, feet, known, mapped, settings)
    is_still_there = cells.among(clean.keys, cells.union(keys, held))
    return Observation(
        marked=marked,
        classes=all_classes[first],
        clean=clean.where(~is_still_there),
        measured=keys[is_measured],
        held=held,
    )


def _min_beside(values: Array, width: int = 3) -> Array:
    """Returns, for each bearing, the least value among the `width` bearings round it."""
    return minimum_filter1d(values, width, mode="wrap")


def _max_beside(values: Array, width: int = 3) -> Array:
    return maximum_filter1d(values, width, mode="wrap")


def _on_tables(frame: SyncedFrame, feet: Feet, resolution: float) -> Array:
    """Returns the bearings whose glass is a container that does not stand on the floor."""
    is_container = np.isfinite(feet.foot) & frame.glass_roles.container[feet.classes]
    in_front = np.where(is_container, np.maximum(feet.foot - resolution, feet.nearest_floor), 0)
    is_floor_hidden = frame.hidden(feet.directions * in_front[:, None])
    return is_container & (feet.is_raised | is_floor_hidden)


def _below_the_image(feet: Feet, resolution: float) -> Array:
    """Returns the bearings whose glass runs off the image's bottom, and not off its side."""
    # Bearings that come into view only far off graze the side.
    starts_at_bottom = feet.nearest_floor <= 2 * feet.nearest_floor.min() + resolution
    return feet.runs_off & starts_at_bottom


def _no_floor_beneath(frame: SyncedFrame, feet: Feet) -> Array:
    """Returns the bearings with glass in an image without floor, as when a sill fills it."""
    is_floorless = frame.floor is not None and not frame.floor.is_plausible
    return np.isfinite(feet.foot) & is_floorless


def _in_the_blind_zone(polar: PolarCells, feet: Feet, bearings: Array, resolution: float) -> Array:
    """Returns which cells lie in the blind zone, on or beside one of the chosen bearings."""
    blind_to = feet.nearest_floor[polar.bearings]
    is_beside = _max_beside(bearings, width=5)[polar.bearings]
    return is_beside & np.isfinite(blind_to) & (polar.ranges <= blind_to + 2 * resolution)


def _passing(feet: Feet, polar: PolarCells, chosen: Array) -> Array:
    """Returns the bearings that pass within SAME_PANE_M of one of the chosen cells."""
    half_angles = np.arctan2(SAME_PANE_M, polar.ranges[chosen])
    half_widths = np.ceil(half_angles / (2 * np.pi) * feet.count).astype(int)
    # Each cell opens and closes a span of bearings. Over three turns, no span has to wrap.
    middles = feet.count + polar.bearings[chosen]
    changes = np.zeros(3 * feet.count + 1, int)
    np.add.at(changes, middles - half_widths, 1)
    np.add.at(changes, middles + half_widths + 1, -1)
    open_spans = np.cumsum(changes)[:-1].reshape(3, feet.count)
    return open_spans.sum(axis=0) > 0


def _clean(
    frame: SyncedFrame, feet: Feet, known: KnownCells, polar: PolarCells, settings: MapSettings
) -> CellSamples:
    """Returns the known cells at which this frame shows no glass."""
    pixels = frame.view.pixels(polar.offsets)
    samples, _, may_be_clean = sample_cells(frame, polar.keys, polar.offsets, pixels)
    # The margin keeps a foot that jitters from clearing its own cells.
    free_to = _min_beside(feet.foot)[polar.bearings] - 1.5 * settings.resolution
    is_before_any_glass = polar.ranges < np.minimum(free_to, settings.max_range)
    shows_no_glass = may_be_clean & (pixels.read(frame.mask, UNLABELLED) == 0)
    door_opened = _door_opened(frame, feet, known, polar)
    samples.floor_margin[door_opened] = WELL_INSIDE
    return samples.where(is_before_any_glass & (shows_no_glass | door_opened))


def _door_opened(frame: SyncedFrame, feet: Feet, known: KnownCells, polar: PolarCells) -> Array:
    """Returns the known cells in the blind zone whose pane has gone.

    Such a cell cannot be looked at, but a pane there would show at the image's bottom.
    """
    floor_from = np.where(feet.starts_on_floor, feet.nearest_floor, np.inf)
    blind_to = _max_beside(floor_from)[polar.bearings]
    glass_from = _min_beside(feet.foot, feet.count // SECTORS)[polar.bearings]
    in_blind_zone = np.isfinite(blind_to) & (polar.ranges < blind_to)
    is_floor_trusted = frame.can_clear and frame.shows_floor
    floor_continues = blind_to + MIN_FLOOR_BEYOND_M < glass_from
    # Glass is hardest to see from near, so the model must have shown that it can, from here.
    was_seen_from_here = polar.ranges > known.nearest - MAX_NEARER_M
    is_already_clearing = known.clean_for > OPENED_FOR_S
    sees_other_glass = np.isfinite(glass_from)
    would_show = was_seen_from_here | is_already_clearing | sees_other_glass
    return in_blind_zone & is_floor_trusted & floor_continues & would_show


def _guess(feet: Feet, seen_foot: Array, is_too_near: Array, resolution: float) -> Array:
    """Returns a range per bearing for glass in the blind zone: in line with any beside it."""
    just_below_image = np.clip(feet.nearest_floor - resolution, 0, BLIND_GUESS_M)
    # What hides the floor beneath raised glass may be a passer-by, with the glass far behind.
    guess = np.where(feet.is_raised, np.inf, just_below_image)
    steps = np.arange(1, feet.count // SECTORS)
    for start in np.flatnonzero(is_too_near & ~np.roll(is_too_near, 1)):
        length = np.roll(is_too_near, -start).argmin()
        run = (start + np.arange(length)) % feet.count
        blind_to = feet.nearest_floor[run]
        max_range = 2 * blind_to.max() + 0.5  # a foot that is farther off is another pane's
        for beside in ((run[0] - steps) % feet.count, (run[-1] + steps) % feet.count):
            beside = beside[seen_foot[beside] < max_range]
            points = feet.directions[beside] * seen_foot[beside, None]
            ranges = _ranges_to_line(points, feet.directions[run], 2 * resolution)
            fits = (ranges > 0) & (ranges <= blind_to + 2 * resolution)
            guess[run[fits]] = ranges[fits]
    return guess


def _ranges_to_line(points: Array, directions: Array, max_width: float) -> Array:
    """Returns where each direction meets the line through N x 2 points: NaN if they form none."""
    if len(points) >= MIN_LINE_POINTS:
        _, _, (_, normal) = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        across = points @ normal
        if np.ptp(across) < max_width:
            with np.errstate(divide="ignore", invalid="ignore"):
                return across.mean() / (directions @ normal)
    return np.full(len(directions), np.nan)


def _draw(origin: Array, feet: Feet, ranges: Array, resolution: float) -> tuple[Array, Array]:
    """Returns the cells (with repeats) under a line through these ranges, and their classes."""
    starts = np.flatnonzero(np.isfinite(ranges))
    following = (starts + 1) % feet.count
    is_joined = np.abs(ranges[following] - ranges[starts]) < MAX_JOIN_M
    ends = np.where(is_joined, following, starts)
    start = feet.directions[starts] * ranges[starts, None]
    end = feet.directions[ends] * ranges[ends, None]
    shares = np.linspace(0, 1, int(MAX_JOIN_M / resolution) + 2)[:, None, None]
    line = start + shares * (end - start)
    # Half a cell thick, so that a foot which jitters still confirms the same cells.
    behind = line + feet.directions[starts] * resolution / 2
    points = np.stack((line, behind)).reshape(-1, 2)
    classes = np.tile(feet.classes[starts], 2 * len(shares))
    return cells.containing(points + origin, resolution), classes
