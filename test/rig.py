"""Drives a HazardPipeline with the renderer's exact masks, on a clock of its own."""

import numpy as np
import world

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.sim.render import CLASSES, View

ALL = tuple(CLASSES)


class Rig:
    """`outputs` is what the last step published. `grids` and `clean_floor` keep the last sent."""

    def __init__(
        self,
        camera=world.PLUMB_BOB,
        mount=world.MOUNT,
        cameras=None,
        wall_time=False,
        folder=None,
        **settings,
    ):
        settings.setdefault("spill_margin", 0)  # so that marks can be compared with the truth
        self.pipeline = HazardPipeline(MapSettings(**settings), cameras, wall_time, folder)
        self.camera, self.mount, self.now = camera, mount, 100 * SECOND
        self.odom_from_world = np.eye(4)  # the error of odometry
        self.map_from_odom = None  # the localiser's answer, if there is one
        self.grids, self.clean_floor, self._named = {}, None, set()
        self.link = self.pipeline.add_transform
        self.link("base_footprint", "camera", mount)
        for name in cameras or [""]:
            self.pipeline.add_camera_info(name, camera, 0)

    def view(self, scene, pose=world.START):
        return View(scene, self.camera, pose @ self.mount)

    def look(self, scene, pose=world.START, frames=1, layers=("liquid",), depth=False, **options):
        view = self.view(scene, pose)
        masks = {layer: getattr(view, layer) for layer in layers}
        self.show(pose, frames, view.depth if depth else None, **masks, **options)

    def show(
        self,
        pose=world.START,
        frames=1,
        depth=None,
        period=0.1,
        cameras=("",),
        picture=None,
        **masks,
    ):
        for _ in range(frames):
            self._move(period, pose)
            for name in cameras:
                if depth is not None:
                    self.pipeline.add_depth(name, self.stamped(depth))
                if picture is not None:
                    self.pipeline.add_picture_info(name, self.stamped(picture))
                for layer, mask in masks.items():
                    if (name, layer) not in self._named:
                        self.name_classes(layer, dict(enumerate(CLASSES[layer])), name)
                    self.pipeline.add_mask(name, layer, self.stamped(mask))
            self.step()

    def name_classes(self, layer, names, camera=""):
        self._named.add((camera, layer))
        self.pipeline.add_class_names(camera, layer, names)

    def stamped(self, content):
        return Stamped(self.now, "camera", content, self.now)

    def wait(self, seconds, pose=world.START):
        self._move(seconds, pose)
        self.step()

    def _move(self, seconds, pose):
        self.now += round(seconds * SECOND)
        if seconds < 0:
            self.step()
        if pose is not None:
            self.link("odom", "base_footprint", self.odom_from_world @ pose, self.now)
        if self.map_from_odom is not None:
            self.link("map", "odom", self.map_from_odom, self.now)

    def step(self):
        self.outputs = self.pipeline.step(self.now)
        self.grids |= {layer: grid.content for layer, grid in self.outputs.grids.items()}
        self.clean_floor = self.outputs.clean_floor or self.clean_floor
        return self.outputs

    @property
    def cloud(self):
        """The points that the last step published, or None."""
        return self.outputs.cloud and self.outputs.cloud.content

    def hazards(self, most=None):
        return self.pipeline.hazards(most)

    def marks(self, layer="liquid"):
        """In the world, as the robot would find them."""
        in_odom = np.unique(self.pipeline.marks(layer)[0], axis=0)
        return move_xy(invert(self.odom_from_world), in_odom)

    def status(self):
        return self.pipeline.status(self.now)

    def reasons(self):
        return "; ".join(self.status().errors)
