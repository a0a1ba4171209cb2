"""The nodes' whole pipeline, run on one camera of a bag."""

from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lqdm_core.common.arrays import Array
from lqdm_core.common.camera_topics import camera_info_topic
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import writer_into
from lqdm_core.common.media.bags import Bag, Topics, calibrations
from lqdm_core.common.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.common.media.inputs import VideoWriter
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.camera import clock_mismatch, turned
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL
from lqdm_core.learning.data.writer import DatasetWriter
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.outputs import Outputs
from lqdm_core.mapping.pipeline import CLOCK_JUMP, HazardPipeline
from lqdm_core.mapping.reports.reporter import Reporter
from lqdm_core.mapping.settings import HAZARD_LAYERS, CameraSettings
from lqdm_core.segmentation.camera_segmenter import CameraSegmenter, Results
from lqdm_core.segmentation.segmenter import LayerModels
from lqdm_core.tools.replay_results import (
    BackgroundWorker,
    HazardsInTheWay,
    ReplayDrawing,
    write_hazards,
)

MAX_CLOCK_RATE = 10  # a simulation may run this many times as fast as the recorder's clock

MOUNTING_CURE = (
    "give the camera's mounting with --height and --tilt or, if this is one file of a split bag, "
    "give its folder"
)
MAX_VIDEO_RATE = 60  # frames a second
MIN_PERIOD_SHARE = 0.95  # so that jitter skips no frame of a camera that runs at the very rate
MIN_LAST_WAIT_S = 0.3  # the clock runs on after the last message, so that waiting masks are settled
MAX_PROBLEMS = 8  # named kinds. A message may hold a number, and so differ each time


class BagClock:
    """A replay's clock: the stamps of the bag's images, less any stray one."""

    def __init__(self) -> None:
        self.now = 0
        self._recorded: int | None = None
        self._stray: int | None = None  # the last image's stamp, if it was not believed

    def accepts(self, stamp: int, recorded: int) -> bool:
        """Returns whether the stamp is believed, and if so takes it as the time.

        One image out of order is a late message. Two in a row are a clock that was set.
        """
        gap = stamp - self.now
        follows_stray = self._stray is not None and stamp > self._stray
        was_clock_set = follows_stray and abs(gap) > CLOCK_JUMP
        if not (was_clock_set or self._is_in_order(gap, recorded)):
            self._stray = stamp
            return False
        self.now = stamp
        self._recorded = recorded
        self._stray = None
        return True

    def _is_in_order(self, gap: int, recorded: int) -> bool:
        if self._recorded is None:
            return True
        return 0 <= gap <= CLOCK_JUMP + MAX_CLOCK_RATE * (recorded - self._recorded)


@dataclass
class Options:
    rate: float  # the maximum, in images a second; 0 for all
    camera: CameraSettings
    dataset_every: int = 0
    mounting: Array | None = None  # floor_from_camera, in place of the bag's


def missing_for_a_map(bag: Bag, topics: Topics) -> str | None:
    """Returns what the bag lacks and how to mend that, or None."""
    missing = []
    if not (topics.tf or topics.tf_static):
        missing.append("no TF, so the robot's poses are unknown: record /tf and /tf_static")
    if not topics.camera_info:
        cure = "record it"
        if others := ", ".join(calibrations(bag)):
            cure = f"name this camera's with --camera-info (it has: {others})"
        missing.append(f"no calibration on {camera_info_topic(topics.image)}: {cure}")
    return f"{bag.path} has {'; and '.join(missing)}" if missing else None


class Replay:
    """Its clock is the stamps in the bag, so the speed of inference is no matter.

    `_mapper` feeds the pipeline, in the bag's order, while the next image is segmented.
    """

    def __init__(
        self, pipeline: HazardPipeline, models: LayerModels, topics: Topics, options: Options
    ) -> None:
        self.pipeline = pipeline
        self.models = models
        self.topics = topics
        self.options = options
        self.images = 0
        self.mapped = 0  # steps that put a mask on the map
        self.problems: Counter[str] = Counter()
        self.in_the_way = HazardsInTheWay()
        self.has_stamps = True
        self._clock = BagClock()
        self._decoder = CameraDecoder()
        self._segmenter = CameraSegmenter(models)
        self._mapper = BackgroundWorker()
        self._knows_mounting = False
        self._tf_ahead: int | None = None  # odometry's stamps, less the times of their recording
        self._last_image: int | None = None
        self._undrawn: deque[tuple[int, Array, dict[str, Array]]] = deque()
        for layer, class_names in models.class_names.items():
            pipeline.add_class_names("", layer, dict(enumerate(class_names)))

    def run(self, bag: Bag, out: Path) -> None:
        """Writes the results into `out`, but no map if no image could be placed: see `mapped`."""
        self._read_ahead(bag)
        self._dataset = DatasetWriter(writer_into(out / "dataset"), self.models.class_names)
        self._reporter = Reporter(out / "reports")
        recorded_rate = bag.count(self.topics.image) * SECOND / max(bag.duration, 1)
        video_rate = min(recorded_rate, self.options.rate or MAX_VIDEO_RATE)
        video = VideoWriter(out / "replay.mp4", max(video_rate, 1))
        self._drawing = ReplayDrawing(self.pipeline, video)
        with closing(video), closing(self._drawing), closing(self._mapper):
            self._play(bag)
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

    def _read_ahead(self, bag: Bag) -> None:
        """Takes what holds from the start, wherever it was recorded."""
        for _, _, message in bag.messages(_given(self.topics.tf_static)):
            self.pipeline.add_transforms(message, static=True)
        infos = bag.messages(_given(self.topics.camera_info))
        self._segmenter.camera_info = next((message for _, _, message in infos), None)
        for _, recorded, message in bag.messages(_given(self.topics.tf)):
            self._follow_tf_clock(message, recorded)
            if self._tf_ahead is not None:
                break

    def _play(self, bag: Bag) -> None:
        topics = self.topics
        wanted = _given(topics.image, topics.camera_info, topics.depth, topics.tf, topics.map)
        recorded = 0
        for topic, recorded, message in tqdm(bag.messages(wanted), unit="message", disable=None):
            self._take(topic, recorded, message)
            self._mapper.queue(self._step, self._clock.now)
        self._take_frames(self._decoder.flush(), recorded)
        last_wait = round(max(self.pipeline.settings.pose_wait, MIN_LAST_WAIT_S) * SECOND)
        self._mapper.submit(self._step, self._clock.now + last_wait)

    def _take(self, topic: str, recorded: int, message: Any) -> None:
        if topic == self.topics.camera_info:
            self._segmenter.camera_info = message
        elif topic == self.topics.depth:
            depth = Stamped.of(message, self._clock.now)
            stamp = nanoseconds(message.header.stamp) or self._on_tf_clock(recorded)
            self._mapper.queue(self.pipeline.add_depth, "", depth._replace(stamp=stamp))
        elif topic == self.topics.map:
            self._mapper.queue(self.pipeline.add_static_map, message)
        elif topic == self.topics.tf:
            self._mapper.queue(self.pipeline.add_transforms, message, False)
            self._follow_tf_clock(message, recorded)
        else:
            try:
                frames = self._decoder(message)
            except LqdmError as error:
                self._mapper.queue(self._note, str(error))
            else:
                self._take_frames(frames, recorded)

    def _follow_tf_clock(self, message: Any, recorded: int) -> None:
        odom_frame = self.pipeline.settings.map_frame.lstrip("/")
        for transform in message.transforms:
            if transform.header.frame_id.lstrip("/") == odom_frame:
                self._tf_ahead = nanoseconds(transform.header.stamp) - recorded
                return

    def _on_tf_clock(self, recorded: int) -> int:
        return recorded + (self._tf_ahead or 0)

    def _take_frames(self, frames: list[CameraFrame], recorded: int) -> None:
        arrived = self._on_tf_clock(recorded)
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
        if not self.options.rate or self._last_image is None:
            return True
        is_too_soon = 0 < stamp - self._last_image < MIN_PERIOD_SHARE * SECOND / self.options.rate
        return not is_too_soon

    def _follow_mounting(self, frame_id: str) -> str:
        """Returns the camera's frame. An error here is the mapper's, and ends the replay."""
        if self.options.mounting is not None:
            frame_id = frame_id or "camera"
            self._mapper.queue(self._mount, frame_id, self.options.mounting)
        if not self._knows_mounting:  # it may be among the queued transforms
            self._mapper.start()
        self._mapper.wait()
        turns = self.pipeline.quarter_turns("", frame_id)
        self._knows_mounting = turns is not None
        self._segmenter.quarter_turns = turns or 0
        self._mapper.start()
        return frame_id

    def _segment(self, frame: CameraFrame, frame_id: str, arrived: int) -> None:
        every = self.options.dataset_every
        stamp = frame.stamp
        segmenter = self._segmenter
        turns = segmenter.quarter_turns
        is_kept = bool(every) and self.images % every == 0
        rgb, picture, results, _ = segmenter(frame, self.topics.image, full_size=is_kept)
        upright = turned(rgb, turns)
        masks = {layer: turned(result.labels, turns) for layer, result in results.items()}
        if is_kept:
            self._dataset.add(f"{self.images:06d}_{stamp}", upright, masks)
        self.images += 1
        self._last_image = stamp
        self._mapper.queue(self._undrawn.append, (stamp, upright, masks))
        max_skew = self.pipeline.settings.stale_after * SECOND
        if self._tf_ahead is not None and abs(arrived - stamp) > max_skew:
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
        settings = self.pipeline.settings
        pose = mounting.copy() if camera.frame_is_optical else mounting @ BODY_FROM_OPTICAL.T
        pose[2, 3] -= settings.floor_frame_height
        self.pipeline.add_transform(settings.floor_frame, camera.camera_frame or frame, pose)

    def _step(self, now: int) -> None:
        layer = next(layer for layer in HAZARD_LAYERS if layer in self.models.class_names)
        before, _ = self.pipeline.dropped_masks("", layer)  # an image has a mask in each layer
        outputs = self.pipeline.step(now)
        self._drawing.update(outputs)
        if outputs.hazards:
            self.in_the_way.add_hazards(outputs.hazards.content, self.pipeline.odom_from_anchor)
        if outputs.mapped:
            self.mapped += 1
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
        is_listed = problem in self.problems or len(self.problems) < MAX_PROBLEMS
        self.problems[problem if is_listed else "others"] += 1


def _given(*topics: str | None) -> list[str]:
    return [topic for topic in topics if topic]
