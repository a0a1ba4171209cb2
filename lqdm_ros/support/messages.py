"""Arrays to ROS messages. Payloads go in as `array.array`: bytes or lists can take seconds."""

import base64
import io
from array import array
from contextlib import suppress
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import (
    PolygonStamped,
    Quaternion,
    TransformStamped,
    Twist,
    TwistStamped,
    Vector3,
)
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import LabelInfo, VisionClass

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import flattened, move_xy, translation_and_quaternion
from lqdm_core.segmentation.image_check import BLIND_REASONS, PictureInfo

GRID_TOPICS = {"liquid": "spill_costmap", "glass": "obstacle_costmap"}
LATCHED_LOG = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PICTURE_ARRAYS = ("tiles", "tracks")  # each goes as a .npy file in base64

FOOTPRINT_TOPIC = "local_costmap/published_footprint"  # the robot's outline, from Nav2


def header(stamp: int, frame: str) -> Header:
    seconds, nanoseconds = divmod(stamp, SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def image(pixels: Array, encoding: str, head: Header) -> Image:
    height, width = pixels.shape[:2]
    data = array("B", pixels.tobytes())
    return Image(
        header=head,
        height=height,
        width=width,
        encoding=encoding,
        step=len(data) // height,
        data=data,
    )


def label_info(class_names: list[str], head: Header) -> LabelInfo:
    classes = [
        VisionClass(class_id=index, class_name=name) for index, name in enumerate(class_names)
    ]
    return LabelInfo(header=head, class_map=classes)


def picture_info(picture: PictureInfo, head: Header) -> DiagnosticArray:
    values = {"checksum": str(picture.checksum), "rectified": str(picture.rectified).lower()}
    if picture.size:
        values["width"], values["height"] = map(str, picture.size)
    for name in PICTURE_ARRAYS:
        content = getattr(picture, name)
        if content is not None:
            file = io.BytesIO()
            np.save(file, content)
            values[name] = base64.b64encode(file.getvalue()).decode()
    status = DiagnosticStatus(
        level=DiagnosticStatus.ERROR if picture.quality in BLIND_REASONS else DiagnosticStatus.OK,
        name="picture",
        message=picture.quality,
        values=[KeyValue(key=key, value=value) for key, value in values.items()],
    )
    return DiagnosticArray(header=head, status=[status])


def read_picture_info(message: DiagnosticArray) -> PictureInfo | None:
    """Returns what the message says, or None if it is malformed."""
    for status in message.status:
        values = {item.key: item.value for item in status.values}
        with suppress(KeyError, ValueError, EOFError):
            size = (int(values["width"]), int(values["height"])) if "width" in values else None
            arrays = {
                name: np.load(io.BytesIO(base64.b64decode(values[name])))
                for name in values.keys() & PICTURE_ARRAYS
            }
            is_rectified = values.get("rectified") == "true"
            return PictureInfo(
                status.message, int(values["checksum"]), is_rectified, size, **arrays
            )
    return None


def occupancy_grid(grid: Grid, head: Header) -> OccupancyGrid:
    message = OccupancyGrid(header=head, data=array("b", grid.costs.tobytes()))
    info = message.info
    info.map_load_time = head.stamp
    info.resolution = grid.resolution
    info.height, info.width = grid.costs.shape
    info.origin.position.x, info.origin.position.y = grid.origin
    info.origin.orientation.w = 1.0
    return message


def read_grid(message: OccupancyGrid) -> Grid:
    info = message.info
    costs = np.frombuffer(message.data, np.int8).reshape(info.height, info.width)
    return Grid(costs, (info.origin.position.x, info.origin.position.y), info.resolution)


def point_cloud(points: Array, head: Header) -> PointCloud2:
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    return PointCloud2(
        header=head,
        height=1,
        width=len(points),
        fields=fields,
        point_step=12,
        row_step=12 * len(points),
        data=array("B", points.astype("<f4", copy=False).tobytes()),
        is_dense=True,
    )


def camera_info(camera: Camera, head: Header) -> CameraInfo:
    return CameraInfo(
        header=head,
        width=camera.width,
        height=camera.height,
        distortion_model=camera.model,
        d=[float(value) for value in camera.distortion],
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
    )


def transforms(stamp: int, links: dict[tuple[str, str], Array]) -> TFMessage:
    """Returns the message for `links`, which maps (parent, child) to parent_from_child."""
    items = []
    for (parent, child), pose in links.items():
        item = TransformStamped(header=header(stamp, parent), child_frame_id=child)
        (x, y, z), (qx, qy, qz, qw) = translation_and_quaternion(pose)
        item.transform.translation = Vector3(x=x, y=y, z=z)
        item.transform.rotation = Quaternion(x=qx, y=qy, z=qz, w=qw)
        items.append(item)
    return TFMessage(transforms=items)


def read_velocity(message: Twist | TwistStamped) -> Velocity:
    twist = getattr(message, "twist", message)
    return Velocity(twist.linear.x, twist.linear.y, twist.angular.z)


def read_footprint(message: PolygonStamped, frames: Any, floor_frame: str) -> Footprint:
    """Returns the outline in `floor_frame`. `frames` is anything with FrameTree's `lookup`.

    The message is in the costmap's frame, at the robot's pose of that moment.
    """
    corners = np.array([(point.x, point.y) for point in message.polygon.points]).reshape(-1, 2)
    frame = message.header.frame_id
    stamp = nanoseconds(message.header.stamp)
    floor_from_costmap = flattened(frames.lookup(floor_frame, frame, stamp or None))
    return Footprint.of_polygon(move_xy(floor_from_costmap, corners))
