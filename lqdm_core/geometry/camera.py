"""A calibrated camera: pixels to rays and back, checks of its calibration, and which way is up."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from lqdm_core.common.arrays import Array, sample_bilinear, unit
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND

# How many distortion coefficients each of OpenCV's lens models takes.
COEFFICIENTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
TABLE_SIDE = 257  # of the table that projects: odd, so that the optical axis is an entry
UNDISTORT_ITERATIONS = 40
NO_DISTORTION = (0.0,) * 5

# As shares of a side. A calibration of 640 x 480 on an image of 800 x 600 is off centre by 0.1.
MAX_OFF_CENTRE = 0.09
SAME_SHARE = 0.02  # shapes and matrices that differ by less are the same
# Fields of view that a lens can have.
MIN_FIELD_DEG = 10
MAX_PINHOLE_FIELD_DEG = 160
MAX_FISHEYE_FIELD_DEG = 280
OTHER_CLOCK_S = 3600  # stamps that are farther off are of another kind of clock
TRUST = "If the calibration is right as it is, set trust_calibration"
Size = tuple[int, int]  # width and height

MAX_TILT = math.radians(80)  # beyond it, no side of the image is the top


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = NO_DISTORTION
    model: str = "plumb_bob"

    @classmethod
    def from_field_of_view(cls, width: int, height: int, horizontal_deg: float) -> "Camera":
        focal = width / 2 / math.tan(math.radians(horizontal_deg) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_camera_info(
        cls, info: Any, rectified: bool = False, whole_sensor: bool = False
    ) -> "Camera":
        """Returns the camera of a `sensor_msgs/CameraInfo`, cropped and binned as published."""
        # Some drivers fill in only one of the two matrices.
        use_p = info.p[0] != 0 and (rectified or info.k[0] == 0)
        rectified = rectified or use_p
        matrix = np.reshape(info.p, (3, 4))[:, :3] if use_p else np.reshape(info.k, (3, 3))
        (fx, _, cx), (_, fy, cy), _ = matrix.astype(float).tolist()
        distortion = () if rectified else tuple(float(value) for value in info.d)
        is_finite = np.isfinite(matrix).all() and np.isfinite(distortion).all()
        if not (is_finite and fx > 0 and fy > 0 and info.width and info.height):
            raise LqdmError(
                "the camera is uncalibrated: camera_info has no valid focal length or size. "
                "Calibrate it, for example with the camera_calibration package"
            )
        model = "plumb_bob" if rectified else info.distortion_model
        model, distortion = _lens_model(model, distortion)
        if whole_sensor:
            return cls(info.width, info.height, fx, fy, cx, cy, distortion, model)
        bin_x = max(info.binning_x, 1)
        bin_y = max(info.binning_y, 1)
        return cls(
            width=max((info.roi.width or info.width) // bin_x, 1),
            height=max((info.roi.height or info.height) // bin_y, 1),
            fx=fx / bin_x,
            fy=fy / bin_y,
            cx=(cx - info.roi.x_offset + 0.5) / bin_x - 0.5,
            cy=(cy - info.roi.y_offset + 0.5) / bin_y - 0.5,
            distortion=distortion,
            model=model,
        )

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def rays(self, pixels: Array) -> Array:
        """Returns N x 3 unit rays in the optical frame, of N x 2 pixels."""
        points = np.asarray(pixels, float).reshape(-1, 1, 2)
        lens = (points, self.matrix, np.array(self.distortion))
        if self.model == "equidistant":
            plane = cv2.fisheye.undistortPoints(*lens)
        else:
            # OpenCV 5 folded the variant that takes criteria into undistortPoints.
            undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
            criteria = (
                cv2.TERM_CRITERIA_COUNT,
                UNDISTORT_ITERATIONS if any(self.distortion) else 1,
                0,
            )
            plane = undistort(*lens, R=None, P=None, criteria=criteria)
        return unit(np.column_stack((plane.reshape(-1, 2), np.ones(len(points)))))

    @cached_property
    def pixel_rays(self) -> Array:
        """The ray of every pixel, row by row."""
        x, y = np.meshgrid(np.arange(self.width), np.arange(self.height))
        return self.rays(np.column_stack((x.ravel(), y.ravel()))).astype(np.float32)

    def project(self, points: Array) -> tuple[Array, Array]:
        """Returns N x 2 image positions of N x 3 optical-frame points, and which are in view.

        Positions run from 0 to 1 across the image, so they suit a mask of any size.
        """
        x, y, z = points.T
        half = (TABLE_SIDE - 1) / 2
        scale = half / np.maximum(np.sqrt(x * x + y * y + z * z) + z, 1e-6)
        positions = sample_bilinear(self._table, x * scale + half, y * scale + half)
        u, v = positions.T
        return positions, (z > 0) & (u >= 0) & (u < 1) & (v >= 0) & (v < 1)

    @cached_property
    def _table(self) -> Array:
        """Image positions over a stereographic grid of the front hemisphere.

        Looking up is far faster than cv2.projectPoints, and rules out the directions that a
        lens polynomial folds back into the image from beyond the field of view.
        """
        steps = np.linspace(-1, 1, TABLE_SIDE)
        x, y = (axis.ravel() for axis in np.meshgrid(steps, steps))
        rays = unit(np.column_stack((2 * x, 2 * y, np.maximum(1 - x * x - y * y, 1e-3))))
        table = (self._pixels(rays) + 0.5) / (self.width, self.height)
        table[rays[:, 2] < math.cos(self._fold_angle())] = np.nan
        return table.reshape(TABLE_SIDE, TABLE_SIDE, 2).astype(np.float32)

    def _fold_angle(self) -> float:
        """Returns the angle from the optical axis up to which wider rays land farther out."""
        angles = np.linspace(0, math.pi / 2 - 0.01, 400)
        rays = np.column_stack((np.sin(angles), np.zeros_like(angles), np.cos(angles)))
        folds = np.flatnonzero(np.diff(self._pixels(rays)[:, 0]) <= 0)
        return float(angles[folds[0]] if len(folds) else angles[-1])

    def _pixels(self, rays: Array) -> Array:
        is_fisheye = self.model == "equidistant"
        project: Any = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
        zero = np.zeros(3)
        pixels, _ = project(rays[:, None], zero, zero, self.matrix, np.array(self.distortion))
        return pixels.reshape(-1, 2)


def _lens_model(model: str, distortion: tuple[float, ...]) -> tuple[str, tuple[float, ...]]:
    """Returns the model and its coefficients as OpenCV takes them, or raises."""
    is_fisheye = model == "equidistant"
    if not any(distortion):  # an ideal fisheye lens is still a fisheye lens
        return (model, (0.0,) * 4) if is_fisheye else ("plumb_bob", NO_DISTORTION)
    if is_fisheye and not any(distortion[4:]):  # some drivers pad to five
        distortion = distortion[:4]
    if len(distortion) not in COEFFICIENTS.get(model, ()):
        raise LqdmError(
            f"camera_info's distortion model '{model}' with {len(distortion)} coefficients is "
            f"not supported: use one of {', '.join(COEFFICIENTS)}"
        )
    return model, distortion


def checked_camera(
    info: Any, size: Size | None, rectified: bool = False, trusted: bool = False
) -> Camera:
    """Returns the camera of a `sensor_msgs/CameraInfo`, for images of this size if known.

    Where only one reading fits, it is used. Otherwise the error names the cause and the remedy.
    """
    sensor = Camera.from_camera_info(info, rectified, whole_sensor=True)
    camera = Camera.from_camera_info(info, rectified)
    if trusted:
        return camera
    roi = info.roi
    sensor_size = (sensor.width, sensor.height)
    overhangs = roi.x_offset + roi.width > sensor.width or roi.y_offset + roi.height > sensor.height
    is_unreduced = size == sensor_size and size != (camera.width, camera.height)
    if overhangs or is_unreduced or not _is_centred(sensor):
        camera = _only_reading(sensor, camera, size or sensor_size)
        sensor = camera
    _check_field_of_view(sensor)
    if size and abs(size[0] / size[1] * camera.height / camera.width - 1) > SAME_SHARE:
        raise LqdmError(
            f"the images are {size[0]} x {size[1]}, and the calibration is of another shape, "
            f"{camera.width} x {camera.height}: calibrate the camera in the mode that it runs in. "
            "If the images are only stretched, set trust_calibration"
        )
    return camera


def clock_mismatch(stamp: int, now: int, clock: str = "this node's clock") -> str:
    """Returns the message for a stamp that is far from `now`, with its likely causes."""
    gap = (now - stamp) / SECOND
    text = f"images are stamped {abs(gap):.1f} s {'before' if gap > 0 else 'after'} {clock}"
    if abs(gap) > OTHER_CLOCK_S:
        return (
            f"{text}: simulated time against wall time, or the camera's own clock? Set "
            "use_sim_time alike everywhere, and have the driver stamp with ROS time"
        )
    late = "they are delayed, inference is too slow, or " if gap > 0 else ""
    return f"{text}: {late}the clocks differ, and need synchronising"


def _is_centred(camera: Camera) -> bool:
    shares = (camera.cx + 0.5) / camera.width, (camera.cy + 0.5) / camera.height
    return all(abs(share - 0.5) <= MAX_OFF_CENTRE for share in shares)


def _only_reading(sensor: Camera, reduced: Camera, size: Size) -> Camera:
    """Returns the one camera of this size that is centred, or raises.

    Drivers that bin or crop may have applied that already: to K, to the size, or to both.
    """
    width, height = size
    readings = [replace(camera, width=width, height=height) for camera in (sensor, reduced)]
    fits = [camera for camera in readings if _is_centred(camera)]
    if fits and abs(fits[0].matrix - fits[-1].matrix).max() <= SAME_SHARE * height:
        return fits[0]
    if sensor != reduced:
        raise LqdmError(
            f"camera_info's binning and ROI do not fit its principal point ({sensor.cx:.0f}, "
            f"{sensor.cy:.0f}), its size of {sensor.width} x {sensor.height} and images of {width} "
            f"x {height}: they may be applied twice. Give K and the size of the whole sensor, or "
            f"set binning and ROI to 0. {TRUST}"
        )
    inside = 0 <= sensor.cx < sensor.width and 0 <= sensor.cy < sensor.height
    raise LqdmError(
        f"the calibration's principal point ({sensor.cx:.0f}, {sensor.cy:.0f}) is "
        f"{'far from the middle of' if inside else 'outside'} the image of {sensor.width} x "
        f"{sensor.height}, so K is of another size, about {2 * sensor.cx + 1:.0f} x "
        f"{2 * sensor.cy + 1:.0f}: calibrate the camera in the mode that it runs in. {TRUST}"
    )


def _check_field_of_view(camera: Camera) -> None:
    is_fisheye = camera.model == "equidistant"
    max_degrees = MAX_FISHEYE_FIELD_DEG if is_fisheye else MAX_PINHOLE_FIELD_DEG
    for side, focal in ((camera.width, camera.fx), (camera.height, camera.fy)):
        degrees = math.degrees(side / focal if is_fisheye else 2 * math.atan(side / 2 / focal))
        if not MIN_FIELD_DEG <= degrees <= max_degrees:
            raise LqdmError(
                f"the calibration's focal length of {focal:.4g} pixels gives a field of view of "
                f"{degrees:.0f} degrees: calibrate the camera, with K in pixels. {TRUST}"
            )


def quarter_turns(floor_from_camera: Array) -> int:
    """Returns how often to turn the image anticlockwise so that up is up, as models need it."""
    right, down, _ = floor_from_camera[2, :3]
    if math.hypot(right, down) < math.cos(MAX_TILT):
        return 0
    return round(math.atan2(right, -down) / (math.pi / 2)) % 4


def turned(picture: Array, turns: int) -> Array:
    return np.ascontiguousarray(np.rot90(picture, turns))
