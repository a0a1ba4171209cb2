"""What two pictures of the floor, and the odometry between them, say of the camera's mounting.

An *error* is six numbers: how far the camera is turned from its URDF about the level axes forward,
left and up (rad), the log of its height over the URDF's, the seconds to add to its stamps, and how
far the floor ahead slopes against the floor under the wheels (rad).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lqdm_core.arrays import Array, unit
from lqdm_core.calibration.edges import Edges
from lqdm_core.geometry.poses import planar_pose

ROLL, TILT, YAW, HEIGHT, OFFSET, SLOPE = range(6)
DEGREE = math.pi / 180
LIKELY_ERROR = np.array([3 * DEGREE, 3 * DEGREE, 3 * DEGREE, 0.06, 0.1, 2 * DEGREE])
SIZE = len(LIKELY_ERROR)
LEAST_POINTS, EDGE_POINTS = 10, 48
LEAST_FLOW = 1.5 * DEGREE
FARTHEST_M = 15.0
NUDGE = 1e-4  # of a standard deviation, for derivatives


class Shot(NamedTuple):
    """The robot when a picture was taken."""

    pose: Array  # x, y and yaw in the odometry frame, if no time is added to the stamp
    velocity: Array  # of those three
    acceleration: float
    mounting: Array  # floor_from_camera, by the URDF


class Noise(NamedTuple):
    """Standard deviations in rad."""

    point: float
    sway: float  # of a whole picture: bumps, and the stray of a mask's edges
    twist: float  # the same, in roll
    slope: float  # of the floor ahead, against the floor under the wheels
    independent_points: int
    largest_error: float  # that is believed


CORNER_PX = 0.25
CORNER_NOISE = Noise(0, 0.3 * DEGREE, 0.3 * DEGREE, 0.5 * DEGREE, 40, 20 * DEGREE)
EDGE_NOISE = Noise(0.45 * DEGREE, 0.35 * DEGREE, 0.9 * DEGREE, 0.2 * DEGREE, 8, 6 * DEGREE)
# From a homography to rays of one picture, and the normals of the planes in which they should lie.
Match = Callable[[Array], tuple[Array, Array]]


def corrected(mounting: Array, error: Array) -> Array:
    """floor_from_camera with an error put right."""
    result = mounting.copy()
    result[:3, :3] = cv2.Rodrigues(_level_axes(mounting) @ error[:3])[0] @ mounting[:3, :3]
    result[2, 3] *= math.exp(error[HEIGHT])
    return result


def separation(a: Shot, b: Shot) -> tuple[float, float]:
    """The distance and the turn between them."""
    return math.dist(a.pose[:2], b.pose[:2]), abs(math.remainder(a.pose[2] - b.pose[2], math.tau))


def _level_axes(mounting: Array) -> Array:
    x, y = mounting[:2, 2] - 1e-3 * mounting[:2, 1]  # straight down, the picture's top is forward
    return planar_pose(0, 0, math.atan2(y, x))[:3, :3]


def measure_corners(
    a: Shot, b: Shot, rays_a: Array, rays_b: Array, pixel: float, guess: Array
) -> Array | None:
    """Rows [A | y] such that A @ error = y, each with unit noise. None if it is no floor.

    `pixel` is the angle of one of the tracker's.
    """
    near = rays_b @ corrected(b.mounting, guess)[2, :3] < -5 * DEGREE
    across = unit(np.cross(rays_a[near], (0, 1, 0)))
    matches = np.tile(rays_b[near], (2, 1)), np.vstack((across, np.cross(rays_a[near], across)))
    return _fit(a, b, lambda _: matches, guess, CORNER_NOISE._replace(point=CORNER_PX * pixel), 2)


def measure_edges(a: Shot, b: Shot, edges_a: Edges, edges_b: Edges, guess: Array) -> Array | None:
    """As `measure_corners`, with each point of an edge matched to the nearest that is like it."""
    if _travel(a, b)[2] < 0:  # what the nearer picture shows, the farther shows too
        a, b, edges_a, edges_b = b, a, edges_b, edges_a

    tree, step = KDTree(_features(*edges_a)), 1 + len(edges_b.rays) // EDGE_POINTS
    along = np.cross(edges_a.rays, edges_a.normals)
    rays, normals, is_liquid = edges_b.where(slice(None, None, step))

    def match(a_from_b: Array) -> tuple[Array, Array]:
        moved, turned = unit(rays @ a_from_b.T), unit(normals @ np.linalg.inv(a_from_b))
        distance, nearest = tree.query(_features(moved, turned, is_liquid))
        past_the_end = np.abs((moved * along[nearest]).sum(axis=1)) > 2 * DEGREE
        kept = (distance < 7 * DEGREE) & ~past_the_end
        return rays[kept], edges_a.normals[nearest[kept]]

    return _fit(a, b, match, guess, EDGE_NOISE, 1)


def end_of_sight(a: Shot, b: Shot, edges_a: Edges, edges_b: Edges) -> float | None:
    """The sine of the dip at which far edges stay put, as they do where a model's sight ends.

    It is -1 if they move, and None if they should hardly have moved in any case.
    """
    way, up, height = _travel(a, b), b.mounting[2, :3], b.mounting[2, 3]
    rays, normals, _ = edges_b
    dip, facing, length = -rays @ up, np.abs(normals @ way), float(np.linalg.norm(way))
    flow = facing * dip / (height + length * dip)
    judged = (normals @ up > 0) & (facing > 0.6 * length * dip) & (flow > LEAST_FLOW)
    if not judged.any() or separation(a, b)[1] > 10 * DEGREE:
        return None
    distance, twin = KDTree(_features(*edges_a)).query(_features(*edges_b.where(judged)))
    moved = np.abs((rays[judged] * edges_a.normals[twin]).sum(axis=1))
    stuck = (moved < 0.3 * flow[judged]) & (distance < 6 * DEGREE)
    return float(dip[judged][stuck].max()) if stuck.mean() > 0.4 else -1.0


def _travel(a: Shot, b: Shot) -> Array:
    """From a to b, in b's optical frame."""
    x, y = planar_pose(0, 0, -b.pose[2])[:2, :2] @ (b.pose - a.pose)[:2]
    return np.array((x, y, 0)) @ b.mounting[:3, :3]


def _features(rays: Array, normals: Array, is_liquid: Array) -> Array:
    return np.column_stack((rays, 4 * DEGREE * normals, is_liquid))


def _fit(a: Shot, b: Shot, match: Match, guess: Array, noise: Noise, rows: int) -> Array | None:
    """Robust Gauss-Newton over the error and this pair's own disturbances, which then drop out.

    Each point has `rows` residuals. Unknowns are in standard deviations from what is expected.
    """
    spread = np.append(_disturbances(a, b, noise), LIKELY_ERROR)
    expected, count = np.append(np.zeros(len(spread) - SIZE), guess), len(spread)
    state, nudges = np.zeros(count), NUDGE * np.eye(count + 1, count, -1)
    for slack in (20, 5, 1.5, 1):
        homographies = _homographies(a, b, expected + (state + nudges) * spread)
        rays, normals = match(homographies[0])
        if len(rays) < LEAST_POINTS * rows:
            return None
        off = np.einsum("kni,ni->kn", unit(rays @ homographies.transpose(0, 2, 1)), normals)
        misfit = (off[0].reshape(rows, -1) ** 2).sum(axis=0) / (2.5 * noise.point * slack) ** 2
        share = min(noise.independent_points / len(misfit), 1)
        weight = np.tile(math.sqrt(share) / (1 + misfit) / (noise.point * slack**0.5), rows)
        jacobian = ((off[1:] - off[0]) / NUDGE * weight).T
        information, target = (
            jacobian.T @ jacobian,
            jacobian.T @ (jacobian @ state - off[0] * weight),
        )
        state = np.linalg.solve(information + np.eye(count), target)
    own, shared = slice(-SIZE), slice(-SIZE, None)
    fits, error = misfit < 1, guess + state[shared] * LIKELY_ERROR
    *up, height = corrected(b.mounting, error)[2]
    if (
        fits.sum() < max(LEAST_POINTS, 0.3 * len(fits))
        or state[own] @ state[own] > 16
        or np.abs(error[:HEIGHT]).max() > noise.largest_error
        or (rays @ up).min() > -height / FARTHEST_M  # the skyline of a ramp is no horizon
    ):
        return None
    gain = np.linalg.solve(information[own, own] + np.eye(count - SIZE), information[own, shared]).T
    values, axes = np.linalg.eigh(information[shared, shared] - gain @ information[own, shared])
    strength, axes = np.sqrt(np.maximum(values, 1e-3)), axes.T
    design = strength[:, None] * axes / LIKELY_ERROR
    found = axes @ (target[shared] - gain @ target[own]) / strength + design @ guess
    return np.column_stack((design, found))


def _disturbances(a: Shot, b: Shot, noise: Noise) -> Array:
    """The standard deviations of what `_homographies` takes before the error."""
    distance, turn = separation(a, b)
    jitter = 0.004 * (np.abs(a.velocity) + np.abs(b.velocity))  # of the stamps
    shift = 0.002 + 0.03 * distance + 0.03 * turn + jitter[:2].max()
    yaw = noise.sway / 2 + 0.01 * distance + 0.02 * turn + jitter[2]
    dive = [noise.sway + 3 * DEGREE * max(shot.acceleration - 0.1, 0) for shot in (a, b)]
    sways = noise.twist, dive[0], noise.twist, dive[1]
    return np.array([shift, shift, yaw, 0.002, *sways, noise.slope, 0.3 * DEGREE])


def _homographies(a: Shot, b: Shot, unknowns: Array) -> Array:
    """For each row of unknowns, what takes b's ray to a point of the floor to a's ray."""
    slip, bounce, slope, errors = (
        unknowns[:, :3],
        unknowns[:, 3],
        unknowns[:, 8:10],
        unknowns[:, 10:],
    )
    pose_a, pose_b = (shot.pose + errors[:, OFFSET, None] * shot.velocity for shot in (a, b))
    x, y, yaw = (pose_a - pose_b + slip).T
    cos, sin = np.cos(pose_b[:, 2]), np.sin(pose_b[:, 2])
    shift = np.array((cos * x + sin * y, cos * y - sin * x, bounce)).T
    turns = np.zeros((3, len(unknowns), 3))
    turns[0, :, :2], turns[1, :, :2] = unknowns[:, 4:6], unknowns[:, 6:8]
    turns[0, :, 2] = (yaw + np.pi) % math.tau - np.pi
    turns[2] = errors[:, :3] @ _level_axes(b.mounting).T
    *bodies, correction = (
        Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix().reshape(3, -1, 3, 3)
    )
    scale = np.exp(errors[:, HEIGHT, None, None] * [[0], [0], [1]])
    # Both cameras, in the floor frame of b.
    (axes_a, eye_a), (axes_b, eye_b) = (
        (body @ correction @ shot.mounting[:3, :3], body @ (scale * shot.mounting[:3, 3:]))
        for body, shot in zip(bodies, (a, b), strict=True)
    )
    baseline = (eye_b - eye_a - shift[:, :, None]) / eye_b[:, 2:]
    normal = slope @ np.eye(2, 3) + errors[:, SLOPE, None] * (1, 0, 0) + (0, 0, 1)
    return axes_a.transpose(0, 2, 1) @ (np.eye(3) - baseline * normal[:, None]) @ axes_b
