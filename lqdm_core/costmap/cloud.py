"""The point cloud that makes Nav2's ObstacleLayer show the hazards, and nothing else.

Nav2 clears along the ray to every point, and then marks the points above the floor. So each cloud
holds marks, and under the floor clearing points, which clear wherever marks have lately been.
"""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.way_out import make_room
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import invert, move_xy

MARK_Z, CLEARING_Z = 0.3, -1.0
CLOSE_MARK_Z = 1.9  # over the costmaps' max_obstacle_height, and under the monitor's max_height
REACH_M = 45.0  # under the layer's 50 m, so that a hazard left behind can still be cleared
CLEAR_FOR_S = 5.0  # longer than one update of the slowest costmap
BLOCK_M, GROW_BLOCKS = 0.1, 3.5
# Three by three per block puts a clearing point in every 5 cm cell, at any angle.
SPREAD = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), axis=-1).reshape(-1, 2) * BLOCK_M / 3
ONE_POINT = np.zeros((1, 2))


class ClearingHistory:
    """The blocks of one frame where marks have lately been sent."""

    def __init__(self, blocks: Array = cells.NONE) -> None:
        # Ages grow only while clouds go out, so an outage loses no clearing points.
        self.blocks, self._ages = blocks, np.zeros(len(blocks))

    def record(self, marks: Array, elapsed: float) -> None:
        fresh = cells.union(cells.containing(marks, BLOCK_M))
        ages = self._ages + elapsed
        recent = ages < CLEAR_FOR_S
        blocks = np.concatenate((fresh, self.blocks[recent]))
        self.blocks, first = np.unique(blocks, return_index=True)
        self._ages = np.concatenate((np.zeros(len(fresh)), ages[recent]))[first]


class CloudBuilder:
    def __init__(
        self, in_map: ClearingHistory | None = None, in_global: ClearingHistory | None = None
    ) -> None:
        self.in_map = in_map or ClearingHistory()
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
        """N x 3 float32 in the floor frame, from N x 2 `marks` in the odometry frame."""
        marks = marks[np.hypot(*(marks - odom_from_floor[:2, 3]).T) < REACH_M]
        for_costmaps, close = make_room(marks, resolution, odom_from_floor, footprint)
        marks = np.concatenate((for_costmaps, close))
        self.in_map.record(marks, elapsed)
        blocks = self.in_map.blocks
        if global_from_odom is not None:
            # After a localisation jump, the global costmap has marks where the map has none.
            self.in_global.record(move_xy(global_from_odom, marks), elapsed)
            ghosts = move_xy(
                invert(global_from_odom), cells.centres(self.in_global.blocks, BLOCK_M)
            )
            blocks = cells.union(blocks, cells.containing(ghosts, BLOCK_M))
        clearing = cells.centres(cells.grow(blocks, GROW_BLOCKS), BLOCK_M)
        parts = (
            _points(for_costmaps, ONE_POINT, MARK_Z, odom_from_floor),
            _points(close, ONE_POINT, CLOSE_MARK_Z, odom_from_floor),
            _points(clearing, SPREAD, CLEARING_Z, odom_from_floor),
        )
        return np.concatenate(parts)


def _points(xy: Array, offsets: Array, z: float, odom_from_floor: Array) -> Array:
    """Each place at each offset, in the floor frame.

    Heights are along odometry's z, so a far mark stays a mark when the robot pitches.
    """
    rotation = odom_from_floor[:3, :3].astype(np.float32)
    near = (xy - odom_from_floor[:2, 3]).astype(np.float32)
    points = near @ np.tile(rotation[:2], len(offsets))
    points += (offsets @ rotation[:2] + z * rotation[2]).astype(np.float32).ravel()
    return points.reshape(-1, 3)
