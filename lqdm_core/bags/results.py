"""What a replay leaves: a video, a picture of the final map, and hazards.json."""

import shutil
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from lqdm_core.arrays import Array
from lqdm_core.costmap import grids
from lqdm_core.costmap.drawing import draw_map, triptych
from lqdm_core.errors import LqdmError
from lqdm_core.files import new_folder, write_json
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.media.inputs import VideoWriter
from lqdm_core.settings import HAZARD_LAYERS

HAZARDS_FORMAT_VERSION = 1
UNFINISHED = ".unfinished_replay"


@contextmanager
def results_folder(out: Path) -> Iterator[Path]:
    """Results reach `out` only if the block completes, so no failure blocks the next attempt."""
    scratch, existed = out / UNFINISHED, out.exists()
    shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
    new_folder(out)
    scratch.mkdir()
    try:
        yield scratch
        for entry in list(scratch.iterdir()):
            entry.rename(out / entry.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # it holds the results
                out.rmdir()


def write_hazards(path: Path, hazard_map: HazardMap) -> None:
    write_json(
        path,
        {
            "format": "lqdm_ros.hazards",
            "format_version": HAZARDS_FORMAT_VERSION,
            "frame": hazard_map.settings.map_frame,
            "resolution": hazard_map.settings.resolution,
            "hazards": [asdict(hazard) for hazard in hazard_map.hazards()],
        },
    )


class Painter:
    """Draws the drive as it goes, and the whole map at its end."""

    def __init__(self, mapper: Mapper, video: VideoWriter) -> None:
        self._mapper, self._video = mapper, video
        self._path: deque[Array] = deque(maxlen=20_000)  # in the memory frame
        self._pose: Array | None = None

    def add(self, stamp: int, rgb: Array, masks: Mapping[str, Array]) -> None:
        hazard_map, note = self._mapper.map, ""
        try:
            self._pose = self._mapper.locator.map_from_floor(stamp)
        except LqdmError:
            note = "no pose"
        centre = np.zeros(2) if self._pose is None else self._pose[:2, 3]
        place = move_xy(hazard_map.anchor.memory_from_map, centre)
        if not note and (not self._path or np.hypot(*(place - self._path[-1])) > 0.1):
            self._path.append(place)
        layers = {"floor": hazard_map.clean_grid(centre, stamp)}
        layers |= {layer: hazard_map.grid(layer, centre) for layer in HAZARD_LAYERS}
        picture = draw_map(layers, centre, 2 * hazard_map.settings.max_range, robot=self._pose)
        self._video.add(triptych(rgb, masks, picture, note))

    def save_map(self, file: Path) -> None:
        hazard_map = self._mapper.map
        costs = {layer: hazard_map.costs(layer) for layer in HAZARD_LAYERS}
        places = {layer: hazard_map.points(costs[layer].keys) for layer in costs}
        path = move_xy(hazard_map.map_from_memory, np.array(self._path).reshape(-1, 2))
        everything = np.vstack([*places.values(), path, self._mapper.robot_xy])
        centre = (everything.min(axis=0) + everything.max(axis=0)) / 2
        span = float(np.ptp(everything, axis=0).max()) + 2
        # Coarser for a long drive, so that nothing vanishes.
        cell = max(hazard_map.settings.resolution, span / 500)
        layers = {
            layer: grids.window(
                grids.Costs(cells.containing(xy, cell), costs[layer].values), centre, span, cell
            )
            for layer, xy in places.items()
        }
        lines = [path] if len(path) else []
        Image.fromarray(draw_map(layers, centre, span, (1000, 1000), self._pose, lines)).save(file)
