"""Both real nodes over DDS, on a simulated drive toward a spill or on your own pictures."""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from PIL import Image
from sensor_msgs.msg import Image as ImageMessage
from std_srvs.srv import Trigger
from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.cli import options
from lqdm_core.errors import LqdmError
from lqdm_core.exit_status import guarded
from lqdm_core.files import atomic_path, refuse_overwrite
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import nanoseconds
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.mapping.grids import Grid
from lqdm_core.mapping.pictures import draw_map, triptych
from lqdm_core.media.frames import decode_mask
from lqdm_core.media.inputs import Pictures
from lqdm_core.sim.drive import Drive, true_outline
from lqdm_ros.messages import read_grid
from lqdm_ros.sim.processes import isolate
from lqdm_ros.sim.robot import Robot

START_TIMEOUT_S = 600  # the first start downloads the backbone
MOST_PICTURES, VIDEO_STEP, LONGEST_SIDE = 100, 5, 640


class Demo:
    def __init__(self, robot: Robot, arguments: argparse.Namespace) -> None:
        self.robot, self.arguments = robot, arguments
        self.seconds: list[float] = []
        robot.listen("liquid/mask", ImageMessage)
        robot.listen_to_costmap()
        robot.start_perception(liquid_model=arguments.model, device=arguments.device)

    def show(self, rgb: Array, camera: Camera, pose: Array) -> tuple[Array, Grid]:
        """The nodes' mask and costmap for one frame."""
        robot, start = self.robot, time.monotonic()
        stamp = robot.show_until_mapped(rgb, camera, pose, 60 if self.seconds else START_TIMEOUT_S)
        self.seconds.append(time.monotonic() - start)
        grid = read_grid(robot.last["spill_costmap"])

        def mask_came() -> bool:
            return (
                robot.counts["liquid/mask"] > 0
                and nanoseconds(robot.last["liquid/mask"].header.stamp) >= stamp
            )

        robot.until(
            mask_came,
            "the mask",
            60,
            None if robot.counts["liquid/mask"] else lambda: robot.show(rgb, camera, pose),
            1.5,
        )
        return decode_mask(robot.last["liquid/mask"]), grid

    def drive(self) -> Iterator[Array]:
        drive, progress = Drive(), np.linspace(0, 1, self.arguments.frames)
        photos = [
            drive.photo(done) for done in tqdm(progress, "rendering", leave=False, disable=None)
        ]
        centre, outline = true_outline(drive.scene.spills[0])
        self.robot.mount(drive.floor_from_camera)
        for done, rgb in zip(progress, photos, strict=True):
            mask, grid = self.show(rgb, drive.camera, drive.pose(done))
            picture = draw_map(
                {"liquid": grid}, (1.8, 0), 4.4, robot=drive.pose(done), lines=[outline]
            )
            yield triptych(rgb, mask, picture, "line: the true spill")
        marked = grid.marked()
        if not len(marked):
            raise LqdmError("the model did not find the spill: the costmap is empty")
        error = np.hypot(*(marked.mean(axis=0) - centre))
        print(f"placing error: {100 * error:.1f} cm from the spill's true centre")

    def own_pictures(self, pictures: Pictures) -> Iterator[Array]:
        """With no odometry to link them, each picture gets a map of its own."""
        height, tilt, fov = self.arguments.height, self.arguments.tilt, self.arguments.fov
        print(f"camera: {height:g} m high, tilted {tilt:g} degrees down, {fov:g} degrees wide")
        self.robot.mount(camera_mount(height, tilt))
        step = VIDEO_STEP if pictures.is_video else 1
        for index, (name, rgb) in enumerate(islice(pictures, 0, None, step)):
            if index == MOST_PICTURES:
                print(f"stopped at {MOST_PICTURES} pictures; `lqdm segment` takes any number")
                return
            scale = min(LONGEST_SIDE / max(rgb.shape), 1)
            size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
            rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
            camera = Camera.from_field_of_view(size[0], size[1], fov)
            self.show(rgb, camera, np.eye(4))  # so that no mask of the last picture is in flight
            self.robot.call("clear_hazards", Trigger)
            for _ in range(2):  # one frame alone marks nothing
                mask, grid = self.show(rgb, camera, np.eye(4))
            marked = grid.marked()
            note = "no spill in the costmap"
            if len(marked):
                area = len(marked) * grid.resolution**2
                note = f"{area:.2f} m2 of spill, {marked[:, 0].mean():.2f} m ahead"
            print(f"{name}: {note}", flush=True)
            yield triptych(
                rgb, mask, draw_map({"liquid": grid}, (1.8, 0), 4.4, robot=np.eye(4)), note
            )


def main() -> None:
    parser = argparse.ArgumentParser("demo", description=__doc__)
    parser.add_argument("--input", type=Path, help="a photo, a folder or a video")
    parser.add_argument("--height", type=options.ranged(float, 0.05, 5), default=0.5, help="m")
    parser.add_argument(
        "--tilt", type=options.ranged(float, 0, 90), default=25, help="degrees down"
    )
    parser.add_argument(
        "--fov", type=options.ranged(float, 20, 150), default=70, help="degrees wide"
    )
    parser.add_argument(
        "--frames", type=options.ranged(int, 3, 300), default=24, help="of the drive"
    )
    parser.add_argument("--out", type=Path, default=Path("out/demo"), help="a folder")
    options.add_model(parser)
    arguments = parser.parse_args()
    animation, still = arguments.out / "demo.gif", arguments.out / "demo.png"
    pictures = Pictures(arguments.input, skip=(arguments.out,)) if arguments.input else None
    for output in (animation, still) if pictures else ():
        refuse_overwrite(output, pictures.files if pictures else ())

    isolate()
    with Robot() as robot:
        demo = Demo(robot, arguments)
        frames = [*map(Image.fromarray, demo.own_pictures(pictures) if pictures else demo.drive())]
    if frames:
        print(f"frame rate: {1 / median(demo.seconds[1:]):.1f} per second, from image to costmap")
        with atomic_path(animation) as scratch:
            pause = 1200 if pictures and not pictures.is_video else 160
            frames[0].save(scratch, save_all=True, append_images=frames[1:], duration=pause, loop=0)
        frames[-1].save(still)
        print(f"wrote {animation} and {still}")
    options.refuse_failures(pictures.failures if pictures else [])


if __name__ == "__main__":
    sys.exit(guarded(main))
