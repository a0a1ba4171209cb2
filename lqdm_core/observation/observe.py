"""From a frame of either layer to its observations."""

import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import Pixels
from lqdm_core.observation.glass import observe_glass
from lqdm_core.observation.image_quality import is_as_good, quality_map
from lqdm_core.observation.observation import CellSamples, KnownCells, Observation
from lqdm_core.observation.spills import observe_spills
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import MapSettings

NO_LIQUID = np.zeros((1, 1), np.uint8)
MOST_DISPLACED_M = 1.5


def observe(
    frame: SyncedFrame, known: KnownCells, settings: MapSettings
) -> tuple[Observation, Observation]:
    """What the frame says of its own layer, and what it says of the floor as a place to drive."""
    if frame.layer == "liquid":
        seen, doubtful = observe_spills(frame, frame.mask, settings)
        floor = Observation(marked=CellSamples(doubtful), clean=seen.clean)
    else:
        seen = observe_glass(frame, known, settings)
        floor = Observation(marked=seen.marked)
        if not frame.has_liquid_layer:  # which would have told of the clean floor
            floor.clean = observe_spills(frame, NO_LIQUID, settings)[0].clean
    is_unsure = frame.floor is None and frame.depth is None
    if is_unsure and _looks_gone(seen.clean, known).sum() > known.confirmed.sum() / 2:
        seen.kept_because = "with neither a floor mask nor depth, someone may be hiding it"
    if frame.tiles is not None and len(known.keys) + len(seen.marked.keys):
        _compare_quality(frame, frame.tiles, seen, known, settings.resolution)
    displaced = _displaced(frame, seen, known, settings.resolution)
    seen.misplaced = cells.union(seen.misplaced, displaced, frame.withdrawn)
    return seen, floor


def image_positions(frame: SyncedFrame, keys: Array, resolution: float) -> Array:
    return frame.view.nearest_in_view(cells.centres(keys, resolution) - frame.view.origin)


def _compare_quality(
    frame: SyncedFrame, tiles: Array, seen: Observation, known: KnownCells, resolution: float
) -> None:
    """Notes how well each sighting shows, and leaves out the clean looks that are worse."""
    hazards = cells.centres(known.keys[known.confirmed], resolution) - frame.view.origin
    qualities = quality_map(frame, tiles, hazards)
    there = cells.union(seen.marked.keys, seen.held)
    rows, found = cells.find(known.keys, seen.clean.keys)
    clean, rows = seen.clean.where(found), rows[found]
    positions = image_positions(frame, np.concatenate((there, clean.keys)), resolution)
    quality = Pixels(positions, np.ones(len(positions), bool)).read(qualities, np.nan)
    seen.quality = there, quality[: len(there)]
    is_good = is_as_good(quality[len(there) :], known.quality[rows])
    seen.clean = clean.where(is_good | ~known.confirmed[rows])
    if _looks_gone(clean, known).sum() > 2 * _looks_gone(seen.clean, known).sum():
        seen.kept_because = "the picture is worse than when it was found: see the lens and lights"


def _looks_gone(clean: CellSamples, known: KnownCells) -> Array:
    return cells.find(clean.keys[clean.inset >= 1], known.keys[known.confirmed])[1]


def _displaced(
    frame: SyncedFrame, seen: Observation, known: KnownCells, resolution: float
) -> Array:
    """Cells placed with a wrong mounting, whose hazard is now confirmed nearer or farther."""
    marked = cells.find(seen.marked.keys, known.keys)[1]
    suspects = np.flatnonzero((known.pitch_error > 0) & ~marked)
    if not len(suspects):
        return cells.NONE
    points, height = cells.centres(known.keys[suspects], resolution), frame.view.height
    error = known.pitch_error[suspects] * (known.nearest[suspects] ** 2 + height**2) / height
    reach = np.minimum(1.3 * error + resolution, MOST_DISPLACED_M)
    shares = np.linspace(-1, 1, 2 * int(reach.max() / resolution) + 3)[:, None, None]
    along = points + shares * reach[:, None] * unit(points - frame.view.origin)
    keys = cells.containing(along.reshape(-1, 2), resolution).reshape(len(shares), -1)
    return known.keys[
        suspects[cells.find(known.keys[marked & known.confirmed], keys)[1].any(axis=0)]
    ]
