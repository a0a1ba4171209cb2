"""From the evidence to findings: each says what is wrong, and how to mend it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.mapping.frame_tree import SECOND, NoTransformError, nanoseconds
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.pictures import draw_floor_grid
from lqdm_core.media.frames import decode_colour
from lqdm_ros.doctor.watch import Evidence
from lqdm_ros.managed import ERROR, OK

FINE, NOTE, FAULT = "ok", "note", "FAULT"
Findings = Iterator[tuple[str, str]]


class Examination:
    def __init__(self, seen: Evidence, picture: Path) -> None:
        self.seen, self.picture = seen, picture
        self._mapper = Mapper(seen.settings, {"": seen.camera})
        self._mapper.frames = seen.frames
        self._rgb: Array | None = None
        self._calibrated = False

    def findings(self) -> list[tuple[str, str]]:
        checks = (self._images, self._qos, self._calibration, self._time, self._mounting)
        return [
            found for check in (*checks, self._cuda, self._nodes, self._cloud) for found in check()
        ]

    def _images(self) -> Findings:
        seen, topic = self.seen, self.seen.topics["image"]
        if seen.image is None and seen.endpoints[topic][0]:
            yield (
                FAULT,
                (
                    f"no images on {topic}, though it has a publisher. Check the camera's driver, and "
                    "for large frames the DDS settings in docs/troubleshooting.md"
                ),
            )
        elif seen.image is None:
            others = ", ".join(seen.image_topics) or "none; check the driver and ROS_DOMAIN_ID"
            yield (
                FAULT,
                f"no images: nothing publishes {topic}. Launch with image:=TOPIC. Image topics: {others}",
            )
        else:
            try:
                self._rgb = decode_colour(seen.image)
            except LqdmError as error:
                yield FAULT, f"{topic}: {error}. Set the driver to a colour format such as rgb8"
            else:
                height, width, _ = self._rgb.shape
                yield FINE, f"images on {topic}: {width} x {height} at {seen.image_rate:.1f} Hz"

    def _qos(self) -> Findings:
        for topic, (publishers, subscribers) in self.seen.endpoints.items():
            for offer in (publisher.qos_profile for publisher in publishers):
                for subscriber in subscribers:
                    asked = subscriber.qos_profile
                    for policy, weak, strong in (
                        ("reliability", ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE),
                        ("durability", DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL),
                    ):
                        if (getattr(offer, policy), getattr(asked, policy)) == (weak, strong):
                            ours = subscriber.node_name in ("segmentation_node", "hazard_node")
                            yield (
                                FAULT if ours or topic == self.seen.topics["cloud"] else NOTE,
                                (
                                    f"mismatched QoS on {topic}: it is published {weak.name.lower()}, so "
                                    f"{subscriber.node_name}, which asks for {strong.name.lower()}, gets nothing. "
                                    f"Set its qos_overrides.{topic}.subscription.{policy} to {weak.name.lower()}"
                                ),
                            )

    def _calibration(self) -> Findings:
        info, topic, feed = (
            self.seen.camera_info,
            self.seen.topics["camera_info"],
            self._mapper.feeds[""],
        )
        if info is None:
            yield (
                FAULT,
                f"no calibration: nothing arrives on {topic}. Launch with camera_info:=TOPIC",
            )
            return
        feed.set_camera_info(info, 0)
        try:
            camera = feed.camera(0, 0)
        except LqdmError as error:
            yield FAULT, f"no calibration on {topic}: {error}"
            return
        self._calibrated = True
        yield FINE, f"calibration on {topic}: {camera.width} x {camera.height}, {camera.model}"
        if (
            self._rgb is not None
            and abs(self._rgb.shape[1] / self._rgb.shape[0] * camera.height / camera.width - 1)
            > 0.02
        ):
            yield (
                NOTE,
                "the images have another shape than the calibration. If they are cropped, calibrate at their size",
            )

    def _time(self) -> Findings:
        seen = self.seen
        if seen.image is None:
            return
        stamp, patience = nanoseconds(seen.image.header.stamp), seen.settings.stale_after * SECOND
        on_wall = abs(stamp - seen.wall_at_image) <= patience
        on_clock = seen.clock_at_image is not None and abs(stamp - seen.clock_at_image) <= patience
        wrong = [name for name, sim in seen.sim_time.items() if not (on_clock if sim else on_wall)]
        if not (on_wall or on_clock):
            gap = (seen.wall_at_image - stamp) / SECOND
            yield (
                FAULT,
                (
                    f"images are stamped {gap:.1f} s from wall time, and follow no /clock. For simulated "
                    "time, play bags with --clock and launch with use_sim_time:=true; else sync the clocks"
                ),
            )
        elif wrong:
            images, nodes, setting = (
                ("wall", "simulated", "false") if on_wall else ("simulated", "wall", "true")
            )
            yield (
                FAULT,
                (
                    f"images are on {images} time, and {' and '.join(wrong)} on {nodes} time. "
                    f"Launch with use_sim_time:={setting}"
                ),
            )
        else:
            yield FINE, f"images are on {'wall' if on_wall else 'simulated'} time"

    def _mounting(self) -> Findings:
        seen, mapper, settings = self.seen, self._mapper, self.seen.settings
        if seen.image is None:
            return
        frame = seen.camera.camera_frame or seen.image.header.frame_id
        try:
            ends = [
                mapper.frames.latest(settings.floor_frame, other)
                for other in (settings.map_frame, frame)
            ]
            taken = nanoseconds(seen.image.header.stamp)
            stamp = min([taken, *(end for end in ends if end is not None)])
            map_from_floor = mapper.frames.lookup(settings.map_frame, settings.floor_frame, stamp)
            if taken - stamp > settings.pose_wait * SECOND:
                yield (
                    FAULT,
                    f"TF is {(taken - stamp) / SECOND:.1f} s behind the images. Check odometry and its clock",
                )
            if not self._calibrated:
                return
            view = mapper.floor_view(mapper.feeds[""], frame, stamp, 0)
        except NoTransformError as error:
            yield (
                FAULT,
                (
                    f"{error}. TF must link '{settings.map_frame}', '{settings.floor_frame}' and the camera's "
                    f"'{frame}': publish what is missing, or set map_frame, floor_frame or camera_frame"
                ),
            )
            return
        except LqdmError as error:
            yield FAULT, str(error)
            return
        yield (
            FINE,
            f"the camera is {view.height:.2f} m above '{settings.floor_frame}' and sees the floor",
        )
        if self._rgb is not None:
            grid = draw_floor_grid(
                self._rgb, view, map_from_floor, int(np.ceil(settings.max_range))
            )
            with atomic_path(self.picture) as scratch:
                Image.fromarray(grid).save(
                    scratch, "JPEG" if self.picture.suffix == ".jpg" else "PNG"
                )
            yield (
                FINE,
                f"wrote {self.picture}: check that its lines lie on the floor, a metre apart",
            )

    def _cuda(self) -> Findings:
        from lqdm_core.inference.devices import cuda_problem

        problem = cuda_problem()
        yield (
            (NOTE, f"no CUDA on this machine: {problem}")
            if problem
            else (FINE, "CUDA is available")
        )

    def _nodes(self) -> Findings:
        for name, running in self.seen.nodes.items():
            status = self.seen.statuses.get(name)
            if not running:
                yield (
                    FAULT,
                    f"{name} is not running. Start it: ros2 launch lqdm_ros perception.launch.py",
                )
            elif status is None:
                yield FAULT, f"{name} sends no diagnostics: it is still loading, or has hung"
            else:
                yield {OK: FINE, ERROR: FAULT}.get(status.level, NOTE), f"{name}: {status.message}"

    def _cloud(self) -> Findings:
        topic = self.seen.topics["cloud"]
        if listeners := sorted({info.node_name for info in self.seen.endpoints[topic][1]}):
            yield FINE, f"{topic} goes to {', '.join(listeners)}"
        else:
            yield (
                FAULT,
                f"no subscriber to {topic}, so nothing avoids the hazards. Add the layer of docs/nav2.md",
            )
