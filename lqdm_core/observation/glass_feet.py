"""Where glass stands, along each bearing from the camera."""

from dataclasses import dataclass

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.floor_view import polar
from lqdm_core.limits import UNLABELLED
from lqdm_core.sensors.classes import is_marked
from lqdm_core.sensors.frame import OFF_FLOOR, SyncedFrame
from lqdm_core.settings import MapSettings

MIN_HEIGHT_M = 0.12  # glass covers at least half of this much, from its lower edge up
MAX_RAIL_M = 0.12  # glass that starts no higher stands on the floor
MAX_SILL_M = 1.3  # glass that starts higher is overhead, or beyond what ends the floor
BEARING_STEP_CELLS = 0.7  # at max_range. It is under a cell, so that no cell lies between two
RAYS_BEYOND = 24  # that meet no floor within max_range, and find glass on a sill
MAX_SLOPE = 0.7  # of the highest of those: 35 degrees up


@dataclass
class Feet:
    """Each is per bearing, all the way round. A range is inf where there is no such thing."""

    directions: Array  # unit vectors
    nearest_floor: Array  # the range at which the picture starts
    starts_on_floor: Array  # the floor mask shows floor there
    foot: Array  # the range at which glass stands
    classes: Array  # of that glass
    runs_off: Array  # there is glass, and its foot is outside the picture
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

    Each bearing is a line of rays up the picture, from under the camera to over the horizon.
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
