"""The real nodes over DDS, on a simulated drive round a spill and glass, or on your images."""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import OccupancyGrid
from PIL import Image
from sensor_msgs.msg import Image as ImageMessage
from std_srvs.srv import Trigger
from vision_msgs.msg import LabelInfo

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError, guarded
from lqdm_core.common.files import atomic_path, refuse_overwrite
from lqdm_core.common.media.frames import decode_mask
from lqdm_core.common.media.inputs import Images
from lqdm_core.common.stamps import nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.mapping.settings import LAYERS
from lqdm_core.segmentation.image_check import BLIND_REASONS
from lqdm_core.tools.cli import options
from lqdm_core.tools.map_drawing import draw_map, triptych
from lqdm_ros.demo.processes import isolate
from lqdm_ros.demo.robot import Robot
from lqdm_ros.demo.showcase import START_TIMEOUT_S, Showcase
from lqdm_ros.support.messages import GRID_TOPICS, read_grid
from lqdm_ros.support.subscriptions import LATCHED

MAX_IMAGES = 100
VIDEO_STEP = 5
MAX_SIDE = 640


class Result(NamedTuple):
    """Of one image, by layer."""

    masks: dict[str, Array]
    grids: dict[str, Grid]
    blindness: str | None


class Demo:
    def __init__(self, robot: Robot, arguments: argparse.Namespace) -> None:
        self.robot = robot
        self.arguments = arguments
        self.seconds: list[float] = []
        self._stamps: dict[str, set[int]] = {}  # of every message, by topic
        for layer in LAYERS:
            robot.listen(f"{layer}/label_info", LabelInfo, LATCHED)
            self._listen(f"{layer}/mask", ImageMessage, 10)
        for topic in GRID_TOPICS.values():
            self._listen(topic, OccupancyGrid, LATCHED)
        self._listen("picture_info", DiagnosticArray, 10)
        robot.listen("clean_floor", OccupancyGrid)
        robot.start("segmentation_node", liquid_model=arguments.model, device=arguments.device)
        # The images are unrelated, so the hazard node must not judge each against the last.
        robot.start("hazard_node", ("picture_info:=unused",))

    def _listen(self, topic: str, kind: type, qos: object) -> None:
        stamps = self._stamps[topic] = set()
        self.robot.listen(topic, kind, qos, lambda m: stamps.add(nanoseconds(m.header.stamp)))

    def show(self, rgb: Array, camera: Camera, pose: Array) -> Result:
        """Shows an image, again if need be, and returns the nodes' whole answer to it."""
        robot = self.robot
        start = time.monotonic()
        sent = set[int]()

        def answer() -> Result | None:
            if not sent & self._stamps["picture_info"]:
                return None
            blindness = BLIND_REASONS.get(robot.last["picture_info"].status[0].message)
            layers = {"liquid", *(layer for layer in LAYERS if robot.counts[f"{layer}/label_info"])}
            masks = {layer: f"{layer}/mask" for layer in layers}
            grids = {} if blindness else {k: v for k, v in GRID_TOPICS.items() if k in layers}
            if not all(sent & self._stamps[topic] for topic in (*masks.values(), *grids.values())):
                return None
            if robot.counts["clean_floor"] and not blindness:
                grids = {"floor": "clean_floor"} | grids
            return Result(
                {layer: decode_mask(robot.last[topic]) for layer, topic in masks.items()},
                {layer: read_grid(robot.last[topic]) for layer, topic in grids.items()},
                blindness,
            )

        timeout = 120 if self.seconds else START_TIMEOUT_S
        result: Result = robot.until(
            answer,
            "masks and costmaps",
            timeout,
            lambda: sent.add(robot.show(rgb, camera, pose)),
            1.5,
        )
        self.seconds.append(time.monotonic() - start)
        return result

    def own_images(self, images: Images) -> Iterator[Array]:
        """Yields a drawing of each image. With no odometry, each gets a map of its own."""
        height = self.arguments.height
        tilt = self.arguments.tilt
        fov = self.arguments.fov
        print(f"camera: {height:g} m high, tilted {tilt:g} degrees down, {fov:g} degrees wide")
        self.robot.mount(camera_mount(height, tilt))
        step = VIDEO_STEP if images.is_video else 1
        for index, (name, rgb) in enumerate(islice(images, 0, None, step)):
            if index == MAX_IMAGES:
                print(f"stopped at {MAX_IMAGES} images; `lqdm segment` takes any number")
                return
            scale = min(MAX_SIDE / max(rgb.shape), 1)
            size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
            rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
            camera = Camera.from_field_of_view(size[0], size[1], fov)
            self.show(rgb, camera, np.eye(4))  # so that no mask of the last image is in flight
            self.robot.call("clear_hazards", Trigger)
            for _ in range(2):  # one frame alone marks nothing
                masks, grids, blindness = self.show(rgb, camera, np.eye(4))
            grids.pop("floor", None)  # it holds the floor of earlier images too
            note = blindness or _summary(grids)
            kinds = self.robot.kinds(masks["liquid"])
            print(f"{name}: {note}", *(f"({kind})" for kind in kinds), flush=True)
            yield triptych(rgb, masks, draw_map(grids, (1.8, 0), 4.4, robot=np.eye(4)), note, kinds)


def _summary(grids: dict[str, Grid]) -> str:
    note = "no spill in the costmap"
    if len(marked := grids["liquid"].marked()):
        area = len(marked) * grids["liquid"].resolution ** 2
        note = f"{area:.2f} m2 of spill, {marked[:, 0].mean():.2f} m ahead"
    if "glass" in grids and len(marked := grids["glass"].marked()):
        note += f"; glass {np.hypot(*marked.T).min():.2f} m away"
    return note


def _save(
    frames: list[Array], seconds: list[float], pause_ms: int, animation: Path, still: Path
) -> None:
    print(f"frame rate: {1 / median(seconds[1:]):.1f} per second, from image to costmap")
    images = [Image.fromarray(frame) for frame in frames]
    # Pillow's own palettes drop the rare colours, which are those of the marks.
    sample = Image.fromarray(np.vstack([frame[::4, ::4] for frame in frames]))
    palette = sample.quantize(method=Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    with atomic_path(animation) as scratch:
        first.save(scratch, save_all=True, append_images=rest, duration=pause_ms, loop=0)
    images[-1].save(still)
    print(f"wrote {animation} and {still}")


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
        "--frames", type=options.ranged(int, 3, 300), default=32, help="of the drive's animation"
    )
    parser.add_argument("--out", type=Path, default=Path("out/demo"), help="a folder")
    options.add_model(parser, default="starter_kinds")
    arguments = parser.parse_args()
    animation = arguments.out / "demo.gif"
    still = arguments.out / "demo.png"
    images = Images(arguments.input, skip=(arguments.out,)) if arguments.input else None
    if images:
        for output in (animation, still):
            refuse_overwrite(output, images.files)

    isolate()
    if not images:
        drive = Showcase(arguments.model, arguments.device, arguments.out / "report.html")
        chosen = np.unique(np.linspace(0, len(drive.frames) - 1, arguments.frames).round())
        print(*drive.report(), sep="\n")
        _save([drive.frames[int(i)] for i in chosen], drive.seconds, 200, animation, still)
        print(drive.wrote_page)
        if faults := drive.simulation.scenario.faults(drive.simulation.outcome):
            raise LqdmError(f"the drive went wrong: {'; '.join(faults)}")
        return
    with Robot() as robot:
        demo = Demo(robot, arguments)
        frames = list(demo.own_images(images))
    if frames:
        _save(frames, demo.seconds, 160 if images.is_video else 1200, animation, still)
    options.refuse_failures(images.failures)


if __name__ == "__main__":
    sys.exit(guarded(main))
