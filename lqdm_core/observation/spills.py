"""A liquid mask, laid on the floor."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import FloorView, Pixels
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.limits import UNLABELLED
from lqdm_core.observation.observation import CellSamples, Observation, sample_cells
from lqdm_core.sensors.classes import is_marked
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import MapSettings

QUARTERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32) / 4  # of a cell: centres
BESIDE_FLOOR = -0.6  # a cell with this floor margin or more touches the floor
MIN_CONTACT = 0.25  # of a spill's width: so many of its cells must touch the floor


def observe_spills(frame: SyncedFrame, mask: Array, settings: MapSettings) -> Observation:
    """Returns what a liquid mask says of the cells in view.

    Each cell looks itself up in the mask: no holes at range, and nothing above the horizon.
    Liquid in a container of the glass mask is no spill, and no floor is clean through glass.
    """
    keys, offsets, pixels = _cells_in_view(frame.view, settings)
    samples, is_hidden, may_be_clean = sample_cells(frame, keys, offsets, pixels)
    classes = _classes_of_quarters(frame.view, mask, offsets, settings.resolution)
    is_quarter_wet = is_marked(classes)
    # Half a cell decides either way, so what was marked at the picture's edge also clears there.
    is_wet = np.count_nonzero(is_quarter_wet, axis=0) >= 2
    is_dry = ~is_wet & (np.count_nonzero(classes == 0, axis=0) >= 2)

    # If the stamp is wrong in a turn, the cell's true place in the mask lies to one side.
    may_be_wet = np.zeros(len(keys), bool)
    if frame.heading_error * settings.max_range > settings.resolution:
        for angle in (-frame.heading_error, frame.heading_error):
            turned = move_xy(planar_pose(0, 0, angle), offsets)
            beside = frame.view.pixels(turned).read(mask, UNLABELLED)
            is_dry &= beside == 0
            may_be_wet |= is_marked(beside)

    glass = np.zeros(len(keys), np.uint8) if frame.glass is None else pixels.read(frame.glass, 0)
    is_in_container = frame.glass_roles.container[glass]
    is_behind_glass = frame.glass_roles.hazard[glass]
    is_clean = is_dry & may_be_clean & ~is_in_container & ~is_behind_glass
    marked = np.flatnonzero(is_wet & ~is_hidden & ~is_in_container)
    marked = marked[_are_spills(samples.where(marked), len(keys), frame, settings)]
    return Observation(
        marked=samples.where(marked),
        classes=np.where(is_quarter_wet[:, marked], classes[:, marked], 0).max(axis=0),
        clean=samples.where(is_clean),
        measured=keys[marked],
        doubtful=keys[may_be_wet],
    )


def _cells_in_view(view: FloorView, settings: MapSettings) -> tuple[Array, Array, Pixels]:
    """Returns the keys, N x 2 offsets and pixels of the cells in view within `max_range`."""
    resolution = settings.resolution
    reach = int(settings.max_range / resolution) + 1
    middle = np.floor(view.origin / resolution).astype(np.int64)
    indices = middle[:, None] + np.arange(-reach, reach + 1)  # a row for x and a row for y
    x, y = ((indices + 0.5) * resolution - view.origin[:, None]).astype(np.float32)
    i, j = np.nonzero(x[:, None] ** 2 + y**2 <= settings.max_range**2)
    positions, in_view = view.project(np.stack((x[i], y[j])).T)
    i = i[in_view]
    j = j[in_view]
    keys = cells.pack(indices[0, i], indices[1, j])
    return keys, np.stack((x[i], y[j])).T, Pixels(positions[in_view], np.ones(len(keys), bool))


def _classes_of_quarters(view: FloorView, mask: Array, offsets: Array, resolution: float) -> Array:
    """Returns 4 x N: the mask's class at each quarter of each cell."""
    points = offsets.T[:, None] + QUARTERS.T[:, :, None] * resolution  # 2 x 4 x N
    return view.pixels(points.reshape(2, -1).T).read(mask, UNLABELLED).reshape(len(QUARTERS), -1)


def _are_spills(
    wet: CellSamples, cells_in_view: int, frame: SyncedFrame, settings: MapSettings
) -> Array:
    """Returns which wet cells are neither specks nor drinks, which touch no floor.

    Touching is enough, since a floor mask may well have a hole where the floor is wet. A pool
    that covers most of the view may leave no floor to touch.
    """
    blobs = cells.blobs(wet.keys)
    sizes = np.bincount(blobs)
    is_spill = sizes >= settings.min_cells
    if frame.shows_floor:
        contact = np.bincount(blobs[wet.floor_margin >= BESIDE_FLOOR], minlength=len(sizes))
        touches_floor = contact >= MIN_CONTACT * np.sqrt(sizes)
        fills_view = sizes > cells_in_view / 2
        is_spill &= touches_floor | fills_view
    return is_spill[blobs]
