"""The floor as one image shows it."""

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import invert, xy_yaw

# A depth reading counts as an object once it is this far above the floor. The second term allows
# for a camera that pitches by about a degree.
OBJECT_HEIGHT_M = 0.08
OBJECT_HEIGHT_PER_M = 0.02
MIN_CAMERA_HEIGHT_M = 0.02
MIN_FLOOR_UPRIGHTNESS = 0.5  # the cosine of 60 degrees
STRETCHES = np.array([1.2, 1.5, 2, 3, 5, 10])  # of a point's range, tried until it is in view


def check_mounting(floor_from_camera: Array, camera_frame: str, floor_frame: str) -> None:
    """Raises if TF gives a mounting that cannot be right."""
    right_up, down_up, forward_up, height = floor_from_camera[2]
    # Read as optical, a body frame looks upward with its y axis level.
    is_body_frame = forward_up > 0.05 and abs(down_up) < 0.3 and right_up < 0.5
    if is_body_frame:
        raise LqdmError(
            f"'{camera_frame}' is not an optical frame (z forward, y down): its z points up. Set "
            "camera_frame to the camera's optical frame, or frame_is_optical to false"
        )
    if height < MIN_CAMERA_HEIGHT_M:
        raise LqdmError(
            f"the camera cannot see the floor: TF puts it {height:.2f} m above '{floor_frame}'. "
            "Mend the transform, or set floor_frame_height to that frame's height above the floor"
        )


class FloorView:
    """Floor points are N x 2 offsets in the anchor frame from `origin`, the point under the camera.

    Offsets keep float32 exact however far the robot is from the frame's origin.
    """

    def __init__(self, camera: Camera, anchor_from_floor: Array, floor_from_camera: Array) -> None:
        self.camera = camera
        self.height = float(floor_from_camera[2, 3])
        under = anchor_from_floor @ (*floor_from_camera[:2, 3], 0.0, 1.0)
        self.origin = under[:2]
        _, _, self.heading = xy_yaw(anchor_from_floor)
        normal = anchor_from_floor[:3, 2]
        if normal[2] < MIN_FLOOR_UPRIGHTNESS:
            raise LqdmError("floor_frame is tilted by over 60 degrees in map_frame: z must be up")
        camera_from_anchor = invert(anchor_from_floor @ floor_from_camera)
        along_floor = np.vstack((np.eye(2), -normal[:2] / normal[2]))  # it may be a ramp
        # In the camera's frame: a step along the floor in x and in y, and the origin.
        self._axes = (camera_from_anchor[:3, :3] @ along_floor).astype(np.float32)
        self._under = (camera_from_anchor @ under)[:3, None].astype(np.float32)

    def project(self, offsets: Array) -> tuple[Array, Array]:
        """Returns N x 2 image positions from 0 to 1, and which are in view."""
        return self.camera.project(self._in_camera(offsets).T)

    def pixels(self, offsets: Array) -> "Pixels":
        return Pixels(*self.project(offsets))

    def nearest_in_view(self, offsets: Array) -> Array:
        """Returns N x 2 positions. A point below the image is first moved out, into view."""
        positions, in_view = self.project(offsets)
        missing = np.flatnonzero(~in_view)
        if len(missing):
            stretched = offsets[missing, None] * STRETCHES[:, None]
            farther, shows = self.project(stretched.reshape(-1, 2))
            first = shows.reshape(len(missing), -1).argmax(axis=1)
            positions[missing] = farther.reshape(len(missing), -1, 2)[np.arange(len(first)), first]
        return np.fmin(np.fmax(positions, 0), 1)

    def pixels_along(self, directions: Array, slopes: Array) -> "Pixels":
        """Returns the pixels of the rays at every slope (rise per metre) in every direction."""
        level = self._axes @ directions.T.astype(np.float32)
        up = -self._under / self.height
        rays = level[:, :, None] + (up * slopes.astype(np.float32))[:, None]
        return Pixels(*self.camera.project(rays.reshape(3, -1).T))

    def rise(self, offsets: Array, depth: Array) -> Array:
        """Returns how high depth finds something on the way to each point, or NaN if unknown.

        It is 1 at the least height that counts as an object, and negative for a reflection.
        """
        points = self._in_camera(offsets)
        measured = Pixels(*self.camera.project(points.T)).read(depth, np.nan)
        share_of_way = measured / np.maximum(points[2], 1e-6)
        min_height = OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * share_of_way * np.hypot(*offsets.T)
        return self.height * (1 - share_of_way) / min_height

    def bearings_in_view(self, bearings: Array, max_range: float) -> Array:
        """Returns which bearings show some floor within `max_range`."""
        ranges = max_range * np.linspace(0.15, 1, 12) ** 2
        _, in_view = self.project(polar(bearings, ranges))
        return np.asarray(in_view.reshape(len(bearings), -1).any(axis=1))

    def _in_camera(self, offsets: Array) -> Array:
        """Returns 3 x N: the points in the camera's frame."""
        x, y = offsets.astype(np.float32, copy=False).T
        return self._axes[:, :1] * x + self._axes[:, 1:] * y + self._under


def polar(bearings: Array, ranges: Array) -> Array:
    """Returns N x 2 offsets of every range along every bearing, bearing by bearing."""
    directions = np.stack((np.cos(bearings), np.sin(bearings))).astype(np.float32)
    return (directions[:, :, None] * ranges.astype(np.float32)).reshape(2, -1).T


class Pixels:
    """Places in the image, which can be read from images of any size."""

    def __init__(self, positions: Array, in_view: Array) -> None:
        self.in_view = in_view
        self._u = positions[:, 0][in_view]
        self._v = positions[:, 1][in_view]

    def paint(self, image: Array, value: int) -> None:
        image.flat[self._indices(image)] = value

    def read(self, image: Array, outside: float) -> Array:
        """Returns the image's value, or row of values, at each place."""
        values = np.full((len(self.in_view), *image.shape[2:]), outside, image.dtype)
        values[self.in_view] = image.reshape(-1, *image.shape[2:]).take(self._indices(image), 0)
        return values

    def _indices(self, image: Array) -> Array:
        height, width = image.shape[:2]
        rows = np.minimum((self._v * height).astype(np.int32), height - 1)
        columns = np.minimum((self._u * width).astype(np.int32), width - 1)
        return rows * width + columns
