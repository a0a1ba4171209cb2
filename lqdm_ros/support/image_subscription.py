"""Receives a camera's newest frames, with the Fast DDS settings that large ones need."""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkstemp
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import CameraInfo, Image

from lqdm_core.common.camera_topics import camera_info_topic
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.common.media.frames import VIDEO_TYPES
from lqdm_ros.support.subscriptions import MatchedSubscription, TopicCandidate, type_name

WANTED_BUFFER_BYTES = 64 << 20  # two raw 4K frames
USERS_SETTINGS = (
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "ROS_DISCOVERY_SERVER",
)
PREFIX = "lqdm_fastdds_"
PROFILE = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors><transport_descriptor>
    <transport_id>udp</transport_id><type>UDPv4</type>
    <receiveBufferSize>{buffer}</receiveBufferSize>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="lqdm_ros" is_default_profile="true"><rtps>
    <defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>
    <listenSocketBufferSize>{buffer}</listenSocketBufferSize>{transports}
  </rtps></participant>
</profiles>"""
# With discovery on localhost, ROS adds a UDP transport that ignores listenSocketBufferSize.
OWN_TRANSPORT = "<userTransports><transport_id>udp</transport_id></userTransports>"

MAX_STOP_WAIT_S = 10  # work that hangs must not keep the node from ending

WINDOW_S = 3.0  # over which frames are counted
VIDEO_QUEUE = 30  # a video needs every packet, and of raw frames only the newest counts


def receive_large_frames() -> None:
    """Sets Fast DDS up, unless the user has. Call it before `rclpy.init`.

    Over shared memory the buffer is the sender's, and its default of 512 KB is under one VGA frame.
    Over UDP the buffer is the receiver's. So a process that takes images asks for them over UDP,
    and the driver is left as it is. Whom it discovers, and how it sends, stay as they were.
    """
    if any(map(os.environ.get, USERS_SETTINGS)) or any(Path().glob("DEFAULT_FAST*_PROFILES.xml")):
        return
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":  # its transport cannot be given a buffer
        return
    is_local = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    transports = OWN_TRANSPORT if is_local else ""
    handle, name = mkstemp(".xml", PREFIX)
    atexit.register(Path(name).unlink, missing_ok=True)
    with open(handle, "w") as file:
        file.write(PROFILE.format(buffer=_buffer_limit(), transports=transports))
    os.environ[_profile_variable()] = name


def lost_frames_remedy() -> str:
    uses_our_profile = PREFIX in os.environ.get(_profile_variable(), "")
    if uses_our_profile and _buffer_limit() < WANTED_BUFFER_BYTES:
        command = f"sudo sysctl -w net.core.rmem_max={WANTED_BUFFER_BYTES}"
        return f"run '{command}', and restart this node"
    if "fastrtps" in get_rmw_implementation_identifier():
        return (
            f"start the driver and this node after 'export {_profile_variable()}="
            "$(ros2 pkg prefix --share lqdm_ros)/config/fastdds_large_frames.xml'"
        )
    return "have the driver publish a compressed topic too, or smaller frames"


def _profile_variable() -> str:
    """Returns its name. Fast DDS 3 renamed it, and Kilted warns of the old one."""
    has_fast_dds_2 = os.environ.get("ROS_DISTRO", "jazzy") in ("humble", "jazzy")
    return "FASTRTPS_DEFAULT_PROFILES_FILE" if has_fast_dds_2 else "FASTDDS_DEFAULT_PROFILES_FILE"


def _buffer_limit() -> int:
    limit = Path("/proc/sys/net/core/rmem_max")  # some containers hide it
    if not limit.exists():
        return WANTED_BUFFER_BYTES
    return min(int(limit.read_text()), WANTED_BUFFER_BYTES)


class NewestWorker:
    """Works on the newest item only, off the executor's thread.

    An item that is still waiting when the next one comes is skipped, so lag stays bounded.
    """

    def __init__(self, work: Callable[[Any], None], max_rate: float = math.inf) -> None:
        """Starts a thread that works on at most `max_rate` items a second."""
        self._work = work
        self._interval = 1 / max_rate
        self._waiting: Any = None
        self._stopping = threading.Event()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, item: Any) -> None:
        with self._changed:
            self._waiting = item
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping.set()
            self._changed.notify()
        self._thread.join(timeout=MAX_STOP_WAIT_S)

    def _run(self) -> None:
        due = -math.inf
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping.is_set() or self._waiting is not None)
                if self._stopping.is_set():
                    return
                item = self._waiting
                self._waiting = None
            # Half an interval may be made up, so that a camera at this very rate never waits.
            due = max(due + self._interval, time.monotonic() + self._interval / 2)
            self._work(item)
            self._stopping.wait(due - time.monotonic())


class ImageSubscription(MatchedSubscription):
    """When frames are lost on the way, it takes the next of `candidates` that has a publisher.

    It tells by camera_info, whose small messages a driver sends with each frame.
    """

    def __init__(
        self,
        node: Node,
        candidates: list[TopicCandidate],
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
            image_topic, _ = candidates[0]
            info = camera_info_topic(image_topic)
        self._info = MatchedSubscription(node, [(info, CameraInfo)], self._on_info, 1)
        super().__init__(node, candidates, self._on_message, VIDEO_QUEUE)

    def refresh(self) -> None:
        self._info.refresh()
        start, frames, infos = self._window
        is_due = time.monotonic() - start >= WINDOW_S
        if is_due and self._is_losing(self.received - frames, self._infos - infos):
            losing = (self.topic, self.kind)
            self._candidates = sorted(
                self._candidates, key=lambda choice: choice == losing
            )  # goes last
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
        for topic, _ in self._candidates:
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
