"""One camera: its images, its calibration, its clock and its mounting."""

from pathlib import Path

import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.common.media.photos import jpeg
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera, checked_camera, clock_mismatch, quarter_turns
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.frame_tree import NoTransformError
from lqdm_core.guard.limits import delay_to_stop, top_speed
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.camera.locator import Locator
from lqdm_core.mapping.hazards.floor import trusted_ahead
from lqdm_core.segmentation.image_check import (
    BLIND_REASONS,
    FEATURELESS,
    ImageCheck,
    RectificationCheck,
)
from lqdm_core.tools.map_drawing import draw_floor_grid
from lqdm_ros.doctor.watch import FAULT, FINE, NOTE, Findings, Snapshot

ASSUMED_LATENCY_S = 0.5  # where no guard has measured it


class CameraChecks:
    def __init__(self, seen: Snapshot, grid_path: Path) -> None:
        self.seen = seen
        self.grid_path = grid_path
        self._rgb: Array | None = None
        self._lens: Camera | None = None

    def findings(self) -> Findings:
        if not self.seen.images:
            yield FAULT, self._why_no_images()
            yield from self._calibration()
            return
        for check in (self._images, self._calibration, self._time, self._mounting):
            yield from check()

    def _why_no_images(self) -> str:
        text = f"no images on {self.seen.topics['image']}: {self.seen.image_problem}"
        if self.seen.publishers[self.seen.topics["image"]]:
            return text
        others = ", ".join(self.seen.image_topics) or "none; check the driver and ROS_DOMAIN_ID"
        return f"{text}. Launch with image:=TOPIC. Image topics: {others}"

    def _images(self) -> Findings:
        topic = self.seen.topics["image"]
        arrivals = self.seen.arrivals
        try:
            self._rgb = self.seen.images[-1].rgb()
        except LqdmError as error:
            yield FAULT, f"{topic}: {error}. Set the driver to a format such as rgb8"
            return
        height, width, _ = self._rgb.shape
        rate = (len(arrivals) - 1) * SECOND / max(arrivals[-1] - arrivals[0], 1)
        yield FINE, f"images on {topic}: {width} x {height} at {rate:.1f} Hz"
        if self.seen.image_problem:
            yield NOTE, f"{topic}: {self.seen.image_problem}"
        quality = ImageCheck()(self._rgb).quality
        if quality in BLIND_REASONS:
            yield FAULT, f"the camera is blind: {BLIND_REASONS[quality]}"
        elif quality == FEATURELESS:
            yield NOTE, "the image shows no detail. Unless it faces a bare wall, clean the lens"

    def _calibration(self) -> Findings:
        seen = self.seen
        info = seen.camera_info
        topic = seen.topics["camera_info"]
        if info is None:
            yield FAULT, f"no calibration arrives on {topic}. Launch with camera_info:=TOPIC"
            return
        size = None
        rectified = seen.camera.rectified is True
        try:
            if self._rgb is not None:
                size = self._rgb.shape[1], self._rgb.shape[0]
                if seen.camera.rectified == "auto":
                    check = RectificationCheck()
                    for frame in seen.images:
                        rectified = check(frame.rgb(), info, seen.topics["image"])
            camera = checked_camera(info, size, rectified, seen.camera.trust_calibration)
        except LqdmError as error:
            yield FAULT, f"no usable calibration on {topic}: {error}"
            return
        self._lens = camera
        model = "rectified" if rectified else camera.model
        yield FINE, f"calibration on {topic}: {camera.width} x {camera.height}, {model}"

    def _time(self) -> Findings:
        seen = self.seen
        clock = seen.clock_at_image
        stamp = seen.images[-1].stamp
        timeout = seen.settings.stale_after
        on_wall = abs(seen.arrivals[-1] - stamp) <= timeout * SECOND
        on_clock = clock is not None and abs(stamp - clock) <= timeout * SECOND
        wrong = [name for name, sim in seen.sim_time.items() if not (on_clock if sim else on_wall)]
        theirs = "wall" if on_wall else "simulated"
        other = "simulated" if on_wall else "wall"
        if not seen.has_stamps:
            yield NOTE, "images have no stamps, so their time of arrival is used. Mend the driver"
        elif not (on_wall or on_clock):
            yield FAULT, clock_mismatch(stamp, seen.arrivals[-1], "wall time")
        elif wrong:
            nodes = " and ".join(wrong)
            cure = f"use_sim_time:={'false' if on_wall else 'true'}"
            yield FAULT, f"images are on {theirs} time, and {nodes} on {other}. Launch with {cure}"
        else:
            yield FINE, f"images are on {theirs} time"

    def _mounting(self) -> Findings:
        seen = self.seen
        frames = seen.frames
        settings = seen.settings
        floor = settings.floor_frame
        taken = seen.images[-1].stamp
        frame = seen.camera.camera_frame or seen.images[-1].frame_id
        try:
            ends = [frames.latest(floor, other) for other in (settings.map_frame, frame)]
            stamp = min([taken, *(end for end in ends if end is not None)])
            odom_from_floor = frames.lookup(settings.map_frame, floor, stamp)
            lag = (taken - stamp) / SECOND
            if seen.has_stamps and lag > settings.pose_wait:
                yield FAULT, f"TF is {lag:.1f} s behind the images. Check odometry's clock"
            if not self._lens:
                return
            locator = Locator(frames, settings)
            mounting = locator.mounting(seen.camera, frame, stamp)
            view = locator.floor_view(self._lens, odom_from_floor, mounting)
            if turns := quarter_turns(mounting):
                yield FINE, f"images are turned {90 * turns} degrees, to be upright for the model"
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
        """Yields the blind zone and the top speed. `view` is in the robot's own frame."""
        guard = self.seen.guard or GuardSettings()
        values = self.seen.guard_values
        sight = trusted_ahead(view, self.seen.settings)
        if not sight:
            yield NOTE, "this camera sees no floor ahead: unless another does, the guard creeps"
            return
        near, far = sight
        front = float(values.get("front", 0))
        where = f"{near:.2f} m ahead of '{self.seen.settings.floor_frame}'"
        if front:
            where += f", which is {max(near - front, 0):.2f} m from the robot's front"
        yield FINE, f"blind zone: floor shows from {where}"
        latency = float(values.get("latency_s", ASSUMED_LATENCY_S))
        braking = float(values.get("deceleration", guard.deceleration))
        speed = top_speed(far - front, delay_to_stop(guard, latency), braking)
        source = "a measured" if "latency_s" in values else "an assumed"
        basis = f"braking of {braking:g} m/s2 and {source} latency of {latency:.2f} s"
        yield FINE, f"top safe speed: {speed:.2f} m/s, with floor trusted to {far:.1f} m, {basis}"

    def _metre_grid(self, rgb: Array, view: FloorView, odom_from_floor: Array) -> Findings:
        reach = int(np.ceil(self.seen.settings.max_range))
        grid = draw_floor_grid(rgb, view, odom_from_floor, reach)
        with atomic_path(self.grid_path) as scratch:
            if self.grid_path.suffix.lower() in (".jpg", ".jpeg"):
                scratch.write_bytes(jpeg(grid))
            else:
                Image.fromarray(grid).save(scratch, "PNG")
        advice = "If its lines do not lie on the floor, a metre apart, run lqdm calibrate"
        yield FINE, f"wrote {self.grid_path}. {advice}"
