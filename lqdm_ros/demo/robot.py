"""The rest of a robot, as the nodes see it: a camera, TF, and listeners to what they publish."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import OccupancyGrid
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_ros.demo.processes import Process, start_node
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

CAMERA_FRAME = "camera_optical_frame"


class Robot(ExitStack):
    """Call `isolate` first. Everything that it starts stops when its `with` block ends."""

    def __init__(self, namespace: str = "/lqdm") -> None:
        super().__init__()
        self.namespace = namespace
        # A simulated spill must never reach the saved map of a real robot, or of another run.
        self.ros_home = self.enter_context(TemporaryDirectory(prefix="lqdm_ros_home_"))
        self.tf = "/tf"
        context = Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        self.callback(context.try_shutdown)
        self.node = rclpy.create_node("simulated_robot", context=context, namespace=namespace)
        self.callback(self.node.destroy_node)
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)
        self.callback(self._executor.shutdown)
        self.processes: dict[str, Process] = {}
        self.last: dict[str, Any] = {}  # the newest message of each topic listened to
        self.counts: Counter[str] = Counter()
        self.status: dict[str, Any] = {}  # the newest DiagnosticStatus of each node
        self._publishers: dict[str, Any] = {}
        self.listen("/diagnostics", DiagnosticArray, 10, self._on_diagnostics)

    def start(self, name: str, remaps: tuple[str, ...] = (), **parameters: Any) -> Process:
        self.processes[name] = self.enter_context(
            start_node(name, self.namespace, self.ros_home, remaps, **parameters)
        )
        return self.processes[name]

    def now(self) -> int:
        return time.time_ns()

    def listen(
        self, topic: str, kind: type, qos: Any = 10, also: Callable[[Any], None] | None = None
    ) -> None:
        def keep(message: Any) -> None:
            self.last[topic] = message
            self.counts[topic] += 1
            if also:
                also(message)

        self.node.create_subscription(kind, topic, keep, qos)

    def publish(self, topic: str, message: Any, qos: Any = 10) -> None:
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(type(message), topic, qos)
        self._publishers[topic].publish(message)

    def mount(self, floor_from_camera: Array) -> None:
        links = {("base_footprint", CAMERA_FRAME): floor_from_camera}
        self.publish(f"{self.tf}_static", messages.transforms(0, links), LATCHED)

    def move(self, stamp: int, odom_from_floor: Array) -> None:
        self.publish(
            self.tf, messages.transforms(stamp, {("odom", "base_footprint"): odom_from_floor})
        )

    def show(self, rgb: Array, camera: Camera, odom_from_floor: Array) -> int:
        """Publishes one frame with its calibration and pose, and returns its stamp."""
        stamp = self.now()
        head = messages.header(stamp, CAMERA_FRAME)
        self.move(stamp, odom_from_floor)
        info = messages.camera_info(camera, head)
        frame = messages.image(rgb, "rgb8", head)
        self.publish("camera_info", info)
        self.publish("image", frame, 1)
        return stamp

    def start_perception(self, **segmentation_parameters: Any) -> None:
        self.start("segmentation_node", **segmentation_parameters)
        self.start("hazard_node")

    def listen_to_costmap(self, also: Callable[[Any], None] | None = None) -> None:
        self.listen("spill_costmap", OccupancyGrid, LATCHED, also)

    def show_until_mapped(
        self, rgb: Array, camera: Camera, pose: Array, timeout: float = 60
    ) -> int:
        """Shows a frame, again if need be, until a costmap comes of it, and returns its stamp."""
        stamps: list[int] = []

        def mapped() -> int:
            grid = self.last.get("spill_costmap")
            return stamp if grid and (stamp := nanoseconds(grid.header.stamp)) in stamps else 0

        def again() -> None:
            stamps.append(self.show(rgb, camera, pose))

        return self.until(mapped, "a costmap", timeout, again, period=1.5)

    def spin(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)

    def until(
        self,
        condition: Callable[[], Any],
        what: str = "a condition",
        timeout: float = 60,
        meanwhile: Callable[[], Any] | None = None,
        period: float = 0.05,
    ) -> Any:
        """Spins until `condition` returns something, and calls `meanwhile` each `period`."""
        start = due = time.monotonic()
        while not (result := condition()):
            for name, process in self.processes.items():
                if process.popen.poll() is not None:
                    raise LqdmError(
                        f"{name} stopped: {process.output().strip().removeprefix('error: ')}"
                    )
            if time.monotonic() - start > timeout:
                states = "; ".join(
                    f"{name}: {status.message}" for name, status in self.status.items()
                )
                raise LqdmError(f"waited {timeout:g} s for {what}. {states}")
            if meanwhile and time.monotonic() >= due:
                due = time.monotonic() + period
                meanwhile()
            self._executor.spin_once(timeout_sec=0.02)
        return result

    def call(self, service: str, kind: Any, request: Any = None) -> Any:
        client = self.node.create_client(kind, service)
        futures: list[Any] = []

        def ask() -> None:  # again, since Fast DDS can lose its first reply to a new client
            futures.append(client.call_async(request or kind.Request()))

        try:
            self.until(client.service_is_ready, service)
            return self.until(
                lambda: [f.result() for f in futures if f.done()], service, 120, ask, 3
            )[0]
        finally:
            self.node.destroy_client(client)

    def kinds(self, liquid_mask: Array) -> list[str]:
        """Returns the classes in a mask, but for plain "liquid". Listen to its label_info first."""
        entries = self.last["liquid/label_info"].class_map
        found = (each.class_name for each in entries if each.class_id in liquid_mask)
        return [name for name in found if name not in ("background", "liquid")]

    def value(self, node: str, key: str) -> str | None:
        """Returns a value from the node's newest diagnostics."""
        status = self.status.get(node)
        return (
            next((item.value for item in status.values if item.key == key), None)
            if status
            else None
        )

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if f"/{status.name}".startswith(f"{self.namespace}/"):
                self.status[status.name[len(self.namespace) :]] = status
