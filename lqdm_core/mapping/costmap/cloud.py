"""The point cloud that makes Nav2's ObstacleLayer show the hazards, and nothing else.

Nav2 clears along the ray to every point, and then marks the points above the floor. So each cloud
holds marks, and under the floor clearing points, which clear wherever marks have lately been.
"""

import numpy as np

from lqdm_core.common.arrays import Array, unit
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import flattened, invert, move_xy
from lqdm_core.guard.clearance import shift_out

GAP_M = 0.01  # between the robot's outline and the marks that bar the way into a hazard
ROOM_M = 0.1  # beside the robot: a costmap's cells are coarse

MARK_Z = 0.3  # within the heights at which the costmaps mark
CLEARING_Z = -1.0  # under those heights, so that it only clears
CLOSE_MARK_Z = 1.9  # over the costmaps' max_obstacle_height, and under the monitor's max_height
REACH_M = 45.0  # under the layer's 50 m, so that a hazard left behind can still be cleared
CLEAR_FOR_S = 5.0  # longer than one update of the slowest costmap
BLOCK_M = 0.1
GROW_BLOCKS = 3.5  # clearing reaches this far round each block that had a mark
# Three by three per block puts a clearing point in every 5 cm cell, at any angle.
SPREAD = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), axis=-1).reshape(-1, 2) * BLOCK_M / 3
ONE_POINT = np.zeros((1, 2))


def make_room(
    marks: Array, resolution: float, odom_from_floor: Array, footprint: Footprint | None
) -> tuple[Array, Array]:
    """Returns the marks for the costmaps, and the close ones that only the monitor gets.

    Nav2's collision monitor zeroes every command while marks lie inside the footprint, and its
    planner refuses to start among them. Merely leaving those out would let the robot inch across,
    so the hazard is shifted to just outside the outline, as the guard does it.

    Nav2's behaviours and controllers refuse any move, even one away, that puts the outline in a
    marked cell. So the costmaps get a close mark a little farther out, and the monitor, which tells
    towards from away, gets it where it is. All are N x 2 in the odometry frame.
    """
    pose = flattened(odom_from_floor)
    ranges = np.hypot(*(marks - pose[:2, 3]).T)
    if footprint is None or not (ranges < footprint.radius + ROOM_M).any():
        return marks, marks[:0]
    is_under, shifted = shift_out(marks, resolution, GAP_M, footprint, pose)
    points = np.concatenate((move_xy(invert(pose), marks[~is_under]), shifted))
    is_close = footprint.distance(points) < ROOM_M
    close = points[is_close]
    for_costmaps = np.concatenate((points[~is_close], _pushed_out(close, footprint)))
    return move_xy(pose, for_costmaps), move_xy(pose, close)


def _pushed_out(points: Array, footprint: Footprint) -> Array:
    """Returns N x 2 points, each moved straight out from the origin until it leaves ROOM_M."""
    lengths = np.arange(0, footprint.radius + ROOM_M + GAP_M, GAP_M / 4)
    rays = unit(points + 1e-9)[:, None] * lengths[:, None]
    is_clear = footprint.distance(rays) >= ROOM_M
    last = len(lengths) - 1
    last_blocked = last - is_clear[:, ::-1].argmin(axis=1)
    return rays[np.arange(len(points)), np.minimum(last_blocked + 1, last)]


class ClearingHistory:
    """The blocks of one frame where marks have lately been sent."""

    def __init__(self, blocks: Array = cells.NONE) -> None:
        self.blocks = blocks
        # Ages grow only while clouds go out, so an outage loses no clearing points.
        self._ages = np.zeros(len(blocks))

    def record(self, marks: Array, elapsed: float) -> None:
        """Adds the blocks of N x 2 marks, and drops those that have been cleared long enough."""
        fresh = cells.union(cells.containing(marks, BLOCK_M))
        ages = self._ages + elapsed
        is_recent = ages < CLEAR_FOR_S
        blocks = np.concatenate((fresh, self.blocks[is_recent]))
        ages = np.concatenate((np.zeros(len(fresh)), ages[is_recent]))
        self.blocks, first = np.unique(blocks, return_index=True)
        self._ages = ages[first]


class CloudBuilder:
    def __init__(
        self, in_odom: ClearingHistory | None = None, in_global: ClearingHistory | None = None
    ) -> None:
        self.in_odom = in_odom or ClearingHistory()
        self.in_global = in_global or ClearingHistory()

    def build(
        self,
        marks: Array,
        odom_from_floor: Array,
        global_from_odom: Array | None,
        elapsed: float,
        footprint: Footprint | None,
        resolution: float = 0.05,
    ) -> Array:
        """Returns M x 3 float32 in the floor frame, from N x 2 marks in the odometry frame."""
        marks = marks[np.hypot(*(marks - odom_from_floor[:2, 3]).T) < REACH_M]
        for_costmaps, close = make_room(marks, resolution, odom_from_floor, footprint)
        marks = np.concatenate((for_costmaps, close))
        self.in_odom.record(marks, elapsed)
        blocks = self.in_odom.blocks
        if global_from_odom is not None:
            # After a localisation jump, the global costmap has marks where the map has none.
            self.in_global.record(move_xy(global_from_odom, marks), elapsed)
            sent_in_global = cells.centres(self.in_global.blocks, BLOCK_M)
            ghosts = move_xy(invert(global_from_odom), sent_in_global)
            blocks = cells.union(blocks, cells.containing(ghosts, BLOCK_M))
        clearing = cells.centres(cells.grow(blocks, GROW_BLOCKS), BLOCK_M)
        parts = (
            _points(for_costmaps, ONE_POINT, MARK_Z, odom_from_floor),
            _points(close, ONE_POINT, CLOSE_MARK_Z, odom_from_floor),
            _points(clearing, SPREAD, CLEARING_Z, odom_from_floor),
        )
        return np.concatenate(parts)


def _points(xy: Array, offsets: Array, z: float, odom_from_floor: Array) -> Array:
    """Returns (N * K) x 3 points in the floor frame: each of N places at each of K offsets.

    Heights are along odometry's z, so a far mark stays a mark when the robot pitches.
    """
    rotation = odom_from_floor[:3, :3].astype(np.float32)
    from_robot = (xy - odom_from_floor[:2, 3]).astype(np.float32)
    points = from_robot @ np.tile(rotation[:2], len(offsets))
    points += (offsets @ rotation[:2] + z * rotation[2]).astype(np.float32).ravel()
    return points.reshape(-1, 3)
