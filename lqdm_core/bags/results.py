"""What a replay leaves: a video, a picture of the final map, and hazards.json."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from lqdm_core.arrays import Array
from lqdm_core.background import BackgroundWorker
from lqdm_core.costmap.drawing import PANEL, draw_map, triptych
from lqdm_core.errors import LqdmError
from lqdm_core.files import write_json
from lqdm_core.geometry import cells
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.media.inputs import VideoWriter
from lqdm_core.outputs import Outputs
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.settings import HAZARD_LAYERS, LAYERS

HAZARDS_FORMAT_VERSION = 1
PATH_STEP_M = 0.1
MAX_PATH_POINTS = 20_000  # the last 2 km
MAP_PIXELS = 1000  # along each side
MAP_BORDER_M = 1.0


def write_hazards(path: Path, pipeline: HazardPipeline) -> None:
    write_json(
        path,
        {
            "format": "lqdm_ros.hazards",
            "format_version": HAZARDS_FORMAT_VERSION,
            "frame": pipeline.settings.map_frame,
            "resolution": pipeline.settings.resolution,
            "hazards": [asdict(hazard) for hazard in pipeline.hazards()],
        },
    )


class ReplayDrawing:
    """Draws the drive as it goes, and the whole map at its end."""

    def __init__(self, pipeline: HazardPipeline, video: VideoWriter) -> None:
        self._pipeline = pipeline
        self._video = video
        self._path: deque[Array] = deque(maxlen=MAX_PATH_POINTS)  # in the anchor frame
        self._pose: Array | None = None
        self._grids: dict[str, Grid] = {}
        self._worker = BackgroundWorker()

    def update(self, outputs: Outputs) -> None:
        fresh = {"floor": outputs.clean_floor, **outputs.grids}
        self._grids |= {layer: grid.content for layer, grid in fresh.items() if grid}

    def add(self, stamp: int, rgb: Array, masks: Mapping[str, Array]) -> None:
        settings = self._pipeline.settings
        try:
            self._pose = self._pipeline.lookup(settings.map_frame, settings.floor_frame, stamp)
        except LqdmError:
            note = "no pose"
        else:
            note = ""
            self._extend_path(self._pose[:2, 3])
        centre = np.zeros(2) if self._pose is None else self._pose[:2, 3]
        layers = {layer: self._grids[layer] for layer in LAYERS[::-1] if layer in self._grids}
        draw = partial(draw_map, layers, centre, 2 * settings.max_range, robot=self._pose)
        self._worker.submit(self._add_frame, rgb, masks, draw, note)

    def close(self) -> None:
        self._worker.close()

    def _extend_path(self, xy_in_odom: Array) -> None:
        place = move_xy(invert(self._pipeline.odom_from_anchor), xy_in_odom)
        if not self._path or np.hypot(*(place - self._path[-1])) > PATH_STEP_M:
            self._path.append(place)

    def _add_frame(
        self, rgb: Array, masks: Mapping[str, Array], draw: Callable[[], Array], note: str
    ) -> None:
        height, width = rgb.shape[:2]
        scale = min(PANEL[0] / width, PANEL[1] / height)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        small = {
            layer: cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
            for layer, mask in masks.items()
        }
        self._video.add(triptych(cv2.resize(rgb, size), small, draw(), note))

    def save_map(self, file: Path) -> None:
        marks = {layer: self._pipeline.marks(layer) for layer in HAZARD_LAYERS}
        path = move_xy(self._pipeline.odom_from_anchor, np.array(self._path).reshape(-1, 2))
        everything = np.vstack([*(xy for xy, _ in marks.values()), path])
        centre = (everything.min(axis=0) + everything.max(axis=0)) / 2
        span = float(np.ptp(everything, axis=0).max()) + 2 * MAP_BORDER_M
        # A cell is at least two pixels wide, so that nothing vanishes from a long drive.
        cell = max(self._pipeline.settings.resolution, 2 * span / MAP_PIXELS)
        layers = {
            layer: Grid.around(centre, span, cell).put(cells.containing(xy, cell), costs)
            for layer, (xy, costs) in marks.items()
        }
        lines = [path] if len(path) else []
        drawn = draw_map(layers, centre, span, (MAP_PIXELS, MAP_PIXELS), self._pose, lines)
        Image.fromarray(drawn).save(file)
