"""A camera's frames and calibration, by whichever transport they arrive on."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import CameraInfo, Image

from lqdm_core.camera_topics import camera_info_topic
from lqdm_core.errors import LqdmError
from lqdm_core.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.media.frames import VIDEO_TYPES
from lqdm_ros.support.subscriptions import Choice, MatchedSubscription, type_name
from lqdm_ros.support.transport import lost_frames_remedy

WINDOW_S = 3.0  # over which frames are counted
VIDEO_QUEUE = 30  # a video needs every packet, and of raw frames only the newest counts


class ImageSubscription(MatchedSubscription):
    """When frames are lost on the way, it takes the next of `choices` that has a publisher.

    It tells by camera_info, whose small messages a driver sends with each frame.
    """

    def __init__(
        self,
        node: Node,
        choices: list[Choice],
        on_frame: Callable[[CameraFrame], None],
        on_fault: Callable[[LqdmError], None],
    ) -> None:
        self.camera_info: CameraInfo | None = None
        self.received = 0
        self.has_stamps = True
        self.loss = ""
        self._on_frame = on_frame
        self._on_fault = on_fault
        self._decoder = CameraDecoder()
        self._image_queue = 1
        self._infos = 0
        self._window = (time.monotonic(), 0, 0)  # its start, and the frames and infos until then
        info = node.resolve_topic_name("camera_info")
        is_remapped = info != node.resolve_topic_name("camera_info", only_expand=True)
        if not is_remapped:
            image_topic, _ = choices[0]
            info = camera_info_topic(image_topic)
        self._info = MatchedSubscription(node, [(info, CameraInfo)], self._on_info, 1)
        super().__init__(node, choices, self._on_message, VIDEO_QUEUE)

    def refresh(self) -> None:
        self._info.refresh()
        start, frames, infos = self._window
        is_due = time.monotonic() - start >= WINDOW_S
        if is_due and self._is_losing(self.received - frames, self._infos - infos):
            losing = (self.topic, self.kind)
            self._choices = sorted(self._choices, key=lambda choice: choice == losing)  # goes last
        if self.kind is Image and self._decoder.is_video and self._image_queue == 1:
            self._image_queue = VIDEO_QUEUE  # some drivers send video as an Image
            self.destroy()
        before = self._current, self.publishers
        super().refresh()
        has_changed = before != (self._current, self.publishers)
        if has_changed:
            self.loss = ""
        if is_due or has_changed:
            self._window = time.monotonic(), self.received, self._infos

    def close(self) -> None:
        self._info.destroy()
        self.destroy()

    def why_silent(self) -> str:
        if self.publishers:
            remedy = f". If the camera is on, {lost_frames_remedy()}" if self.kind is Image else ""
            return f"none arrive from its publisher{remedy}"
        for topic, _ in self._choices:
            for publisher in self._node.get_publishers_info_by_topic(topic):
                if publisher.topic_type in VIDEO_TYPES:
                    package = publisher.topic_type.split("/")[0].replace("_", "-")
                    return f"{topic} is video: install ros-$ROS_DISTRO-{package} to read it"
        return "nothing publishes it"

    def _subscribe(self, kind: type, topic: str, policies: dict[str, Any]) -> Any:
        if kind is not Image:
            return super()._subscribe(kind, topic, policies)
        # rclpy would copy each frame again, even one that is skipped. rosbags only views it.
        read: Callable[..., Any] = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
        return self._node.create_subscription(
            kind,
            topic,
            lambda data: self._on_message(read(data, type_name(Image))),
            QoSProfile(depth=self._image_queue, **policies),
            raw=True,
        )

    def _is_losing(self, frames: int, infos: int) -> bool:
        """Returns whether a window with these counts lost too many frames, and sets `loss`."""
        self.loss = ""
        has_camera_stopped = self._infos > 1 and not infos
        if has_camera_stopped or not self.publishers:
            return False
        is_reliable = self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        if self.kind is Image and not is_reliable and frames < infos / 2:
            self.loss = f"only {frames} of {infos} frames arrive: {lost_frames_remedy()}"
        return bool(self.loss) or not frames

    def _on_info(self, message: CameraInfo) -> None:
        self.camera_info = message
        self._infos += 1

    def _on_message(self, message: Any) -> None:
        self.received += 1
        try:
            frames = self._decoder(message)
        except LqdmError as error:
            self._on_fault(error)
            return
        for frame in frames:
            self.has_stamps = frame.stamp != 0
            now = self._node.get_clock().now().nanoseconds
            self._on_frame(frame._replace(stamp=frame.stamp or now))
