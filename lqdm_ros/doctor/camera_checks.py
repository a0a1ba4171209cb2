"""One camera: its images, its calibration, its clock and its mounting."""

from pathlib import Path

import numpy as np
from PIL import Image

from lqdm_core.arrays import Array
from lqdm_core.camera_topics import is_rectified
from lqdm_core.costmap.drawing import draw_floor_grid
from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.frame_tree import SECOND, NoTransformError, nanoseconds
from lqdm_core.geometry.upright import quarter_turns
from lqdm_core.guard.limits import top_speed
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.clean_floor import trusted_ahead
from lqdm_core.media.frames import decode_colour
from lqdm_core.media.photos import jpeg
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.picture_check import BLIND, FEATURELESS, PictureCheck
from lqdm_ros.doctor.findings import FAULT, FINE, NOTE, Findings
from lqdm_ros.doctor.watch import Snapshot

ASSUMED_LATENCY_S = 0.5


class CameraChecks:
    """`picture` is where the metre grid goes."""

    def __init__(self, seen: Snapshot, picture: Path) -> None:
        self.seen, self.picture = seen, picture
        self._rgb: Array | None = None
        self._lens: Camera | None = None

    def findings(self) -> Findings:
        if self.seen.image is None:
            yield FAULT, self._why_no_images()
            yield from self._calibration()
            return
        for check in (self._images, self._calibration, self._time, self._mounting):
            yield from check()

    def _why_no_images(self) -> str:
        if self.seen.publishers[topic := self.seen.topics["image"]]:
            cure = "Check the driver, and for large frames see docs/troubleshooting.md"
            return f"no images on {topic}, though it has a publisher. {cure}"
        cure = "Launch with image:=TOPIC. Image topics"
        others = ", ".join(self.seen.image_topics) or "none; check the driver and ROS_DOMAIN_ID"
        return f"no images: nothing publishes {topic}. {cure}: {others}"

    def _images(self) -> Findings:
        topic, arrivals = self.seen.topics["image"], self.seen.arrivals
        try:
            self._rgb = decode_colour(self.seen.image)
        except LqdmError as error:
            yield FAULT, f"{topic}: {error}. Set the driver to a format such as rgb8"
            return
        height, width, _ = self._rgb.shape
        rate = (len(arrivals) - 1) * SECOND / max(arrivals[-1] - arrivals[0], 1)
        yield FINE, f"images on {topic}: {width} x {height} at {rate:.1f} Hz"
        if (quality := PictureCheck()(self._rgb).quality) in BLIND:
            yield FAULT, f"the camera is blind: {BLIND[quality]}"
        elif quality == FEATURELESS:
            yield NOTE, "the picture shows no detail. Unless it faces a bare wall, clean the lens"

    def _calibration(self) -> Findings:
        topic, rectified = self.seen.topics["camera_info"], self.seen.camera.rectified
        if self.seen.camera_info is None:
            yield FAULT, f"no calibration arrives on {topic}. Launch with camera_info:=TOPIC"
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
                cure = "If they are cropped, calibrate at their size"
                yield NOTE, f"the images have another shape than the calibration. {cure}"

    def _time(self) -> Findings:
        seen, clock = self.seen, self.seen.clock_at_image
        stamp, timeout = nanoseconds(seen.image.header.stamp), seen.settings.stale_after
        gap = (seen.arrivals[-1] - stamp) / SECOND
        on_wall = abs(gap) <= timeout
        on_clock = clock is not None and abs(stamp - clock) <= timeout * SECOND
        wrong = [name for name, sim in seen.sim_time.items() if not (on_clock if sim else on_wall)]
        theirs, other = ("wall", "simulated") if on_wall else ("simulated", "wall")
        if not (on_wall or on_clock):
            cure = "Sync the clocks, or play bags with --clock and launch with use_sim_time:=true"
            yield FAULT, f"images are {gap:.1f} s from wall time, and follow no /clock. {cure}"
        elif wrong:
            nodes, cure = " and ".join(wrong), f"use_sim_time:={'false' if on_wall else 'true'}"
            yield FAULT, f"images are on {theirs} time, and {nodes} on {other}. Launch with {cure}"
        else:
            yield FINE, f"images are on {theirs} time"

    def _mounting(self) -> Findings:
        seen, frames, settings = self.seen, self.seen.frames, self.seen.settings
        floor, frame = settings.floor_frame, seen.camera.camera_frame or seen.image.header.frame_id
        try:
            ends = [frames.latest(floor, other) for other in (settings.map_frame, frame)]
            taken = nanoseconds(seen.image.header.stamp)
            stamp = min([taken, *(end for end in ends if end is not None)])
            odom_from_floor = frames.lookup(settings.map_frame, floor, stamp)
            if (lag := (taken - stamp) / SECOND) > settings.pose_wait:
                yield FAULT, f"TF is {lag:.1f} s behind the images. Check odometry's clock"
            if not self._lens:
                return
            locator = Locator(frames, settings)
            mounting = locator.mounting(seen.camera, frame, stamp)
            view = locator.floor_view(self._lens, odom_from_floor, mounting)
            if turns := quarter_turns(mounting):
                yield FINE, f"pictures are turned {90 * turns} degrees, to be upright for the model"
            yield FINE, f"the camera is {view.height:.2f} m above '{floor}' and sees the floor"
            yield from self._reach(locator.floor_view(self._lens, np.eye(4), mounting))
            if self._rgb is not None:
                yield from self._metre_grid(self._rgb, view, odom_from_floor)
        except NoTransformError as error:
            need = f"TF must link '{settings.map_frame}', '{floor}' and the camera's '{frame}'"
            cure = "publish what is missing, or set map_frame, floor_frame or camera_frame"
            yield FAULT, f"{error}. {need}: {cure}"
        except LqdmError as error:
            yield FAULT, str(error)

    def _reach(self, view: FloorView) -> Findings:
        """The blind zone and the top speed. `view` is in the robot's own frame."""
        guard, values = self.seen.guard or GuardSettings(), self.seen.guard_values
        if not (sight := trusted_ahead(view, self.seen.settings)):
            yield NOTE, "this camera sees no floor ahead: unless another does, the guard creeps"
            return
        (near, far), front = sight, float(values.get("front", 0))
        where = f"{near:.2f} m ahead of '{self.seen.settings.floor_frame}'"
        where += f", which is {max(near - front, 0):.2f} m from the robot's front" * bool(front)
        yield FINE, f"blind zone: floor shows from {where}"
        latency = float(values.get("latency_s", ASSUMED_LATENCY_S))
        braking = float(values.get("deceleration", guard.deceleration))
        # The picture is a latency old when it is used, and a hazard takes as long to be marked.
        speed = top_speed(far - front, guard.reaction_time + 2 * latency, braking)
        source = "a measured" if "latency_s" in values else "an assumed"
        basis = f"braking of {braking:g} m/s2 and {source} latency of {latency:.2f} s"
        yield FINE, f"top safe speed: {speed:.2f} m/s, with floor trusted to {far:.1f} m, {basis}"

    def _metre_grid(self, rgb: Array, view: FloorView, odom_from_floor: Array) -> Findings:
        reach = int(np.ceil(self.seen.settings.max_range))
        grid = draw_floor_grid(rgb, view, odom_from_floor, reach)
        with atomic_path(self.picture) as scratch:
            if self.picture.suffix.lower() in (".jpg", ".jpeg"):
                scratch.write_bytes(jpeg(grid))
            else:
                Image.fromarray(grid).save(scratch, "PNG")
        advice = "If its lines do not lie on the floor, a metre apart, run lqdm calibrate"
        yield FINE, f"wrote {self.picture}. {advice}"
