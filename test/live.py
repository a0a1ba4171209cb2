"""A simulated robot that keeps publishing while a test waits on a condition."""

import itertools
import os

import numpy as np
import world
from nav_msgs.msg import OccupancyGrid
from rig import CLASSES
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2

from lqdm_core.sim.render import View
from lqdm_ros.demo.robot import CAMERA_FRAME, Robot
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

_NAMES = itertools.count()


def only(model):
    """The segmentation node's parameters for one liquid model, and so no starter."""
    return {"liquid_model": str(model), "glass_model": "", "floor_model": ""}


class Live(Robot):
    """`sends` names what goes out on each tick: tf, camera_info, image, depth, or a layer."""

    def __init__(self, *sends, namespace=None, camera=world.PLUMB_BOB, mount=world.MOUNT, tf="/tf"):
        super().__init__(namespace or f"/test_{os.getpid()}_{next(_NAMES)}")
        self.sends, self.camera, self.mounting = set(sends), camera, mount
        self.prefixes, self.qos, self.frame = [""], {}, CAMERA_FRAME
        self.tf, self.spoil = tf, lambda photo: photo
        self.simulated = None  # nanoseconds, when this robot publishes /clock
        self.extras = []  # called with the stamp on each tick
        self.mount(mount)
        self.look(world.scene())
        for topic in ("spill_costmap", "obstacle_costmap"):
            self.listen(topic, OccupancyGrid, LATCHED)
        self.listen("hazard_cloud", PointCloud2)

    def look(self, scene, pose=world.START):
        self.pose, self.view, self._photo = (
            pose,
            View(scene, self.camera, pose @ self.mounting),
            None,
        )

    def now(self):
        return super().now() if self.simulated is None else self.simulated

    def photo(self):
        if self._photo is None:
            self._photo = self.view.photo(np.random.default_rng(0), wear=0.5)
        return self._photo

    def tick(self):
        if self.simulated is not None:
            self.simulated += 100_000_000
            self.publish("/clock", Clock(clock=messages.header(self.simulated, "").stamp))
        stamp = self.now()
        head = messages.header(stamp, self.frame)
        if "tf" in self.sends:
            self.move(stamp, self.pose)
        makers = {
            "camera_info": lambda: messages.camera_info(self.camera, head),
            "depth": lambda: messages.image(self.view.depth.astype(np.float32), "32FC1", head),
            "image": lambda: messages.image(self.spoil(self.photo()), "rgb8", head),
            "floor": lambda: messages.image(self.view.floor, "mono8", head),
            "glass": lambda: messages.image(self.view.glass, "mono8", head),
            "liquid": lambda: messages.image(self.view.liquid, "mono8", head),
        }
        for prefix, name in itertools.product(self.prefixes, makers):
            if name in self.sends:
                topic = f"{prefix}{name}"
                if name in CLASSES and f"{topic}/label_info" not in self._publishers:
                    self.publish(
                        f"{topic}/label_info", messages.label_info(CLASSES[name], head), LATCHED
                    )
                self.publish(
                    f"{topic}/mask" if name in CLASSES else topic,
                    makers[name](),
                    self.qos.get(name, 10),
                )
        for extra in self.extras:
            extra(stamp)

    def wait(self, condition, what="a condition", timeout=90):
        return self.until(condition, what, timeout, self.tick)

    def play(self, messages_count, topic="spill_costmap"):
        """Until that many more messages have come."""
        goal = self.counts[topic] + messages_count
        self.wait(lambda: self.counts[topic] >= goal, f"{messages_count} more of {topic}")

    def says(self, node, words, level=None):
        def said():
            status = self.status.get(node)
            return status and words in status.message and level in (None, status.level)

        self.status.pop(node, None)
        self.wait(said, f"{node} to say '{words}'")

    def marks(self, topic="spill_costmap"):
        if topic not in self.last:
            return np.empty((0, 2))
        return messages.read_grid(self.last[topic]).marked()

    def marked_at(self, point, topic="spill_costmap", within=0.06):
        marks = self.marks(topic)
        return len(marks) > 0 and np.hypot(*(marks.mean(axis=0) - point)) < within

    def cloud_marks(self):
        cloud = self.last.get("hazard_cloud")
        points = np.frombuffer(cloud.data if cloud else b"", "<f4").reshape(-1, 3)
        return points[points[:, 2] > 0]

    def assert_cloud_stopped(self):
        self.play(2, "/diagnostics")
        before = self.counts["hazard_cloud"]
        self.play(3, "/diagnostics")
        assert self.counts["hazard_cloud"] == before

    def kill(self, name):
        process = self.processes.pop(name).popen
        process.kill()
        process.wait()
