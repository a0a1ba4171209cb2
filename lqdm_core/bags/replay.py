"""The nodes' whole pipeline, run on a bag."""

from collections import Counter, deque
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.bags.reader import Bag, Topics
from lqdm_core.errors import LqdmError
from lqdm_core.files import write_json
from lqdm_core.geometry.frame_tree import SECOND, nanoseconds
from lqdm_core.inference.segmenter import Segmenter
from lqdm_core.mapping import cells, grids
from lqdm_core.mapping.feed import LAYERS, Frame
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.pictures import draw_map, triptych
from lqdm_core.media.drawing import save_mask
from lqdm_core.media.frames import decode_colour
from lqdm_core.media.inputs import VideoWriter

HAZARDS_FORMAT_VERSION = 1
MASK_FOLDERS = {"liquid": "masks", "glass": "glass_masks"}
DATASET_NOTE = """Model-labelled: these masks were made by a model, and no person has checked them.
Correct them before you train on them. Pixel values are class ids, in the order of classes.txt.
"""


class Replay:
    """Of one camera. Its clock is the stamps in the bag, so the speed of inference is no matter."""

    def __init__(
        self,
        mapper: Mapper,
        models: dict[str, Segmenter],
        out: Path,
        rate: float,
        dataset_every: int,
    ) -> None:
        self.mapper, self.models, self.out = mapper, models, out
        self.rate, self.dataset_every = rate, dataset_every
        self.frames, self.mapped = 0, 0
        self.problems: Counter[str] = Counter()
        self._now = 0
        self._last_image: int | None = None
        self._undrawn: deque[tuple[int, Array, Array]] = deque()
        self._path: deque[Array] = deque(maxlen=20_000)
        self._pose: Array | None = None
        for layer, model in models.items():
            mapper.set_class_names("", layer, dict(enumerate(model.class_names)))

    def run(self, bag: Bag, topics: Topics) -> None:
        # Static transforms and the calibration hold from the start, wherever they were recorded.
        for _, _, message in bag.messages(bag.tf_topics("tf_static")):
            self.mapper.frames.add_message(message, static=True)
        first_info = next(bag.messages([topics.camera_info]))[2]
        rate = min(bag.count(topics.image) * SECOND / max(bag.duration, 1), self.rate or 60)
        wanted = [
            topics.image,
            topics.camera_info,
            *filter(None, [topics.depth]),
            *bag.tf_topics("tf"),
        ]
        offset = None  # from the time of recording to the clock of the stamps
        with closing(VideoWriter(self.out / "replay.mp4", max(rate, 1))) as self._video:
            for topic, time, message in tqdm(bag.messages(wanted), unit="message", disable=None):
                if topic == topics.image:
                    offset = nanoseconds(message.header.stamp) - time
                self._now = 0 if offset is None else time + offset
                self.mapper.set_time(self._now)
                if topic == topics.image:
                    self._segment(message)
                elif topic == topics.depth:
                    self.mapper.add_depth_message("", message, self._now)
                elif topic != topics.camera_info:
                    self.mapper.frames.add_message(message, static=False)
                if topic in (topics.image, topics.camera_info):
                    first_info = first_info if topic == topics.image else message
                    self.mapper.feeds[""].set_camera_info(first_info, self._now)
                self._step()
            self._now += round(max(self.mapper.settings.pose_wait, 0.3) * SECOND)
            self._step()
        if not self.mapped:
            causes = "; ".join(cause for cause, _ in self.problems.most_common(2))
            raise LqdmError(f"no frame of {topics.image} could be put on the map: {causes}")
        self._write_results()

    def _segment(self, message: Any) -> None:
        stamp = nanoseconds(message.header.stamp)
        since = None if self._last_image is None else stamp - self._last_image
        if self.rate and since is not None and 0 < since < 0.95 * SECOND / self.rate:
            return
        try:
            rgb = decode_colour(message)
            masks = {layer: model(rgb).labels for layer, model in self.models.items()}
        except LqdmError as error:
            self._note(str(error))
            return
        self._last_image = stamp
        for layer, mask in masks.items():
            self.mapper.add_mask("", layer, Frame(stamp, message.header.frame_id, mask, self._now))
        if self.dataset_every and self.frames % self.dataset_every == 0:
            self._export(f"{self.frames:06d}_{stamp}", rgb, masks)
        self.frames += 1
        shown = np.where(masks.get("glass", 0) > 0, 2, masks.get("liquid", 0) > 0).astype(np.uint8)
        self._undrawn.append((stamp, rgb, shown))

    def _step(self) -> None:
        streams = self.mapper.feeds[""].streams.values()
        before = sum(stream.dropped for stream in streams)
        self.mapped += bool(self.mapper.step(self._now))
        if sum(stream.dropped for stream in streams) > before:
            self._note(next((s.problem for s in streams if s.problem), "dropped"))
        # A frame is drawn once the map has had its say on it.
        while len(self._undrawn) > max((len(stream.waiting) for stream in streams), default=0):
            self._draw(*self._undrawn.popleft())

    def _note(self, problem: str) -> None:
        self.problems[
            problem if problem in self.problems or len(self.problems) < 8 else "others"
        ] += 1

    def _draw(self, stamp: int, rgb: Array, labels: Array) -> None:
        settings, note = self.mapper.settings, ""
        try:
            self._pose = self.mapper.frames.lookup(settings.map_frame, settings.floor_frame, stamp)
        except LqdmError:
            note = "no pose"
        centre = np.zeros(2) if self._pose is None else self._pose[:2, 3]
        if self._pose is not None and (
            not self._path or np.hypot(*(centre - self._path[-1])) > 0.1
        ):
            self._path.append(centre)
        layers = {layer: self.mapper.map.grid(layer, centre) for layer in LAYERS}
        picture = draw_map(layers, centre, 2 * settings.max_range, robot=self._pose)
        self._video.add(triptych(rgb, labels, picture, note))

    def _export(self, name: str, rgb: Array, masks: dict[str, Array]) -> None:
        root = self.out / "dataset"
        (root / "images").mkdir(parents=True, exist_ok=True)
        (root / "MODEL_LABELLED.txt").write_text(DATASET_NOTE, "utf-8")
        Image.fromarray(rgb).save(root / "images" / f"{name}.jpg", quality=95)
        for layer, mask in masks.items():
            folder = root / MASK_FOLDERS[layer]
            folder.mkdir(exist_ok=True)
            (folder / "classes.txt").write_text(
                "\n".join(self.models[layer].class_names) + "\n", "utf-8"
            )
            save_mask(folder / f"{name}.png", mask)

    def _write_results(self) -> None:
        hazard_map, settings = self.mapper.map, self.mapper.settings
        write_json(
            self.out / "hazards.json",
            {
                "format": "lqdm_ros.hazards",
                "format_version": HAZARDS_FORMAT_VERSION,
                "frame": settings.map_frame,
                "resolution": settings.resolution,
                "hazards": [asdict(hazard) for hazard in hazard_map.hazards()],
            },
        )
        costs = {layer: hazard_map.costs(layer) for layer in LAYERS}
        places = [cells.centres(layer.keys, settings.resolution) for layer in costs.values()]
        path = np.array(self._path).reshape(-1, 2)
        everything = np.vstack([*places, path, self.mapper.robot_xy])
        centre = (everything.min(axis=0) + everything.max(axis=0)) / 2
        span = float(np.ptp(everything, axis=0).max()) + 2
        cell = max(settings.resolution, span / 500)  # coarser for a long drive, so nothing vanishes
        layers = {
            layer: grids.window(
                grids.Costs(cells.containing(xy, cell), costs[layer].values), centre, span, cell
            )
            for layer, xy in zip(LAYERS, places, strict=True)
        }
        picture = draw_map(
            layers, centre, span, (1000, 1000), self._pose, [path] if len(path) else []
        )
        Image.fromarray(picture).save(self.out / "map.png")
