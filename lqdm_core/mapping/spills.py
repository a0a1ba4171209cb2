"""A liquid mask, laid on the floor."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.limits import UNLABELLED
from lqdm_core.mapping import cells
from lqdm_core.mapping.floor import FloorView
from lqdm_core.mapping.memory import Observation
from lqdm_core.mapping.settings import MapSettings

QUARTERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32) / 4


def observe_spills(
    view: FloorView,
    mask: Array,
    depth: Array | None,
    containers: Array | None,
    settings: MapSettings,
) -> Observation:
    """Each cell looks itself up in the mask: no holes at range, and nothing above the horizon.

    `containers` is a mask that is 1 on glass things, whose liquid is not on the floor.
    """
    resolution = settings.resolution
    reach = int(settings.max_range / resolution) + 1
    middle = np.floor(view.origin / resolution).astype(np.int64)
    steps = np.arange(-reach, reach + 1)
    x, y = ((middle[:, None] + steps + 0.5) * resolution - view.origin[:, None]).astype(np.float32)
    i, j = np.nonzero(x[:, None] ** 2 + y**2 <= settings.max_range**2)
    in_view = view.project(np.stack((x[i], y[j])).T)[1]
    i, j = i[in_view], j[in_view]
    keys = cells.pack(middle[0] + steps[i], middle[1] + steps[j])
    offsets = np.stack((x[i], y[j])).T

    samples = (offsets.T[:, None] + QUARTERS.T[:, :, None] * resolution).reshape(2, -1).T
    classes = view.read(samples, mask)[0].reshape(len(QUARTERS), -1)
    wet = (classes != 0) & (classes != UNLABELLED)
    is_wet = wet.sum(axis=0) >= 2
    is_clean = ~is_wet & ((classes == 0).sum(axis=0) >= 3)
    on_floor = ~view.hidden(offsets, depth)
    if containers is not None:
        on_floor &= view.read(offsets, containers)[0] != 1
    marked = is_wet & on_floor
    return Observation(keys[marked], (classes * wet).max(axis=0)[marked], keys[is_clean & on_floor])
