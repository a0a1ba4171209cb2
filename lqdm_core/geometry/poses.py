"""Rigid transforms as 4 x 4 matrices. `a_from_b` takes points in frame b to frame a."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from lqdm_core.common.arrays import Array

# Body frames have x forward and z up. Optical frames have z forward and y down.
BODY_FROM_OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)


def rigid(translation: Sequence[float] | Array, rotation: Rotation) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3] = rotation.as_matrix()
    matrix[:3, 3] = translation
    return matrix


def from_quaternion(translation: Sequence[float], quaternion: Sequence[float]) -> Array:
    """Returns the pose whose quaternion is x, y, z, w. SciPy takes ten times as long for one."""
    *axis, cos_half = quaternion
    sin_half = math.hypot(*axis)
    angle = 2 * math.atan2(sin_half, cos_half)
    pose = np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(np.multiply(axis, angle / (sin_half or 1.0)))[0]
    pose[:3, 3] = translation
    return pose


def interpolated(start: Array, end: Array, share: float) -> Array:
    """Returns the pose that share of the way from one to the other, turning the short way round."""
    turn = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]
    pose = start + share * (end - start)
    pose[:3, :3] = start[:3, :3] @ cv2.Rodrigues(share * turn)[0]
    return pose


def planar_pose(x: float, y: float, yaw: float = 0.0) -> Array:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]], float)


def xy_yaw(pose: Array) -> tuple[float, float, float]:
    return float(pose[0, 3]), float(pose[1, 3]), math.atan2(pose[1, 0], pose[0, 0])


def flattened(pose: Array) -> Array:
    """Returns the pose without its height, pitch and roll."""
    return planar_pose(*xy_yaw(pose))


def separation(a: Array, b: Array) -> tuple[float, float]:
    """Returns the distance and the angle between two poses."""
    cos = (float((a[:3, :3] * b[:3, :3]).sum()) - 1) / 2
    return math.dist(a[:3, 3], b[:3, 3]), math.acos(min(max(cos, -1), 1))


def motion_between(a: Array, b: Array) -> float:
    """Returns metres plus radians. Each shifts a camera's view of floor 1 m away about alike."""
    return sum(separation(a, b))


def is_identity(pose: Array) -> bool:
    return bool(np.abs(pose - np.eye(4)).max() < 1e-6)


def camera_mount(height_m: float, tilt_deg: float, roll_deg: float = 0.0) -> Array:
    """Returns floor_from_camera of a forward camera's optical frame. Positive tilt looks down."""
    rotation = Rotation.from_euler("YX", [tilt_deg, roll_deg], degrees=True)
    return rigid((0.0, 0.0, height_m), rotation) @ BODY_FROM_OPTICAL


def invert(a_from_b: Array) -> Array:
    b_from_a = np.eye(4)
    b_from_a[:3, :3] = a_from_b[:3, :3].T
    b_from_a[:3, 3] = -b_from_a[:3, :3] @ a_from_b[:3, 3]
    return b_from_a


def move_xy(a_from_b: Array, xy: Array) -> Array:
    """Returns N x 2: the x and y in a of points on b's z = 0 plane."""
    return xy @ a_from_b[:2, :2].T + a_from_b[:2, 3]


def translation_and_quaternion(a_from_b: Array) -> tuple[list[float], list[float]]:
    """Returns x, y, z, and the quaternion as x, y, z, w."""
    return a_from_b[:3, 3].tolist(), Rotation.from_matrix(a_from_b[:3, :3]).as_quat().tolist()
