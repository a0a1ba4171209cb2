"""A robot's drive toward a spill: the scene of tests and benchmarks, and its ROS 2 bag."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags import interfaces as qos
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from tqdm import trange

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, planar_pose, translation_and_quaternion
from lqdm_core.sim import materials
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Decal, Scene, Solid, Spill
from lqdm_core.sim.scenery import floorings

STORE = get_typestore(Stores.ROS2_JAZZY)
CAMERA_FRAME = "camera_optical_frame"
START = 1000 * SECOND
NEVER = qos.QosTime(0, 0)
LATCHED = qos.Qos(
    qos.QosHistory.KEEP_LAST, 1, qos.QosReliability.RELIABLE, qos.QosDurability.TRANSIENT_LOCAL,
    NEVER, NEVER, qos.QosLiveliness.AUTOMATIC, NEVER, False,
)  # fmt: skip


def aisle(seed: int = 0) -> Scene:
    """Returns a tiled aisle with crates, two painted lines, and spilt tea 2.9 m ahead."""
    rng = np.random.default_rng([seed, 7])
    shade = 1 + 0.04 * materials.noise(rng, 512, 4, 6)
    shade[:3] = shade[:, :3] = shade[256:259] = shade[:, 256:259] = 0.55
    floor = materials.Texture(shade[..., None] * np.array([0.46, 0.45, 0.42], np.float32))
    stripe = np.zeros((256, 256), np.float32)
    stripe[127:129] = 1
    scene = Scene(materials.made_up_panorama(rng), floor, centre=(2.0, 0.0), floor_repeat=1.2)
    scene.decals = [Decal(stripe, (3.0, y), 10.0, colour=(0.8, 0.55, 0.02)) for y in (-1.0, 1.2)]
    scene.solids = [
        Solid((3.6, 1.75, 0.35), (0.8, 0.6, 0.7), 0.1),
        Solid((4.8, -1.6, 0.5), (1.0, 0.8, 1.0), -0.05, colour=(0.08, 0.16, 0.4)),
        Solid((5.4, 1.7, 0.25), (0.6, 0.6, 0.5), 0.3),
    ]
    outline = materials.spill_outline(rng, splashy=False)
    scene.spills = [Spill(outline, (2.9, 0.15), 0.8, tint=(0.6, 0.32, 0.1))]
    return scene


def random_floor(rng: np.random.Generator) -> Scene:
    """Returns a bare floor in a made-up room."""
    assets = Assets()
    panorama = assets.panorama(rng)
    scene = Scene(panorama, materials.Texture(floorings.flooring(rng, assets)), radius=16)
    scene.gloss = rng.uniform(0, 0.9)
    scene.floor_repeat = rng.uniform(0.7, 1.9)
    return scene


def random_mounting(rng: np.random.Generator) -> tuple[float, float]:
    """Returns a camera's height in metres, and a tilt in degrees that suits it."""
    height = rng.uniform(0.4, 1.0)
    return height, 8 + 20 * height + rng.uniform(-4, 4)


@dataclass
class Drive:
    scene: Scene = field(default_factory=aisle)
    camera: Camera = field(default_factory=lambda: Camera.from_field_of_view(640, 480, 70))
    floor_from_camera: Array = field(default_factory=lambda: camera_mount(0.7, 25))
    distance: float = 1.7

    def pose(self, done: float) -> Array:
        """Returns odom_from_floor, when the fraction `done` of the drive is behind."""
        return planar_pose(self.distance * done, 0.05 * np.sin(3 * done), 0.09 * np.cos(3 * done))

    def view(self, done: float) -> View:
        return View(self.scene, self.camera, self.pose(done) @ self.floor_from_camera)

    def photo(self, done: float) -> Array:
        return self.view(done).photo(np.random.default_rng(0), wear=0.5)


def true_outline(spill: Spill) -> tuple[Array, Array]:
    """Returns a spill's centre of area, and its edge as a closed N x 2 line."""
    wet = spill.picture.astype(np.uint8)
    contours, _ = cv2.findContours(wet, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    ring = max(contours, key=len)[:, 0]
    centre = np.argwhere(wet).mean(axis=0)[::-1]
    texels = np.vstack((centre, ring, ring[:1]))
    world = planar_pose(*spill.centre, spill.yaw)
    points = ((texels + 0.5) / len(wet) - 0.5) * spill.size @ world[:2, :2].T + world[:2, 3]
    return points[0], points[1:]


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

        mounting = _tf(START, "base_footprint", CAMERA_FRAME, drive.floor_from_camera)
        write("/tf_static", START, mounting)
        for index in trange(frames, unit="frame", disable=None):
            stamp = START + round(index * SECOND / rate)
            done = index / max(frames - 1, 1)
            view = drive.view(done)
            rgb = view.photo(np.random.default_rng(0), wear=0.5)
            write("/tf", stamp, _tf(stamp, "odom", "base_footprint", drive.pose(done)))
            write("/camera/camera_info", stamp, camera_info(stamp, drive.camera))
            write("/camera/depth", stamp, _image(stamp, (view.depth * 1000).astype("<u2"), "16UC1"))
            write("/camera/image_raw", stamp, _image(stamp, rgb, "rgb8"))


def _message(kind: str, *fields: Any, **named: Any) -> Any:
    return STORE.types[kind.replace("/", "/msg/")](*fields, **named)


def _header(stamp: int, frame: str) -> Any:
    time = _message("builtin_interfaces/Time", *divmod(stamp, SECOND))
    return _message("std_msgs/Header", time, frame)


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
    header = _header(stamp, CAMERA_FRAME)
    data = pixels.view(np.uint8).ravel()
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
