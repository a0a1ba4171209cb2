"""What two images of the floor, and the odometry between them, say of the camera's mounting.

An *error* is six numbers: how far the camera is turned from its URDF about the level axes forward,
left and up (rad), the log of its height over the URDF's, the seconds to add to its stamps, and how
far the floor ahead slopes against the floor under the wheels (rad).

A *measurement* is what one pair says of the error: 6 x 7 rows [A | y], such that A @ error = y,
each with unit noise. A ray's *dip* is the sine of its angle below the horizon.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lqdm_core.common.arrays import Array, unit
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.mapping.calibration.edges import Edges

ERROR_SIZE = 6
ROLL, TILT, YAW, HEIGHT, OFFSET, SLOPE = range(ERROR_SIZE)
ANGLES = slice(ROLL, YAW + 1)
DEGREE = math.pi / 180


def error_of(
    roll: float, tilt: float, yaw: float, height: float, offset: float, slope: float
) -> Array:
    """Returns an error, from angles in degrees."""
    return np.array([roll * DEGREE, tilt * DEGREE, yaw * DEGREE, height, offset, slope * DEGREE])


LIKELY_ERROR = error_of(roll=3, tilt=3, yaw=3, height=0.06, offset=0.1, slope=2)  # the prior

# A pair's unknowns: ten disturbances of its own, and then the error.
SLIP = slice(0, 3)  # of odometry: x, y and yaw
BOUNCE = 3
SWAY_A = slice(4, 6)  # the robot's roll and pitch
SWAY_B = slice(6, 8)
FLOOR_SLOPE = slice(8, 10)  # forward and left
DISTURBANCES = slice(0, 10)
ERROR = slice(10, None)

MIN_POINTS = 10
MAX_EDGE_POINTS = 48  # more are thinned
MIN_CORNER_DIP = 5 * DEGREE
# Points of two edges are matched by their rays and their normals.
NORMAL_WEIGHT = 4 * DEGREE  # a difference of 1 between normals counts as this between rays
MAX_MATCH_DISTANCE = 7 * DEGREE
MAX_PAST_THE_END = 2 * DEGREE  # of the edge that a point is matched to

SLACKS = (20, 5, 1.5, 1)  # on the points' noise, in each round of a fit: far matches pull at first
OUTLIER_SIGMAS = 2.5
NUDGE = 1e-4  # of a standard deviation, for derivatives
# A fit is believed within these limits.
MIN_INLIER_SHARE = 0.3
MAX_DISTURBANCE_SIGMAS = 4
MAX_RANGE_M = 15.0  # of the nearest point: the skyline of a ramp is no horizon


class Viewpoint(NamedTuple):
    """The robot when an image was taken."""

    pose: Array  # x, y and yaw in the odometry frame, if no time is added to the stamp
    velocity: Array  # of those three
    acceleration: float
    mounting: Array  # floor_from_camera, by the URDF


class Noise(NamedTuple):
    """Standard deviations in rad, and how far a fit is trusted."""

    point: float
    sway: float  # of a whole image: bumps, and the stray of a mask's edges
    twist: float  # the same, in roll
    slope: float  # of the floor ahead, against the floor under the wheels
    independent_points: int  # more tell no more
    max_angle: float  # of an error that is believed


CORNER_NOISE_PX = 0.25  # gives CORNER_NOISE its `point`, for each lens
CORNER_NOISE = Noise(
    point=0,
    sway=0.3 * DEGREE,
    twist=0.3 * DEGREE,
    slope=0.5 * DEGREE,
    independent_points=40,
    max_angle=20 * DEGREE,
)
EDGE_NOISE = Noise(
    point=0.45 * DEGREE,
    sway=0.35 * DEGREE,
    twist=0.9 * DEGREE,
    slope=0.2 * DEGREE,
    independent_points=8,
    max_angle=6 * DEGREE,
)
# From the homography a_from_b to rays of b, and the normals of the planes of a that they belong in.
Match = Callable[[Array], tuple[Array, Array]]


def corrected(mounting: Array, error: Array) -> Array:
    """Returns floor_from_camera with an error put right."""
    rotation, _ = cv2.Rodrigues(_level_axes(mounting) @ error[ANGLES])
    result = mounting.copy()
    result[:3, :3] = rotation @ mounting[:3, :3]
    result[2, 3] *= math.exp(error[HEIGHT])
    return result


def distance_and_turn(a: Viewpoint, b: Viewpoint) -> tuple[float, float]:
    return math.dist(a.pose[:2], b.pose[:2]), abs(math.remainder(a.pose[2] - b.pose[2], math.tau))


def travel(a: Viewpoint, b: Viewpoint) -> Array:
    """Returns the vector from a to b, in b's optical frame."""
    x, y = planar_pose(0, 0, -b.pose[2])[:2, :2] @ (b.pose - a.pose)[:2]
    return np.array((x, y, 0)) @ b.mounting[:3, :3]


def features(edges: Edges) -> Array:
    """Returns N x 7, in which points of edges are near if they are alike."""
    return np.column_stack((edges.rays, NORMAL_WEIGHT * edges.normals, edges.is_liquid))


def measure_corners(
    a: Viewpoint, b: Viewpoint, rays_a: Array, rays_b: Array, pixel_rad: float, guess: Array
) -> Array | None:
    """Returns the measurement of N tracked corners, or None if they are not on a floor."""
    up = corrected(b.mounting, guess)[2, :3]
    is_low = rays_b @ up < -MIN_CORNER_DIP
    # A corner belongs on its earlier ray, which is where two planes cross.
    first_normals = unit(np.cross(rays_a[is_low], (0, 1, 0)))
    second_normals = np.cross(rays_a[is_low], first_normals)
    rays = np.tile(rays_b[is_low], (2, 1))
    normals = np.vstack((first_normals, second_normals))
    noise = CORNER_NOISE._replace(point=CORNER_NOISE_PX * pixel_rad)
    return _fit(a, b, lambda _: (rays, normals), guess, noise, planes_per_point=2)


def measure_edges(
    a: Viewpoint, b: Viewpoint, edges_a: Edges, edges_b: Edges, guess: Array
) -> Array | None:
    """Returns the measurement, if any, of edges whose points are matched to the nearest alike."""
    if travel(a, b)[2] < 0:  # what the nearer image shows, the farther shows too
        return _measure_nearing_edges(b, a, edges_b, edges_a, guess)
    return _measure_nearing_edges(a, b, edges_a, edges_b, guess)


def _measure_nearing_edges(
    a: Viewpoint, b: Viewpoint, edges_a: Edges, edges_b: Edges, guess: Array
) -> Array | None:
    tree = KDTree(features(edges_a))
    tangents = np.cross(edges_a.rays, edges_a.normals)
    step = 1 + len(edges_b.rays) // MAX_EDGE_POINTS
    thinned = edges_b.where(slice(None, None, step))

    def match(a_from_b: Array) -> tuple[Array, Array]:
        rays = unit(thinned.rays @ a_from_b.T)
        normals = unit(thinned.normals @ np.linalg.inv(a_from_b))
        distance, nearest = tree.query(features(Edges(rays, normals, thinned.is_liquid)))
        is_past_the_end = np.abs((rays * tangents[nearest]).sum(axis=1)) > MAX_PAST_THE_END
        is_matched = (distance < MAX_MATCH_DISTANCE) & ~is_past_the_end
        return thinned.rays[is_matched], edges_a.normals[nearest[is_matched]]

    return _fit(a, b, match, guess, EDGE_NOISE, planes_per_point=1)


def _fit(
    a: Viewpoint, b: Viewpoint, match: Match, guess: Array, noise: Noise, planes_per_point: int
) -> Array | None:
    """Returns the measurement that robust Gauss-Newton finds, if it can be believed.

    Its state is the unknowns, in standard deviations from what is expected.
    """
    sigmas = np.append(_disturbance_sigmas(a, b, noise), LIKELY_ERROR)
    count = len(sigmas)
    expected = np.zeros(count)
    expected[ERROR] = guess
    state = np.zeros(count)
    nudges = NUDGE * np.eye(count + 1, count, -1)  # none, and then each unknown in turn
    for slack in SLACKS:
        homographies = _homographies(a, b, expected + (state + nudges) * sigmas)
        rays, normals = match(homographies[0])
        if len(rays) < MIN_POINTS * planes_per_point:
            return None
        all_residuals = np.einsum("kni,ni->kn", unit(rays @ homographies.swapaxes(1, 2)), normals)
        residuals = all_residuals[0]
        squared_distances = (residuals.reshape(planes_per_point, -1) ** 2).sum(axis=0)
        misfit = squared_distances / (OUTLIER_SIGMAS * noise.point * slack) ** 2
        independent_share = min(noise.independent_points / len(misfit), 1)
        weights = math.sqrt(independent_share) / (1 + misfit) / (noise.point * slack**0.5)
        weights = np.tile(weights, planes_per_point)
        jacobian = ((all_residuals[1:] - residuals) / NUDGE * weights).T
        information = jacobian.T @ jacobian
        target = jacobian.T @ (jacobian @ state - residuals * weights)
        state = np.linalg.solve(information + np.eye(count), target)

    error = guess + state[ERROR] * LIKELY_ERROR
    *up, height = corrected(b.mounting, error)[2]
    has_few_inliers = np.count_nonzero(misfit < 1) < max(MIN_POINTS, MIN_INLIER_SHARE * len(misfit))
    is_too_disturbed = state[DISTURBANCES] @ state[DISTURBANCES] > MAX_DISTURBANCE_SIGMAS**2
    is_too_large = np.abs(error[ANGLES]).max() > noise.max_angle
    is_all_far = (rays @ up).min() > -height / MAX_RANGE_M
    if has_few_inliers or is_too_disturbed or is_too_large or is_all_far:
        return None
    return _measurement(information, target, guess)


def _measurement(information: Array, target: Array, guess: Array) -> Array:
    """Returns a fit's normal equations as a measurement, with the disturbances marginalised out."""
    own = information[DISTURBANCES, DISTURBANCES]
    coupling = information[DISTURBANCES, ERROR]
    gain = np.linalg.solve(own + np.eye(len(own)), coupling).T
    eigenvalues, eigenvectors = np.linalg.eigh(information[ERROR, ERROR] - gain @ coupling)
    strengths = np.sqrt(np.maximum(eigenvalues, 1e-3))
    axes = eigenvectors.T
    design = strengths[:, None] * axes / LIKELY_ERROR
    values = axes @ (target[ERROR] - gain @ target[DISTURBANCES]) / strengths + design @ guess
    return np.column_stack((design, values))


def _disturbance_sigmas(a: Viewpoint, b: Viewpoint, noise: Noise) -> Array:
    """Returns the standard deviations of the pair's ten disturbances, in metres and rad."""
    distance, turn = distance_and_turn(a, b)
    # Stamps are taken to jitter by 4 ms, and odometry to err by a few percent of the motion.
    jitter = 0.004 * (np.abs(a.velocity) + np.abs(b.velocity))
    bump = 0.002
    slip = bump + 0.03 * distance + 0.03 * turn + jitter[:2].max()
    yaw_slip = noise.sway / 2 + 0.01 * distance + 0.02 * turn + jitter[2]

    def sway(viewpoint: Viewpoint) -> tuple[float, float]:
        dive = 3 * DEGREE * max(viewpoint.acceleration - 0.1, 0)  # as it brakes or speeds up
        return noise.twist, noise.sway + dive

    side_slope = 0.3 * DEGREE
    return np.array([slip, slip, yaw_slip, bump, *sway(a), *sway(b), noise.slope, side_slope])


def _homographies(a: Viewpoint, b: Viewpoint, unknowns: Array) -> Array:
    """Returns K x 3 x 3 for K rows of unknowns: what takes b's ray to a point of floor to a's.

    All is worked out in the floor frame of b.
    """
    errors = unknowns[:, ERROR]
    pose_a = a.pose + errors[:, OFFSET, None] * a.velocity
    pose_b = b.pose + errors[:, OFFSET, None] * b.velocity
    x, y, yaw = (pose_a - pose_b + unknowns[:, SLIP]).T
    cos, sin = np.cos(pose_b[:, 2]), np.sin(pose_b[:, 2])
    position_a = np.array((cos * x + sin * y, cos * y - sin * x, unknowns[:, BOUNCE])).T

    # Three rotation vectors for each row, which SciPy converts in one call.
    turns = np.zeros((3, len(unknowns), 3))
    turn_a, turn_b, turn_of_mounting = turns
    turn_a[:, :2] = unknowns[:, SWAY_A]
    turn_a[:, 2] = (yaw + np.pi) % math.tau - np.pi
    turn_b[:, :2] = unknowns[:, SWAY_B]
    turn_of_mounting[:] = errors[:, ANGLES] @ _level_axes(b.mounting).T
    rotations = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix()
    body_a, body_b, correction = rotations.reshape(3, -1, 3, 3)

    height_scale = np.exp(errors[:, HEIGHT, None, None] * [[0], [0], [1]])  # 1 in x and y
    axes_a = body_a @ correction @ a.mounting[:3, :3]
    axes_b = body_b @ correction @ b.mounting[:3, :3]
    camera_a = body_a @ (height_scale * a.mounting[:3, 3:])
    camera_b = body_b @ (height_scale * b.mounting[:3, 3:])
    baseline_over_height = (camera_b - camera_a - position_a[:, :, None]) / camera_b[:, 2:]
    normal = np.ones((len(unknowns), 3))  # of the floor
    normal[:, :2] = unknowns[:, FLOOR_SLOPE]
    normal[:, 0] += errors[:, SLOPE]
    return axes_a.swapaxes(1, 2) @ (np.eye(3) - baseline_over_height * normal[:, None]) @ axes_b


def _level_axes(mounting: Array) -> Array:
    """Returns 3 x 3, whose columns point level along the camera's heading, to its left, and up."""
    x, y = mounting[:2, 2] - 1e-3 * mounting[:2, 1]  # straight down, the image's top is forward
    return planar_pose(0, 0, math.atan2(y, x))[:3, :3]
