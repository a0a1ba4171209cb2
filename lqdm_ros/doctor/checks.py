"""From the evidence to findings: each says what is wrong, and how to mend it."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from lqdm_core.arrays import Array
from lqdm_core.camera_topics import is_rectified
from lqdm_core.costmap.drawing import draw_floor_grid
from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.frame_tree import SECOND, NoTransformError, nanoseconds
from lqdm_core.geometry.upright import quarter_turns
from lqdm_core.media.frames import decode_colour
from lqdm_core.media.photos import jpeg
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.picture_check import BLIND, FEATURELESS, PictureCheck
from lqdm_ros.doctor import guard_checks
from lqdm_ros.doctor.findings import FAULT, FINE, NOTE, Finding, problem
from lqdm_ros.doctor.watch import Evidence
from lqdm_ros.support.managed import ERROR, OK

# A policy, what a publisher may offer, and what a subscriber then cannot have.
QOS_CLASHES = (
    ("reliability", ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE),
    ("durability", DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL),
)
WITHOUT_LAYER = {
    "liquid": "no spill is marked",
    "glass": "no glass is marked",
    "floor": "only depth keeps whatever hides a spill from clearing it",
}


class Examination:
    def __init__(self, seen: Evidence, picture: Path) -> None:
        self.seen, self.picture = seen, picture
        self._rgb: Array | None = None
        self._lens: Camera | None = None

    def findings(self) -> list[Finding]:
        camera = (
            self._images,
            self._sight,
            self._qos,
            self._calibration,
            self._time,
            self._mounting,
        )
        checks = (*camera, self._cuda, self._nodes, self._layers, self._cloud)
        return [found for check in checks for found in check()] + [*guard_checks.wiring(self.seen)]

    def _images(self) -> Iterator[Finding]:
        seen, topic = self.seen, self.seen.topics["image"]
        if seen.image is None and seen.endpoints[topic][0]:
            yield problem(
                f"no images on {topic}, though it has a publisher",
                "Check the driver, and for large frames the DDS setting in docs/troubleshooting.md",
            )
        elif seen.image is None:
            others = ", ".join(seen.image_topics) or "none; check the driver and ROS_DOMAIN_ID"
            yield problem(
                f"no images: nothing publishes {topic}",
                f"Launch with image:=TOPIC. Image topics: {others}",
            )
        else:
            try:
                self._rgb = decode_colour(seen.image)
            except LqdmError as error:
                yield problem(f"{topic}: {error}", "Set the driver to a format such as rgb8")
            else:
                height, width, _ = self._rgb.shape
                yield FINE, f"images on {topic}: {width} x {height} at {seen.image_rate:.1f} Hz"

    def _sight(self) -> Iterator[Finding]:
        quality = None if self._rgb is None else PictureCheck()(self._rgb).quality
        if quality in BLIND:
            yield FAULT, f"the camera is blind: {BLIND[quality]}"
        elif quality == FEATURELESS:
            yield problem(
                "the picture shows no detail", "Unless it faces a bare wall, clean the lens", NOTE
            )

    def _qos(self) -> Iterator[Finding]:
        for topic, (publishers, subscribers) in self.seen.endpoints.items():
            for sender, taker, clash in product(publishers, subscribers, QOS_CLASHES):
                policy, weak, strong = clash
                if [getattr(end.qos_profile, policy) for end in (sender, taker)] != [weak, strong]:
                    continue
                ours = taker.node_name in ("segmentation_node", "hazard_node", "guard_node")
                yield problem(
                    f"mismatched QoS on {topic}: it is published {weak.name.lower()}, so "
                    f"{taker.node_name}, which asks for {strong.name.lower()}, gets nothing",
                    f"Set its qos_overrides.{topic}.subscription.{policy} to {weak.name.lower()}",
                    FAULT if ours or topic == self.seen.topics["cloud"] else NOTE,
                )

    def _calibration(self) -> Iterator[Finding]:
        topic, rectified = self.seen.topics["camera_info"], self.seen.camera.rectified
        if self.seen.camera_info is None:
            yield problem(
                f"no calibration: nothing arrives on {topic}", "Launch with camera_info:=TOPIC"
            )
            return
        if rectified == "auto":
            rectified = is_rectified(self.seen.topics["image"])
        try:
            camera = self._lens = Camera.from_camera_info(self.seen.camera_info, rectified)
        except LqdmError as error:
            yield FAULT, f"no calibration on {topic}: {error}"
            return
        model = "rectified" if rectified else camera.model
        yield FINE, f"calibration on {topic}: {camera.width} x {camera.height}, {model}"
        if self._rgb is not None:
            height, width, _ = self._rgb.shape
            if abs(width / height * camera.height / camera.width - 1) > 0.02:
                yield problem(
                    "the images have another shape than the calibration",
                    "If they are cropped, calibrate at their size",
                    NOTE,
                )

    def _time(self) -> Iterator[Finding]:
        seen = self.seen
        if seen.image is None:
            return
        stamp, patience = nanoseconds(seen.image.header.stamp), seen.settings.stale_after * SECOND
        on_wall = abs(stamp - seen.wall_at_image) <= patience
        on_clock = seen.clock_at_image is not None and abs(stamp - seen.clock_at_image) <= patience
        wrong = [name for name, sim in seen.sim_time.items() if not (on_clock if sim else on_wall)]
        theirs, other = ("wall", "simulated") if on_wall else ("simulated", "wall")
        if not (on_wall or on_clock):
            gap = (seen.wall_at_image - stamp) / SECOND
            yield problem(
                f"images are stamped {gap:.1f} s from wall time, and follow no /clock",
                "For simulated time, play bags with --clock and launch with use_sim_time:=true; "
                "else sync the clocks",
            )
        elif wrong:
            yield problem(
                f"images are on {theirs} time, and {' and '.join(wrong)} on {other} time",
                f"Launch with use_sim_time:={'false' if on_wall else 'true'}",
            )
        else:
            yield FINE, f"images are on {theirs} time"

    def _mounting(self) -> Iterator[Finding]:
        seen, frames, settings = self.seen, self.seen.frames, self.seen.settings
        if seen.image is None:
            return
        floor, frame = settings.floor_frame, seen.camera.camera_frame or seen.image.header.frame_id
        try:
            ends = [frames.latest(floor, other) for other in (settings.map_frame, frame)]
            taken = nanoseconds(seen.image.header.stamp)
            stamp = min([taken, *(end for end in ends if end is not None)])
            map_from_floor = frames.lookup(settings.map_frame, floor, stamp)
            if (lag := (taken - stamp) / SECOND) > settings.pose_wait:
                yield problem(f"TF is {lag:.1f} s behind the images", "Check odometry's clock")
            if self._lens:
                locator = Locator(frames, settings)
                mounting = locator.mounting(seen.camera, frame, stamp)
                view = locator.floor_view(self._lens, map_from_floor, mounting)
                if turns := quarter_turns(mounting):
                    yield (
                        FINE,
                        f"pictures are turned {90 * turns} degrees, to be upright for the model",
                    )
                yield FINE, f"the camera is {view.height:.2f} m above '{floor}' and sees the floor"
                own_view = locator.floor_view(self._lens, np.eye(4), mounting)
                yield from guard_checks.reach(seen, own_view)
                yield from self._metre_grid(view, map_from_floor)
        except NoTransformError as error:
            yield problem(
                str(error),
                f"TF must link '{settings.map_frame}', '{floor}' and the camera's '{frame}': "
                "publish what is missing, or set map_frame, floor_frame or camera_frame",
            )
        except LqdmError as error:
            yield FAULT, str(error)

    def _metre_grid(self, view: FloorView, map_from_floor: Array) -> Iterator[Finding]:
        if self._rgb is None:
            return
        reach = int(np.ceil(self.seen.settings.max_range))
        grid = draw_floor_grid(self._rgb, view, map_from_floor, reach)
        with atomic_path(self.picture) as scratch:
            if self.picture.suffix.lower() in (".jpg", ".jpeg"):
                scratch.write_bytes(jpeg(grid))
            else:
                Image.fromarray(grid).save(scratch, "PNG")
        yield FINE, f"wrote {self.picture}: check that its lines lie on the floor, a metre apart"

    def _cuda(self) -> Iterator[Finding]:
        from lqdm_core.perception.devices import cuda_problem

        if why := cuda_problem():
            yield NOTE, f"no CUDA on this machine: {why}"
        else:
            yield FINE, "CUDA is available"

    def _nodes(self) -> Iterator[Finding]:
        for name, running in self.seen.nodes.items():
            status = self.seen.statuses.get(name)
            if not running:
                yield problem(
                    f"{name} is not running", "Start it: ros2 launch lqdm_ros perception.launch.py"
                )
            elif status is None:
                yield FAULT, f"{name} sends no diagnostics: it is still loading, or has hung"
            else:
                yield {OK: FINE, ERROR: FAULT}.get(status.level, NOTE), f"{name}: {status.message}"

    def _layers(self) -> Iterator[Finding]:
        if layers := self.seen.layers:
            yield FINE, f"masks of {', '.join(layers)}"
            for layer, effect in WITHOUT_LAYER.items():
                if layer not in layers:
                    yield problem(f"no {layer} masks, so {effect}", f"Set {layer}_model", NOTE)

    def _cloud(self) -> Iterator[Finding]:
        topic = self.seen.topics["cloud"]
        listeners = {info.node_name for info in self.seen.endpoints[topic][1]}
        if planners := sorted(listeners - {"guard_node"}):
            yield FINE, f"{topic} goes to {', '.join(planners)}"
        elif listeners:
            yield problem(
                f"only the guard takes {topic}, so nothing plans a way round a hazard",
                "With Nav2, add the layer of docs/nav2.md",
                NOTE,
            )
        else:
            yield problem(
                f"no subscriber to {topic}, so nothing avoids the hazards",
                "Add the layer of docs/nav2.md",
            )
