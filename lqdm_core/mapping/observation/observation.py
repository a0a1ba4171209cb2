"""What one frame says of each floor cell: hazard, clean or nothing, and how well it shows it.

An empty hazard mask proves nothing, since a wall, a person and a black image all give one. So a
cell is clean only by its floor margin: how far inside the floor mask it lies. A margin of 0 is the
mask's edge, and 1 lies as far inside it as a model's edges stray.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import OBJECT_HEIGHT_M, OBJECT_HEIGHT_PER_M, FloorView, Pixels
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.mapping.camera.frame import OFF_FLOOR, WELL_INSIDE, SyncedFrame, dilated, is_marked
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.segmentation.image_check import DETAIL, NOISE, TILES

# Floor margins, where there is no floor mask.
AT_AN_OBJECT = 0.5  # depth shows that the cell may be the foot of a wall
PRESUMED = 1.0  # there is no depth either
# A wall is looked for at this multiple of the least height that depth tells from the floor.
WALL_PROBE_HEIGHT = 1.3
MAX_PROBE_SHARE = 0.8  # of the camera's height, so that the probing ray still meets the floor

# How much of the floor's detail a look must keep, to be as good as an earlier one.
DETAIL_KEPT = 0.52  # another viewpoint may leave only 0.55 of it, and a blur of 3 px under 0.5
MAX_NOISE = 0.008  # as a share of the brightness: more would hide a faint spill's edge
MIN_DETAIL_TO_NOISE = 0.9  # less cannot be measured. The plainest of 28 real floors has 0.92
SAMPLES_PER_TILE = 4  # each way, at which hazards are looked for
# A cell takes a weighted mean of the tiles round it. The nearest floor counts most, and the
# small weights matter only where there is none, as inside a large hazard.
NEAR_TILES = 1.6  # a Gaussian's sigma
FAR_TILES = 5.0
SIDEWAYS = 1.5  # it is so much wider, and as much less high: detail changes with range
NOT_FLOOR_WEIGHT = 0.02
FAR_WEIGHT = 0.01
PANE_WEIGHT = 1e-4

QUARTERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32) / 4  # of a cell: centres
BESIDE_FLOOR = -0.6  # a cell with this floor margin or more touches the floor
MIN_CONTACT = 0.25  # of a spill's width: so many of its cells must touch the floor


class CellSamples(NamedTuple):
    """N sorted cells, with the range and the floor margin of each."""

    keys: Array = cells.NONE
    ranges: Array = np.empty(0)
    floor_margin: Array = np.empty(0)

    def where(self, chosen: Array) -> "CellSamples":
        return CellSamples(*(column[chosen] for column in self))

    def with_more(self, others: "CellSamples") -> "CellSamples":
        """Returns both sets as one, sorted. They must share no cell."""
        both = CellSamples(*map(np.concatenate, zip(self, others, strict=True)))
        return both.where(np.argsort(both.keys))


class KnownCells(NamedTuple):
    """N sorted cells that the map holds near the camera."""

    keys: Array
    nearest: Array  # the least range that each was seen from
    clean_for: Array  # seconds


@dataclass
class Observation:
    """What one mask says. Every other cell is unknown. Each array of keys is sorted."""

    marked: CellSamples = field(default_factory=CellSamples)
    classes: Array = field(default_factory=cells.NONE.copy)  # the mask's id at each marked cell
    clean: CellSamples = field(default_factory=CellSamples)
    measured: Array = field(default_factory=cells.NONE.copy)  # the marked whose place was seen
    held: Array = field(default_factory=cells.NONE.copy)  # out of view, and known to be still there
    doubtful: Array = field(default_factory=cells.NONE.copy)  # not to be called clean floor


def sample_cells(
    frame: SyncedFrame, keys: Array, offsets: Array, pixels: Pixels
) -> tuple[CellSamples, Array, Array]:
    """Returns these N cells' samples, which of them depth shows hidden, and which may be clean.

    Whether a cell that may be clean is clean is then up to the hazard mask.
    """
    ranges = np.hypot(*offsets.T)
    rise = np.zeros(len(keys)) if frame.depth is None else frame.view.rise(offsets, frame.depth)
    is_hidden = rise > 1
    may_be_clean = pixels.in_view & ~is_hidden & frame.can_clear
    if frame.floor is not None:
        margins = pixels.read(frame.floor.margins, OFF_FLOOR)
    elif frame.depth is not None:
        margins = np.where(_is_foot_of_wall(frame, offsets, ranges), AT_AN_OBJECT, WELL_INSIDE)
        has_depth_reading = np.isfinite(rise)
        may_be_clean &= has_depth_reading
    else:
        margins = np.full(len(keys), PRESUMED)
    return CellSamples(keys, ranges, margins), is_hidden, may_be_clean


def _is_foot_of_wall(frame: SyncedFrame, offsets: Array, ranges: Array) -> Array:
    """Returns the cells that have an object just above them. A wall's foot passes for floor."""
    min_height = OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * ranges
    height_share = WALL_PROBE_HEIGHT * min_height / frame.view.height
    # The ray that passes so high over a cell meets the floor here.
    beyond = offsets / (1 - np.minimum(height_share, MAX_PROBE_SHARE))[:, None]
    return frame.hidden(beyond)


class FloorDetail:
    """Whether one frame shows the floor's detail round a cell. Other light is not a worse look.

    The pixels of the map's `known` cells are left out, since mopping a spill or opening a door
    changes those.
    """

    def __init__(self, frame: SyncedFrame, known: Array, resolution: float) -> None:
        self._frame = frame
        self._known = known
        self._resolution = resolution

    def is_as_good(self, keys: Array, then: Array) -> bool:
        """Returns whether it shows these cells as well as the looks that found them did.

        `then` is what `at` returned for those looks.
        """
        both = np.hstack((self.at(keys), then))
        both = both[np.isfinite(both).all(axis=1)]
        if not len(both):
            return True
        detail, noise, detail_then, noise_then = np.median(both, axis=0)
        is_swamped_by_noise = noise > max(MAX_NOISE, detail, noise_then / DETAIL_KEPT)
        if is_swamped_by_noise:
            return False
        had_no_detail_to_lose = detail_then < MIN_DETAIL_TO_NOISE * noise_then
        if had_no_detail_to_lose:
            return True
        hidden_by_new_noise = max(noise - noise_then, 0)
        return bool(np.hypot(detail, hidden_by_new_noise) >= DETAIL_KEPT * detail_then)

    def at(self, keys: Array) -> Array:
        """Returns N x 2: the floor's detail and the image's noise beside each cell, or NaN."""
        if self._frame.tiles is None or not len(keys):
            return np.full((len(keys), 2), np.nan)
        positions = self._frame.view.nearest_in_view(self._offsets(keys))
        return Pixels(positions, np.ones(len(keys), bool)).read(self._by_tile, np.nan)

    def _offsets(self, keys: Array) -> Array:
        return cells.centres(keys, self._resolution) - self._frame.view.origin

    @cached_property
    def _by_tile(self) -> Array:
        """Rows x columns x 2: the detail and the noise of the floor round each tile."""
        frame = self._frame
        assert frame.tiles is not None
        weights = np.where(frame.floor_tiles(), 1, NOT_FLOOR_WEIGHT).astype(np.float32)
        weights[self._tiles_with_hazards()] = 0
        if frame.layer == "glass":  # a pane may fill the image, and the room shows through it
            weights += PANE_WEIGHT
        weighted = np.dstack((frame.tiles[..., [DETAIL, NOISE]] * weights[..., None], weights))
        near, far = (
            cv2.GaussianBlur(weighted, (0, 0), sigmaX=sigma * SIDEWAYS, sigmaY=sigma / SIDEWAYS)
            for sigma in (NEAR_TILES, FAR_TILES)
        )
        total = near + FAR_WEIGHT * far
        with np.errstate(invalid="ignore"):
            return np.asarray(total[..., :2] / total[..., 2:])

    def _tiles_with_hazards(self) -> Array:
        """Returns the tiles within half a tile of a hazard, of this mask or of the map."""
        size = (SAMPLES_PER_TILE * TILES[0], SAMPLES_PER_TILE * TILES[1])
        marks = cv2.resize(self._frame.mask, size, interpolation=cv2.INTER_NEAREST)
        self._frame.view.pixels(self._offsets(self._known)).paint(marks, 1)
        marks = dilated(marks, SAMPLES_PER_TILE // 2).astype(np.float32)
        return cv2.resize(marks, TILES, interpolation=cv2.INTER_AREA) > 0


def observe_spills(frame: SyncedFrame, mask: Array, settings: MapSettings) -> Observation:
    """Returns what a liquid mask says of the cells in view.

    Each cell looks itself up in the mask: no holes at range, and nothing above the horizon.
    Liquid in a container of the glass mask is no spill, and no floor is clean through glass.
    """
    keys, offsets, pixels = _cells_in_view(frame.view, settings)
    samples, is_hidden, may_be_clean = sample_cells(frame, keys, offsets, pixels)
    classes = _classes_of_quarters(frame.view, mask, offsets, settings.resolution)
    is_quarter_wet = is_marked(classes)
    # Half a cell decides either way, so what was marked at the image's edge also clears there.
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
