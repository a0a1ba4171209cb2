"""The nodes' whole pipeline, run on one camera of a bag. A frame is one of TF's."""

from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.bags.clock import BagClock
from lqdm_core.bags.reader import Bag
from lqdm_core.bags.results import Painter, write_hazards
from lqdm_core.bags.topics import Topics, calibrations
from lqdm_core.camera_topics import camera_info_topic, is_rectified
from lqdm_core.data.writer import DatasetWriter
from lqdm_core.errors import LqdmError
from lqdm_core.files import writer_into
from lqdm_core.geometry.frame_tree import SECOND, nanoseconds
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL
from lqdm_core.geometry.upright import turned
from lqdm_core.media.frames import decode_colour
from lqdm_core.media.inputs import VideoWriter
from lqdm_core.perception.layers import LayerModels
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.sensors.picture_check import PictureCheck
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import HAZARD_LAYERS, CameraSettings

MOUNTING_CURE = "give the camera's mounting with --height and --tilt"


@dataclass
class Options:
    rate: float  # most images a second; 0 for all
    camera: CameraSettings
    dataset_every: int = 0
    mounting: Array | None = None  # floor_from_camera, in place of the bag's


def missing_for_a_map(bag: Bag, topics: Topics) -> str | None:
    missing = []
    if not (topics.tf or topics.tf_static):
        missing.append("no TF, so the robot's poses are unknown: record /tf and /tf_static")
    if not topics.camera_info:
        others = ", ".join(calibrations(bag))
        cure = (
            f"name this camera's with --camera-info (it has: {others})" if others else "record it"
        )
        missing.append(f"no calibration on {camera_info_topic(topics.image)}: {cure}")
    return f"{bag.path} has {'; and '.join(missing)}" if missing else None


class Replay:
    """Its clock is the stamps in the bag, so the speed of inference is no matter."""

    def __init__(
        self, pipeline: HazardPipeline, models: LayerModels, topics: Topics, options: Options
    ) -> None:
        self.pipeline, self.models, self.topics, self.options = pipeline, models, topics, options
        self.images, self.mapped = 0, 0
        self.problems: Counter[str] = Counter()
        self._clock, self._check = BagClock(), PictureCheck()
        self._info: Any = None
        self._last_image: int | None = None
        self._undrawn: deque[tuple[int, Array, dict[str, Array]]] = deque()
        for layer, class_names in models.class_names.items():
            pipeline.add_class_names("", layer, dict(enumerate(class_names)))

    def run(self, bag: Bag, out: Path) -> None:
        """Writes no map if no image could be placed: see `mapped`."""
        topics = self.topics
        # Static transforms and the calibration hold from the start, wherever they were recorded.
        for _, _, message in bag.messages(_given(topics.tf_static)):
            self.pipeline.add_transforms(message, static=True)
        self._info = next((item[2] for item in bag.messages(_given(topics.camera_info))), None)
        rate = min(bag.count(topics.image) * SECOND / max(bag.duration, 1), self.options.rate or 60)
        wanted = _given(topics.image, topics.camera_info, topics.depth, topics.tf)
        self._dataset = DatasetWriter(writer_into(out / "dataset"), self.models.class_names)
        with closing(VideoWriter(out / "replay.mp4", max(rate, 1))) as video:
            self._painter = Painter(self.pipeline, video)
            for topic, recorded, message in tqdm(
                bag.messages(wanted), unit="message", disable=None
            ):
                self._take(topic, recorded, message)
                self._step(self._clock.now)
            self._step(self._clock.now + round(max(self.pipeline.settings.pose_wait, 0.3) * SECOND))
        self._dataset.close()
        if self.mapped:
            write_hazards(out / "hazards.json", self.pipeline)
            self._painter.save_map(out / "map.png")

    def why_unmapped(self) -> str:
        causes = "; ".join(cause for cause, _ in self.problems.most_common(2))
        if not self.topics.tf_static and self.options.mounting is None:
            causes += f". The bag has no /tf_static: {MOUNTING_CURE}"
        return f"no image of {self.topics.image} could be put on the map: {causes}"

    def _take(self, topic: str, recorded: int, message: Any) -> None:
        if topic == self.topics.camera_info:
            self._info = message
        elif topic == self.topics.depth:
            self.pipeline.add_depth("", Stamped.of(message, self._clock.now))
        elif topic == self.topics.tf:
            self.pipeline.add_transforms(message, static=False)
        elif not self._clock.accepts(nanoseconds(message.header.stamp), recorded):
            self._note("its stamp is out of order")
        else:
            try:
                self._segment(message, self._clock.now)
            except LqdmError as error:
                self._note(str(error))

    def _segment(self, message: Any, stamp: int) -> None:
        rate, every = self.options.rate, self.options.dataset_every
        since = None if self._last_image is None else stamp - self._last_image
        if rate and since is not None and 0 < since < 0.95 * SECOND / rate:
            return
        rgb, frame = decode_colour(message), message.header.frame_id
        if self.options.mounting is not None:
            frame = frame or "camera"
            self._mount(frame, self.options.mounting)
        picture = self._check(rgb, is_rectified(self.topics.image))
        self.pipeline.add_picture_info("", Stamped(stamp, frame, picture, stamp))
        if self._info is not None:
            self.pipeline.add_camera_info("", self._info, stamp)
        turns = self.pipeline.quarter_turns("") or 0
        upright = turned(rgb, turns)
        masks = {layer: result.labels for layer, result in self.models(upright).items()}
        for layer, mask in masks.items():
            self.pipeline.add_mask("", layer, Stamped(stamp, frame, turned(mask, -turns), stamp))
        if every and self.images % every == 0:
            self._dataset.add(f"{self.images:06d}_{stamp}", upright, masks)
        self.images, self._last_image = self.images + 1, stamp
        self._undrawn.append((stamp, upright, masks))

    def _mount(self, frame: str, mounting: Array) -> None:
        camera = self.options.camera
        pose = mounting if camera.frame_is_optical else mounting @ BODY_FROM_OPTICAL.T
        link = self.pipeline.settings.floor_frame, camera.camera_frame or frame
        self.pipeline.add_transform(*link, pose)

    def _step(self, now: int) -> None:
        layer = next(layer for layer in HAZARD_LAYERS if layer in self.models.class_names)
        before, _ = self.pipeline.dropped_masks("", layer)  # an image has a mask in each layer
        outputs = self.pipeline.step(now)
        self.mapped += bool(outputs.mapped)
        self._painter.update(outputs)
        dropped, problem = self.pipeline.dropped_masks("", layer)
        for _ in range(dropped - before):
            self._note(problem or "dropped")
        # An image is drawn once the map has had its say on it.
        while len(self._undrawn) > self.pipeline.pending_masks:
            self._painter.add(*self._undrawn.popleft())

    def _note(self, problem: str) -> None:
        is_listed = problem in self.problems or len(self.problems) < 8
        self.problems[problem if is_listed else "others"] += 1


def _given(*topics: str | None) -> list[str]:
    return [topic for topic in topics if topic]
