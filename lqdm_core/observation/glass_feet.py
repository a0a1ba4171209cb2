"""Where glass stands, along each bearing from the camera."""

from dataclasses import dataclass

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.floor_view import polar
from lqdm_core.limits import UNLABELLED
from lqdm_core.sensors.frame import OFF_FLOOR, SyncedFrame
from lqdm_core.settings import MapSettings

LEAST_HEIGHT_M = 0.12  # glass covers at least half of this much, from its lower edge up
RAIL_M = 0.12  # glass that starts no higher stands on the floor
HIGHEST_SILL_M = 1.3  # glass that starts higher is overhead, or beyond what ends the floor
RAYS_BEYOND, STEEPEST_SLOPE = 24, 0.7  # rays that meet no floor within max_range


@dataclass
class Feet:
    """Each is per bearing, all the way round. A range is inf where there is no such thing."""

    directions: Array
    nearest_floor: Array  # where the picture starts
    starts_on_floor: Array
    foot: Array
    classes: Array
    runs_off: Array  # there is glass, and its foot is outside the picture
    raised: Array  # something opaque lies between the floor and the glass

    @property
    def count(self) -> int:
        return len(self.foot)

    def bearing_of(self, offsets: Array) -> Array:
        turns = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi)
        return np.round(turns * self.count).astype(int) % self.count


def find_feet(frame: SyncedFrame, settings: MapSettings) -> Feet:
    """Each bearing is a line of rays up the picture: from under the camera to over the horizon."""
    view, height = frame.view, frame.view.height
    count = int(2 * np.pi * settings.max_range / (0.7 * settings.resolution))
    bearings = np.arange(count) * (2 * np.pi / count)
    directions = polar(bearings, np.ones(1)).astype(float)
    shown = np.flatnonzero(view.bearings_in_view(bearings, settings.max_range))
    ranges, slopes = _rays(height, settings)
    pixels = view.pixels_along(directions[shown], slopes)
    classes = pixels.read(frame.mask, UNLABELLED).reshape(len(shown), len(slopes))
    visible = classes != UNLABELLED
    bottom = visible.argmax(axis=1)
    rows = np.arange(len(shown))

    edge, has_glass = _lower_edge(visible & (classes != 0), visible, slopes, height)
    foot = edge
    starts_on_floor = np.ones(len(shown), bool)
    if frame.floor is not None:
        is_floor = pixels.read(frame.floor.margins, OFF_FLOOR).reshape(classes.shape) > 0
        starts_on_floor = is_floor[rows, bottom]
        if frame.floor.is_plausible:
            foot = _floor_end(is_floor, edge, bottom)
    with np.errstate(invalid="ignore"):
        sill = height + slopes[edge] * ranges[foot]
    has_glass &= np.isfinite(ranges[foot]) & (sill <= HIGHEST_SILL_M)

    def all_round(values: Array, elsewhere: float) -> Array:
        result = np.full(count, elsewhere, values.dtype)
        result[shown] = values
        return result

    return Feet(
        directions,
        all_round(np.where(visible.any(axis=1), ranges[bottom], np.inf), np.inf),
        all_round(starts_on_floor, False),
        all_round(np.where(has_glass, ranges[foot], np.inf), np.inf),
        all_round(classes[rows, edge], 0),
        all_round(has_glass & (foot <= bottom), False),
        all_round(has_glass & (sill > RAIL_M), False),
    )


def _rays(height: float, settings: MapSettings) -> tuple[Array, Array]:
    """Where each meets the floor (inf beyond max_range), and its rising slope."""
    step = settings.resolution / 2
    ranges = np.arange(step / 2, settings.max_range, step)
    last = -height / settings.max_range
    beyond = last + (STEEPEST_SLOPE - last) * np.linspace(0, 1, RAYS_BEYOND) ** 2
    return np.append(ranges, np.full(RAYS_BEYOND, np.inf)), np.append(-height / ranges, beyond)


def _lower_edge(glass: Array, visible: Array, slopes: Array, height: float) -> tuple[Array, Array]:
    """Per bearing, the first ray into glass that has more above it, and whether there is one."""
    rays = np.arange(len(slopes))
    top = np.searchsorted(slopes, slopes + np.abs(slopes) * LEAST_HEIGHT_M / height)
    top = np.clip(top, rays + 1, len(slopes))
    some = np.flatnonzero(glass.any(axis=1))
    lead = np.zeros((len(some), len(slopes) + 1), np.int16)  # of glass over the rest, so far
    np.cumsum(2 * glass[some].view(np.int8) - visible[some], axis=1, out=lead[:, 1:])
    tall = np.zeros_like(glass)
    tall[some] = glass[some] & (lead[:, top] >= lead[:, :-1])
    return tall.argmax(axis=1), np.asarray(tall.any(axis=1))


def _floor_end(is_floor: Array, edge: Array, bottom: Array) -> Array:
    """Per bearing, the ray after the last floor beneath the glass."""
    beneath = is_floor & (np.arange(is_floor.shape[1]) < edge[:, None])
    after_last = is_floor.shape[1] - beneath[:, ::-1].argmax(axis=1)
    return np.where(beneath.any(axis=1), after_last, bottom)
