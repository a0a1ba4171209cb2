"""A liquid mask, laid on the floor."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import FloorView, Pixels
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.limits import UNLABELLED
from lqdm_core.observation.observation import CellSamples, Observation, sample_cells
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import MapSettings

QUARTERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32) / 4
BESIDE_FLOOR = -0.6  # a floor margin
LEAST_CONTACT = 0.25  # of a spill's width, in cells


def observe_spills(frame: SyncedFrame, mask: Array, settings: MapSettings) -> Observation:
    """Each cell looks itself up in the mask: no holes at range, and nothing above the horizon.

    Liquid in a container of the glass mask is no spill, and no floor is clean through glass.
    Cells that may be wet, given the frame's heading error, are doubtful.
    """
    keys, offsets, pixels = _cells_in_view(frame.view, settings)
    looks, hidden, usable = sample_cells(frame, keys, offsets, pixels)
    samples = (offsets.T[:, None] + QUARTERS.T[:, :, None] * settings.resolution).reshape(2, -1).T
    classes = frame.view.pixels(samples).read(mask, UNLABELLED).reshape(len(QUARTERS), -1)
    wet = (classes != 0) & (classes != UNLABELLED)
    # Half a cell decides either way, so what was marked at the picture's edge also clears there.
    is_wet = wet.sum(axis=0) >= 2
    is_dry = ~is_wet & ((classes == 0).sum(axis=0) >= 2)
    doubtful = np.zeros(len(keys), bool)
    if frame.heading_error * settings.max_range > settings.resolution:
        for angle in (-frame.heading_error, frame.heading_error):
            beside = frame.view.pixels(move_xy(planar_pose(0, 0, angle), offsets)).read(
                mask, UNLABELLED
            )
            is_dry &= beside == 0
            doubtful |= (beside != 0) & (beside != UNLABELLED)
    glass, glass_roles = frame.glass, frame.glass_roles
    glass_class = np.zeros(len(keys), np.uint8) if glass is None else pixels.read(glass, 0)
    held_up = glass_roles.container[glass_class]

    marked = np.flatnonzero(is_wet & ~hidden & ~held_up)
    marked = marked[_are_spills(looks.where(marked), len(keys), frame, settings)]
    return Observation(
        marked=looks.where(marked),
        classes=(classes * wet).max(axis=0)[marked],
        clean=looks.where(is_dry & usable & ~held_up & ~glass_roles.hazard[glass_class]),
        measured=keys[marked],
        doubtful=keys[doubtful],
    )


def _cells_in_view(view: FloorView, settings: MapSettings) -> tuple[Array, Array, Pixels]:
    resolution = settings.resolution
    reach = int(settings.max_range / resolution) + 1
    middle = np.floor(view.origin / resolution).astype(np.int64)
    steps = np.arange(-reach, reach + 1)
    x, y = ((middle[:, None] + steps + 0.5) * resolution - view.origin[:, None]).astype(np.float32)
    i, j = np.nonzero(x[:, None] ** 2 + y**2 <= settings.max_range**2)
    positions, in_view = view.project(np.stack((x[i], y[j])).T)
    i, j = i[in_view], j[in_view]
    keys = cells.pack(middle[0] + steps[i], middle[1] + steps[j])
    return keys, np.stack((x[i], y[j])).T, Pixels(positions[in_view], in_view[in_view])


def _are_spills(wet: CellSamples, in_view: int, frame: SyncedFrame, settings: MapSettings) -> Array:
    """Not specks, and not drinks: blobs that touch no floor.

    Touching is enough, since a floor mask may well have a hole where the floor is wet. A pool
    that covers most of the view may leave no floor to touch.
    """
    blobs = cells.blobs(wet.keys)
    sizes = np.bincount(blobs)
    real = sizes >= settings.min_cells
    if frame.shows_floor:
        contact = np.bincount(blobs, wet.floor_margin >= BESIDE_FLOOR)
        real &= (contact >= LEAST_CONTACT * np.sqrt(sizes)) | (sizes > in_view / 2)
    return real[blobs]
