"""The nodes' whole pipeline, run on one camera of a bag."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.background import BackgroundWorker
from lqdm_core.bags.clock import BagClock
from lqdm_core.bags.hazards_in_the_way import HazardsInTheWay
from lqdm_core.bags.reader import Bag
from lqdm_core.bags.results import ReplayDrawing, write_hazards
from lqdm_core.bags.topics import Topics, calibrations
from lqdm_core.camera_segmenter import CameraSegmenter
from lqdm_core.camera_topics import camera_info_topic
from lqdm_core.data.writer import DatasetWriter
from lqdm_core.errors import LqdmError
from lqdm_core.files import writer_into
from lqdm_core.geometry.frame_tree import SECOND, nanoseconds
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL
from lqdm_core.geometry.upright import turned
from lqdm_core.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.media.inputs import VideoWriter
from lqdm_core.outputs import Outputs
from lqdm_core.perception.layers import LayerModels
from lqdm_core.perception.wide_lens import Results
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.reports.reporter import Reporter
from lqdm_core.sensors.camera_check import clock_mismatch
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import HAZARD_LAYERS, CameraSettings

MOUNTING_CURE = (
    "give the camera's mounting with --height and --tilt or, if this is one file of a split bag, "
    "give its folder"
)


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
    """Its clock is the stamps in the bag, so the speed of inference is no matter.

    `_mapper` feeds the pipeline, in the bag's order, while the next image is segmented.
    """

    def __init__(
        self, pipeline: HazardPipeline, models: LayerModels, topics: Topics, options: Options
    ) -> None:
        self.pipeline, self.models, self.topics, self.options = pipeline, models, topics, options
        self.images, self.mapped = 0, 0
        self.problems: Counter[str] = Counter()
        self.in_the_way = HazardsInTheWay()
        self.has_stamps = True
        self._clock, self._decoder = BagClock(), CameraDecoder()
        self._segmenter, self._mapper = CameraSegmenter(models), BackgroundWorker()
        self._knows_mounting = False
        self._tf_ahead: int | None = None  # odometry's stamps, less the times of their recording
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
        infos = bag.messages(_given(topics.camera_info))
        self._segmenter.camera_info = next((message for _, _, message in infos), None)
        self._tf_ahead = next(self._clock_offsets(bag.messages(_given(topics.tf))), None)
        rate = min(bag.count(topics.image) * SECOND / max(bag.duration, 1), self.options.rate or 60)
        wanted = _given(topics.image, topics.camera_info, topics.depth, topics.tf, topics.map)
        self._dataset = DatasetWriter(writer_into(out / "dataset"), self.models.class_names)
        self._reporter = Reporter(out / "reports")
        video = VideoWriter(out / "replay.mp4", max(rate, 1))
        self._drawing = ReplayDrawing(self.pipeline, video)
        with closing(video), closing(self._drawing), closing(self._mapper):
            recorded = 0
            for topic, recorded, message in tqdm(
                bag.messages(wanted), unit="message", disable=None
            ):
                self._take(topic, recorded, message)
                self._mapper.queue(self._step, self._clock.now)
            self._take_frames(self._decoder.flush(), recorded)
            last_wait = round(max(self.pipeline.settings.pose_wait, 0.3) * SECOND)
            self._mapper.submit(self._step, self._clock.now + last_wait)
        self._dataset.close()
        self._report(self.pipeline.finish())
        if self._reporter.problem:
            raise LqdmError(self._reporter.problem)
        if self.mapped:
            write_hazards(out / "hazards.json", self.pipeline)
            self._drawing.save_map(out / "map.png")

    def why_unmapped(self) -> str:
        causes = "; ".join(cause for cause, _ in self.problems.most_common(2))
        if not self.topics.tf_static and self.options.mounting is None:
            causes += f". The bag has no /tf_static: {MOUNTING_CURE}"
        return f"no image of {self.topics.image} could be put on the map: {causes}"

    def _take(self, topic: str, recorded: int, message: Any) -> None:
        if topic == self.topics.camera_info:
            self._segmenter.camera_info = message
        elif topic == self.topics.depth:
            depth = Stamped.of(message, self._clock.now)
            stamp = nanoseconds(message.header.stamp) or recorded + (self._tf_ahead or 0)
            self._mapper.queue(self.pipeline.add_depth, "", depth._replace(stamp=stamp))
        elif topic == self.topics.map:
            self._mapper.queue(self.pipeline.add_static_map, message)
        elif topic == self.topics.tf:
            self._mapper.queue(self.pipeline.add_transforms, message, False)
            self._tf_ahead = next(self._clock_offsets([(topic, recorded, message)]), self._tf_ahead)
        else:
            try:
                frames = self._decoder(message)
            except LqdmError as error:
                self._mapper.queue(self._note, str(error))
            else:
                self._take_frames(frames, recorded)

    def _clock_offsets(self, messages: Iterable[tuple[str, int, Any]]) -> Iterator[int]:
        for _, recorded, message in messages:
            for item in message.transforms:
                if item.header.frame_id.lstrip("/") == self.pipeline.settings.map_frame.lstrip("/"):
                    yield nanoseconds(item.header.stamp) - recorded

    def _take_frames(self, frames: list[CameraFrame], recorded: int) -> None:
        arrived = recorded + (self._tf_ahead or 0)  # by TF's clock
        for frame in frames:
            self.has_stamps = frame.stamp != 0
            if not self._clock.accepts(frame.stamp or arrived, recorded):
                self._mapper.queue(self._note, "its stamp is out of order")
            elif self._is_due(self._clock.now):
                frame_id = self._follow_mounting(frame.frame_id)
                try:
                    self._segment(frame._replace(stamp=self._clock.now), frame_id, arrived)
                except LqdmError as error:
                    self._mapper.queue(self._note, str(error))

    def _is_due(self, stamp: int) -> bool:
        rate, last = self.options.rate, self._last_image
        return not rate or last is None or not 0 < stamp - last < 0.95 * SECOND / rate

    def _follow_mounting(self, frame_id: str) -> str:
        """Returns the camera's frame. An error here is the mapper's, and ends the replay."""
        if self.options.mounting is not None:
            frame_id = frame_id or "camera"
            self._mapper.queue(self._mount, frame_id, self.options.mounting)
        if not self._knows_mounting:
            self._mapper.start()
        self._mapper.wait()
        turns = self.pipeline.quarter_turns("", frame_id)
        self._knows_mounting, self._segmenter.quarter_turns = turns is not None, turns or 0
        self._mapper.start()
        return frame_id

    def _segment(self, frame: CameraFrame, frame_id: str, arrived: int) -> None:
        every, stamp, segmenter = self.options.dataset_every, frame.stamp, self._segmenter
        turns = segmenter.quarter_turns
        is_kept = bool(every) and self.images % every == 0
        rgb, picture, results, _ = segmenter(frame, self.topics.image, full_size=is_kept)
        upright = turned(rgb, turns)
        masks = {layer: turned(result.labels, turns) for layer, result in results.items()}
        if is_kept:
            self._dataset.add(f"{self.images:06d}_{stamp}", upright, masks)
        self.images, self._last_image = self.images + 1, stamp
        self._mapper.queue(self._undrawn.append, (stamp, upright, masks))
        too_far = self.pipeline.settings.stale_after * SECOND
        if self._tf_ahead is not None and abs(arrived - stamp) > too_far:
            raise LqdmError(clock_mismatch(stamp, arrived, "the TF that was recorded with them"))
        seen = Stamped(stamp, frame_id, picture, stamp)
        self._mapper.queue(self._add_masks, frame, seen, segmenter.camera_info, results)

    def _add_masks(
        self, frame: CameraFrame, picture: Stamped, camera_info: Any, results: Results
    ) -> None:
        stamp = frame.stamp
        self._reporter.frames[""].add(frame)
        self._reporter.frames[""].was_segmented(stamp)
        self.pipeline.add_picture_info("", picture)
        if camera_info is not None:
            self.pipeline.add_camera_info("", camera_info, stamp)
        for layer, result in results.items():
            self.pipeline.add_mask("", layer, picture._replace(content=result.labels))

    def _mount(self, frame: str, mounting: Array) -> None:
        camera = self.options.camera
        pose = mounting if camera.frame_is_optical else mounting @ BODY_FROM_OPTICAL.T
        pose = pose.copy()
        pose[2, 3] -= self.pipeline.settings.floor_frame_height
        link = self.pipeline.settings.floor_frame, camera.camera_frame or frame
        self.pipeline.add_transform(*link, pose)

    def _step(self, now: int) -> None:
        layer = next(layer for layer in HAZARD_LAYERS if layer in self.models.class_names)
        before, _ = self.pipeline.dropped_masks("", layer)  # an image has a mask in each layer
        outputs = self.pipeline.step(now)
        self.mapped += bool(outputs.mapped)
        self._drawing.update(outputs)
        if outputs.hazards:
            self.in_the_way.add_hazards(outputs.hazards.content, self.pipeline.odom_from_anchor)
        if outputs.mapped:
            self.in_the_way.add_place(self.pipeline.place)
        self._report(outputs)
        dropped, problem = self.pipeline.dropped_masks("", layer)
        for _ in range(dropped - before):
            self._note(problem or "dropped")
        # An image is drawn once the map has had its say on it.
        while len(self._undrawn) > self.pipeline.pending_masks:
            self._drawing.add(*self._undrawn.popleft())

    def _report(self, outputs: Outputs) -> None:
        self._reporter.add_views(outputs.views)
        self._reporter.add_changes(outputs.changes)

    def _note(self, problem: str) -> None:
        is_listed = problem in self.problems or len(self.problems) < 8
        self.problems[problem if is_listed else "others"] += 1


def _given(*topics: str | None) -> list[str]:
    return [topic for topic in topics if topic]
