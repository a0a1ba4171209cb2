"""The robot's outline, as Nav2's local costmap publishes it."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PolygonStamped

from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import nanoseconds
from lqdm_core.geometry.poses import flattened, move_xy

FOOTPRINT_TOPIC = "local_costmap/published_footprint"


def read_footprint(message: PolygonStamped, frames: Any, floor_frame: str) -> Footprint:
    """Returns the outline in `floor_frame`. `frames` is anything with FrameTree's `lookup`.

    The message is in the costmap's frame, at the robot's pose of that moment.
    """
    corners = np.array([(point.x, point.y) for point in message.polygon.points]).reshape(-1, 2)
    frame = message.header.frame_id
    stamp = nanoseconds(message.header.stamp)
    floor_from_costmap = flattened(frames.lookup(floor_frame, frame, stamp or None))
    return Footprint.of_polygon(move_xy(floor_from_costmap, corners))
