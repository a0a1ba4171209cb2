"""Writes a rendered drive as a ROS 2 bag."""

from pathlib import Path
from typing import Any

import numpy as np
from rosbags import interfaces as qos
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from tqdm import trange

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import translation_and_quaternion
from lqdm_core.sim.drive import Drive

STORE = get_typestore(Stores.ROS2_JAZZY)
CAMERA_FRAME = "camera_optical_frame"
START = 1000 * SECOND
NEVER = qos.QosTime(0, 0)
LATCHED = qos.Qos(
    qos.QosHistory.KEEP_LAST, 1, qos.QosReliability.RELIABLE, qos.QosDurability.TRANSIENT_LOCAL,
    NEVER, NEVER, qos.QosLiveliness.AUTOMATIC, NEVER, False,
)  # fmt: skip


def write_bag(
    path: Path, drive: Drive, frames: int, rate: float = 5.0, storage: str = "mcap"
) -> None:
    if path.exists():
        raise LqdmError(f"{path} already exists: choose another output")
    plugin = StoragePlugin.MCAP if storage == "mcap" else StoragePlugin.SQLITE3
    with Writer(path, version=8, storage_plugin=plugin) as bag:
        connections = {}

        def write(topic: str, stamp: int, message: Any) -> None:
            kind = message.__msgtype__
            if topic not in connections:
                latched = [LATCHED] if topic == "/tf_static" else []
                connections[topic] = bag.add_connection(
                    topic, kind, typestore=STORE, offered_qos_profiles=latched
                )
            bag.write(connections[topic], stamp, STORE.serialize_cdr(message, kind))

        write(
            "/tf_static", START, _tf(START, "base_footprint", CAMERA_FRAME, drive.floor_from_camera)
        )
        for index in trange(frames, unit="frame", disable=None):
            stamp, done = START + round(index * SECOND / rate), index / max(frames - 1, 1)
            view = drive.view(done)
            rgb = view.photo(np.random.default_rng(0), wear=0.5)
            write("/tf", stamp, _tf(stamp, "odom", "base_footprint", drive.pose(done)))
            write("/camera/camera_info", stamp, camera_info(stamp, drive.camera))
            write("/camera/depth", stamp, _image(stamp, (view.depth * 1000).astype("<u2"), "16UC1"))
            write("/camera/image_raw", stamp, _image(stamp, rgb, "rgb8"))


def _message(kind: str, *fields: Any, **named: Any) -> Any:
    return STORE.types[kind.replace("/", "/msg/")](*fields, **named)


def _header(stamp: int, frame: str) -> Any:
    return _message(
        "std_msgs/Header", _message("builtin_interfaces/Time", *divmod(stamp, SECOND)), frame
    )


def _tf(stamp: int, parent: str, child: str, pose: Array) -> Any:
    translation, rotation = translation_and_quaternion(pose)
    transform = _message(
        "geometry_msgs/Transform",
        _message("geometry_msgs/Vector3", *translation),
        _message("geometry_msgs/Quaternion", *rotation),
    )
    stamped = _message("geometry_msgs/TransformStamped", _header(stamp, parent), child, transform)
    return _message("tf2_msgs/TFMessage", [stamped])


def _image(stamp: int, pixels: Array, encoding: str) -> Any:
    header, data = _header(stamp, CAMERA_FRAME), pixels.view(np.uint8).ravel()
    return _message(
        "sensor_msgs/Image", header, *pixels.shape[:2], encoding, 0, pixels[0].nbytes, data
    )


def camera_info(stamp: int, camera: Camera) -> Any:
    return _message(
        "sensor_msgs/CameraInfo",
        _header(stamp, CAMERA_FRAME),
        camera.height,
        camera.width,
        camera.model,
        d=np.array(camera.distortion, float),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )
