"""A calibrated camera: pixels to rays and back, through OpenCV's lens models."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from lqdm_core.arrays import Array, sample_bilinear, unit
from lqdm_core.errors import LqdmError

COEFFICIENTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
TABLE_SIDE = 257


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5
    model: str = "plumb_bob"

    @classmethod
    def from_field_of_view(cls, width: int, height: int, horizontal_deg: float) -> "Camera":
        focal = width / 2 / math.tan(math.radians(horizontal_deg) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_camera_info(
        cls, info: Any, rectified: bool = False, whole_sensor: bool = False
    ) -> "Camera":
        """From a `sensor_msgs/CameraInfo`, for the image as published: cropped and binned."""
        # Some drivers fill in only one of the two matrices.
        use_p = info.p[0] != 0 and (rectified or info.k[0] == 0)
        rectified = rectified or use_p
        matrix = np.reshape(info.p, (3, 4))[:, :3] if use_p else np.reshape(info.k, (3, 3))
        distortion = () if rectified else tuple(float(value) for value in info.d)
        finite = np.isfinite(matrix).all() and np.isfinite(distortion).all()
        if not (finite and matrix[0, 0] > 0 and matrix[1, 1] > 0 and info.width and info.height):
            raise LqdmError(
                "the camera is uncalibrated: camera_info has no valid focal length or size. "
                "Calibrate it, for example with the camera_calibration package"
            )
        model = info.distortion_model
        if not any(distortion):  # an ideal fisheye lens is still a fisheye lens
            fisheye = model == "equidistant" and not rectified
            model, distortion = (model, (0.0,) * 4) if fisheye else ("plumb_bob", (0.0,) * 5)
        if model == "equidistant" and not any(distortion[4:]):  # some drivers pad to five
            distortion = distortion[:4]
        if len(distortion) not in COEFFICIENTS.get(model, ()):
            raise LqdmError(
                f"camera_info's distortion model '{model}' with {len(distortion)} coefficients is "
                f"not supported: use one of {', '.join(COEFFICIENTS)}"
            )
        if whole_sensor:
            (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
            return cls(info.width, info.height, fx, fy, cx, cy, distortion, model)
        bin_x, bin_y = max(info.binning_x, 1), max(info.binning_y, 1)
        return cls(
            max((info.roi.width or info.width) // bin_x, 1),
            max((info.roi.height or info.height) // bin_y, 1),
            float(matrix[0, 0]) / bin_x,
            float(matrix[1, 1]) / bin_y,
            (float(matrix[0, 2]) - info.roi.x_offset + 0.5) / bin_x - 0.5,
            (float(matrix[1, 2]) - info.roi.y_offset + 0.5) / bin_y - 0.5,
            distortion,
            model,
        )

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def rays(self, pixels: Array) -> Array:
        """N x 2 pixels to N x 3 unit rays in the optical frame."""
        points = np.asarray(pixels, float).reshape(-1, 1, 2)
        lens = (points, self.matrix, np.array(self.distortion))
        if self.model == "equidistant":
            plane = cv2.fisheye.undistortPoints(*lens)
        else:
            # OpenCV 5 folded the variant that takes criteria into undistortPoints.
            undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
            criteria = (cv2.TERM_CRITERIA_COUNT, 40 if any(self.distortion) else 1, 0)
            plane = undistort(*lens, R=None, P=None, criteria=criteria)
        return unit(np.column_stack((plane.reshape(-1, 2), np.ones(len(points)))))

    @cached_property
    def pixel_rays(self) -> Array:
        """The ray of every pixel, row by row."""
        x, y = np.meshgrid(np.arange(self.width), np.arange(self.height))
        return self.rays(np.column_stack((x.ravel(), y.ravel()))).astype(np.float32)

    def project(self, points: Array) -> tuple[Array, Array]:
        """N x 3 optical-frame points to N x 2 image positions, and which of them are in view.

        Positions run from 0 to 1 across the image, so they suit a mask of any size.
        """
        x, y, z = points.T
        half = (TABLE_SIDE - 1) / 2
        scale = half / np.maximum(np.sqrt(x * x + y * y + z * z) + z, 1e-6)
        found = sample_bilinear(self._table, x * scale + half, y * scale + half)
        u, v = found.T
        return found, (z > 0) & (u >= 0) & (u < 1) & (v >= 0) & (v < 1)

    @cached_property
    def _table(self) -> Array:
        """Image positions over a stereographic grid of the front hemisphere.

        Looking up is far faster than cv2.projectPoints, and rules out the directions that a
        lens polynomial folds back into the image from beyond the field of view.
        """
        a, b = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, TABLE_SIDE)] * 2))
        rays = unit(np.column_stack((2 * a, 2 * b, np.maximum(1 - a * a - b * b, 1e-3))))
        pixels = self._pixels(rays)
        angle = np.linspace(0, math.pi / 2 - 0.01, 400)
        outward = self._pixels(np.column_stack((np.sin(angle), 0 * angle, np.cos(angle))))[:, 0]
        folds = np.flatnonzero(np.diff(outward) <= 0)
        widest = angle[folds[0] if len(folds) else -1]
        table = (pixels + 0.5) / (self.width, self.height)
        table[rays[:, 2] < math.cos(widest)] = np.nan
        return table.reshape(TABLE_SIDE, TABLE_SIDE, 2).astype(np.float32)

    def _pixels(self, rays: Array) -> Array:
        project: Any = (
            cv2.fisheye.projectPoints if self.model == "equidistant" else cv2.projectPoints
        )
        zero, distortion = np.zeros(3), np.array(self.distortion)
        return project(rays[:, None], zero, zero, self.matrix, distortion)[0].reshape(-1, 2)
