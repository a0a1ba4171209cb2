"""What a replay leaves: a video, an image of the map, hazards.json, and the hazards in the way."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import write_json
from lqdm_core.common.media.inputs import VideoWriter
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import polygon_distance
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.hazards.hazard import HazardSummary
from lqdm_core.mapping.hazards.hazard_map import USUAL_ROBOT
from lqdm_core.mapping.outputs import Outputs
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_core.mapping.settings import HAZARD_LAYERS, LAYERS
from lqdm_core.tools.map_drawing import PANEL, draw_map, triptych

MAX_QUEUED = 200  # each job holds a message in memory

HAZARDS_FORMAT_VERSION = 1
PATH_STEP_M = 0.1
MAX_PATH_POINTS = 20_000  # the last 2 km
MAP_PIXELS = 1000  # along each side
MAP_BORDER_M = 1.0

MIN_STEP_M = 0.05  # a shorter step may be the jitter of a robot that stands
MAX_STEP_M = 1.0  # a longer step is a leap of odometry, and no driving
AHEAD_M = 1.0  # a hazard that goes when the robot is this near would still have stopped it


class BackgroundWorker:
    """Maps, draws and writes while the next image is segmented.

    It takes one batch at a time, so memory stays bounded. A job's error is raised by a later call.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._batch: Future[None] | None = None
        self._queued: list[Callable[[], None]] = []

    def queue(self, work: Callable[..., None], *arguments: Any) -> None:
        self._queued.append(partial(work, *arguments))
        if len(self._queued) == MAX_QUEUED:
            self.start()

    def start(self) -> None:
        """Waits for the last batch, and starts the queued jobs as the next."""
        self.wait()
        self._batch = self._pool.submit(_run, self._queued)
        self._queued = []

    def submit(self, work: Callable[..., None], *arguments: Any) -> None:
        self.queue(work, *arguments)
        self.start()

    def wait(self) -> None:
        batch = self._batch
        self._batch = None  # so that its error is raised only once
        if batch:
            batch.result()

    def close(self) -> None:
        self._pool.shutdown()
        self.wait()


def _run(jobs: list[Callable[[], None]]) -> None:
    for job in jobs:
        job()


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


class HazardsInTheWay:
    """Counts the hazards that lay in the way that a recorded robot drove."""

    def __init__(self) -> None:
        self.metres = 0.0
        self.ids: set[int] = set()
        self._place: Array | None = None
        self._listed: set[int] = set()
        # By id: the outline in the anchor frame, and the metres driven when it was last listed.
        self._outlines: dict[int, tuple[Array, float]] = {}

    def add_hazards(self, hazards: list[HazardSummary], odom_from_anchor: Array) -> None:
        self._listed = {hazard.id for hazard in hazards}
        for hazard in hazards:
            outline = move_xy(invert(odom_from_anchor), np.array(hazard.outline))
            self._outlines[hazard.id] = outline, self.metres

    def add_place(self, xy: Array) -> None:
        """Takes the robot's newest place in the anchor frame."""
        if self._place is not None:
            step = float(np.hypot(*(xy - self._place)))
            if step < MIN_STEP_M:
                return
            if step < MAX_STEP_M:
                self.metres += step
        self._place = xy
        for hazard_id, (outline, listed_at) in list(self._outlines.items()):
            if hazard_id in self._listed:
                self._outlines[hazard_id] = outline, self.metres
            elif self.metres - listed_at > AHEAD_M:
                del self._outlines[hazard_id]
                continue
            if _is_under_robot(outline, xy):
                self.ids.add(hazard_id)

    @property
    def summary(self) -> str:
        line = f"{len(self.ids)} hazards lay in the {self.metres:.1f} m that the robot drove"
        return f"{line}: {100 * len(self.ids) / self.metres:.1f} per 100 m" if self.metres else line


def _is_under_robot(outline: Array, xy: Array) -> bool:
    from_box = xy - xy.clip(outline.min(axis=0), outline.max(axis=0))
    if np.abs(from_box).max() >= USUAL_ROBOT.radius:  # the quick test rules out nearly all
        return False
    return bool(polygon_distance(outline, xy) < USUAL_ROBOT.radius)
