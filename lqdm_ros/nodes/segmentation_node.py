"""Camera images in, masks out."""

import math
import sys
import threading
import time
from collections import deque
from statistics import median
from typing import Any, Literal, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from pydantic import Field
from sensor_msgs.msg import Image
from std_msgs.msg import UInt8
from vision_msgs.msg import LabelInfo

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.drawing import overlay
from lqdm_core.common.media.frames import OUTPUT_IMAGES
from lqdm_core.common.validation import Strict
from lqdm_core.segmentation.camera_segmenter import CameraSegmenter
from lqdm_core.segmentation.image_check import BLIND_REASONS
from lqdm_core.segmentation.runtimes.devices import Precision
from lqdm_core.segmentation.segmenter import LayerModels
from lqdm_ros.support import messages
from lqdm_ros.support.image_subscription import (
    ImageSubscription,
    NewestWorker,
    receive_large_frames,
)
from lqdm_ros.support.managed import ERROR, OK, WARN, Health, ManagedNode, Parameters, run_node
from lqdm_ros.support.subscriptions import LATCHED, image_candidates

MAX_SILENCE_S = 3.0  # without an image, before the diagnostics say so
MAX_INFERENCE_S = 10.0  # a frame that takes longer has hung
RATE_WINDOW_S = 5.0
# At 1 m/s that is a frame every 10 cm, and the map confirms a hazard from two.
CPU_RATE_HZ = 10.0
MODEL_DESCRIPTION = "A starter's name, such as 'starter_kinds', a model file, or '' for none"


class SegmentationSettings(Strict):
    liquid_model: str = Field("starter", description=MODEL_DESCRIPTION)
    glass_model: str = Field("starter", description=MODEL_DESCRIPTION)
    floor_model: str = Field("starter", description=MODEL_DESCRIPTION)
    device: str = Field("auto", description="auto, cpu, cuda[:N], or tensorrt[:N] for ONNX")
    precision: Precision = Field("auto", description="auto, float32, float16, bfloat16 or int8")
    threads: int = Field(0, ge=0, le=256, description="CPU threads for inference; 0 is automatic")
    max_rate: float = Field(
        0.0, ge=0, le=1000, description="Frames a second; 0 is 10 on a CPU, and no limit on a GPU"
    )
    image_transport: Literal["auto", "raw", "compressed"] = Field(
        "auto", description="auto takes raw while it arrives, and else compressed or video"
    )


class _Timing(NamedTuple):
    ended_at: float
    inference_s: float
    other_work_s: float


class SegmentationNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("segmentation_node")
        fixed = SegmentationSettings.model_fields
        self._settings = Parameters(self, SegmentationSettings, fixed, lambda: self.is_configured)
        self._models: LayerModels
        self._outputs: dict[str, Any] = {}
        self._lock = threading.Lock()  # guards the timings, which the worker writes
        self._timings: deque[_Timing] = deque(maxlen=30)
        self._arrivals: deque[float] = deque(maxlen=60)
        self._segmented = 0
        self._dropped = 0
        self._busy_since: float | None = None
        self._problem = ""
        self._problem_at = -math.inf
        self._blindness = ""
        self._hazard_nodes: dict[str, int] = {}  # how many subscribe to each mask

    def configure(self) -> None:
        settings = self._settings.value
        # In this order, since the hazard node holds each mask back until it has those before it.
        files = {
            "floor": settings.floor_model,
            "glass": settings.glass_model,
            "liquid": settings.liquid_model,
        }
        self._models = LayerModels.load(
            files, settings.device, settings.precision, settings.threads, spare_cores=True
        )
        self.on_cleanup_do.callback(self._models.segmenters.clear)
        if not self._models.segmenters.keys() - {"floor"}:
            raise LqdmError("no model: set liquid_model or glass_model")
        self._models.warm_up()
        self._picture_info = self.advertise(DiagnosticArray, "picture_info", 5)
        self._outputs.clear()
        for layer in self._models.segmenters:
            labels = f"{layer}/label_info"
            self._outputs[labels] = self.advertise(LabelInfo, labels, LATCHED)
            for topic in (f"{layer}/{name}" for name in OUTPUT_IMAGES):
                self._outputs[topic] = self.advertise(Image, topic, 2)

    def activate(self) -> None:
        self._segmenter = CameraSegmenter(self._models)
        turns = [(self.resolve_topic_name("quarter_turns"), UInt8)]
        self.subscribe(turns, self._on_turns, 1, latched=True)
        for layer, class_names in self._models.class_names.items():
            info = messages.label_info(class_names, messages.header(self.now(), ""))
            self._outputs[f"{layer}/label_info"].publish(info)
        self._worker = NewestWorker(self._process, self._max_rate())
        self.on_deactivate_do.callback(self._worker.stop)
        raw, *compressed = image_candidates(self, "image")
        by_transport = {"auto": [raw, *compressed], "raw": [raw], "compressed": compressed}
        candidates = by_transport[self._settings.value.image_transport]
        self._images = ImageSubscription(self, candidates, self._on_frame, self._on_fault)
        self.on_deactivate_do.callback(self._images.close)
        self.create_active_timer(0.5, self._follow_graph)
        running = ", ".join(f"{layer} on {where}" for layer, where in self._runs_on().items())
        self.get_logger().info(f"active: {running}")

    def _max_rate(self) -> float:
        uses_cpu = any(where.lower().startswith("cpu") for where in self._runs_on().values())
        return self._settings.value.max_rate or (CPU_RATE_HZ if uses_cpu else math.inf)

    def _runs_on(self) -> dict[str, str]:
        return {layer: model.runs_on for layer, model in self._models.segmenters.items()}

    def _follow_graph(self) -> None:
        self._images.refresh()
        for topic in (f"{layer}/mask" for layer in self._models.segmenters):
            subscribers = self.get_subscriptions_info_by_topic(self._outputs[topic].topic_name)
            self._hazard_nodes[topic] = [end.node_name for end in subscribers].count("hazard_node")

    def _on_turns(self, message: UInt8) -> None:
        self._segmenter.quarter_turns = message.data

    def _on_frame(self, frame: CameraFrame) -> None:
        self._arrivals.append(time.monotonic())
        self._worker.offer(frame)

    def _on_fault(self, error: Exception) -> None:
        self._dropped += 1
        self._problem = str(error) if isinstance(error, LqdmError) else repr(error)
        self._problem_at = time.monotonic()

    def _process(self, frame: CameraFrame) -> None:
        start = time.monotonic()
        self._busy_since = start
        try:
            inference = self._segment(frame)
        except Exception as error:  # whatever a frame does, the next one gets its chance
            self._on_fault(error)
        else:
            self._segmented += 1
            end = time.monotonic()
            with self._lock:
                self._timings.append(_Timing(end, inference, end - start - inference))
        self._busy_since = None

    def _segment(self, frame: CameraFrame) -> float:
        """Publishes the frame's masks, and returns the seconds that the models took."""
        # The hazard node takes masks of any size. For anyone else they have the camera's.
        watched = {
            topic
            for topic, publisher in self._outputs.items()
            if publisher.get_subscription_count() > self._hazard_nodes.get(topic, 0)
            and not topic.endswith("label_info")
        }
        boundaries = [layer for layer in self._models.segmenters if f"{layer}/boundary" in watched]
        self._segmenter.camera_info = self._images.camera_info
        rgb, picture, results, inference = self._segmenter(
            frame, self._images.topic, bool(watched), boundaries
        )
        self._blindness = BLIND_REASONS.get(picture.quality, "")
        header = messages.header(frame.stamp, frame.frame_id)
        self._picture_info.publish(messages.picture_info(picture, header))
        for layer, result in results.items():
            self._outputs[f"{layer}/mask"].publish(messages.image(result.labels, "mono8", header))
        for layer, result in results.items():
            extras = {
                f"{layer}/confidence": result.confidence,
                f"{layer}/boundary": result.boundary,
            }
            if f"{layer}/overlay" in watched:
                extras[f"{layer}/overlay"] = overlay(rgb, result.labels)
            for topic, pixels in extras.items():
                if topic in watched and pixels is not None:
                    encoding = "mono8" if pixels.ndim == 2 else "rgb8"
                    self._outputs[topic].publish(messages.image(pixels, encoding, header))
        return inference

    def health(self) -> Health:
        now = time.monotonic()
        with self._lock:
            timings = list(self._timings) or [_Timing(-math.inf, 0, 0)]
        values = {
            "input_rate_hz": _rate(list(self._arrivals), now),
            "output_rate_hz": _rate([timing.ended_at for timing in timings], now),
            "inference_ms": round(1000 * median(timing.inference_s for timing in timings), 1),
            "other_work_ms": round(1000 * median(timing.other_work_s for timing in timings), 1),
            "received": self._images.received,
            "segmented": self._segmented,
            "dropped": self._dropped,
            "liquid_model": self._settings.value.liquid_model,
            "image_topic": self._images.topic,
            "quarter_turns": self._segmenter.quarter_turns,
            **{f"{layer}_runs_on": where for layer, where in self._runs_on().items()},
        }
        level, message = self._status(now, timings[-1].ended_at)
        return Health(level, message, values)

    def _status(self, now: float, last_segmented_at: float) -> tuple[bytes, str]:
        """Returns the level and the message of the worst that is wrong."""
        busy_since = self._busy_since  # read once, since the worker clears it
        if busy_since and now - busy_since > MAX_INFERENCE_S:
            return ERROR, f"inference has hung for {now - busy_since:.0f} s"
        last_heard_at = max([self._problem_at, *self._arrivals])
        if now - last_heard_at > MAX_SILENCE_S:
            return ERROR, f"no images on {self._images.topic}: {self._images.why_silent()}"
        if self._problem_at > last_segmented_at:
            return ERROR, f"frames are dropped: {self._problem}"
        if self._blindness:
            return ERROR, f"the camera is blind: {self._blindness}"
        if now - self._problem_at < MAX_SILENCE_S:
            return WARN, f"some frames are dropped: {self._problem}"
        if self._images.loss:
            return WARN, self._images.loss
        if not self._images.has_stamps:
            return WARN, "the images have no stamps, so their arrival stands in"
        return OK, "segmenting"


def _rate(times: list[float], now: float) -> float:
    recent = [moment for moment in times if now - moment < RATE_WINDOW_S]
    return round((len(recent) - 1) / (now - recent[0]), 1) if len(recent) > 1 else 0.0


def main() -> int:
    receive_large_frames()
    return run_node(SegmentationNode)


if __name__ == "__main__":
    sys.exit(main())
