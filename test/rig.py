"""Drives a Mapper with the renderer's exact masks, on a clock of its own."""

import numpy as np
import world

from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, move_xy, translation_and_quaternion
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.streams import Stamped
from lqdm_core.settings import MapSettings
from lqdm_core.sim.render import CLASSES, View

ALL = tuple(CLASSES)


class Rig:
    def __init__(
        self, camera=world.PLUMB_BOB, mount=world.MOUNT, feeds=None, wall_time=False, **settings
    ):
        self.mapper = Mapper(MapSettings(**settings), feeds, wall_time)
        self.camera, self.mount, self.now = camera, mount, 100 * SECOND
        self.odom_from_world = np.eye(4)  # the error of odometry
        self.map_from_odom = None  # the localiser's answer, if there is one
        self.link("base_footprint", "camera", mount, None)
        for feed in self.mapper.feeds.values():
            feed.set_camera(camera, self.now)

    def link(self, parent, child, pose, stamp):
        translation, rotation = translation_and_quaternion(pose)
        self.mapper.frames.add(parent, child, (*translation, *rotation), stamp)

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
            self.wait(period, pose)
            for name in cameras:
                feed = self.mapper.feeds[name]
                if depth is not None:
                    feed.add_depth(self.stamped(depth))
                if picture is not None:
                    feed.add_picture(self.stamped(picture))
                for layer, mask in masks.items():
                    if not (
                        feed.floor_names if layer == "floor" else feed.stream(layer).class_names
                    ):
                        self.mapper.set_class_names(name, layer, dict(enumerate(CLASSES[layer])))
                    self.mapper.add_mask(name, layer, self.stamped(mask))
            self.mapper.step(self.now)

    def stamped(self, content):
        return Stamped(self.now, "camera", content, self.now)

    def wait(self, seconds, pose=world.START):
        self.now += round(seconds * SECOND)
        self.mapper.set_time(self.now)
        if pose is not None:
            self.link("odom", "base_footprint", self.odom_from_world @ pose, self.now)
        if self.map_from_odom is not None:
            self.link("map", "odom", self.map_from_odom, self.now)
        self.mapper.step(self.now)

    def marks(self, layer="liquid"):
        """In the world, as the robot would find them."""
        in_odom = self.mapper.map.points(np.unique(self.mapper.map.costs(layer).keys))
        return move_xy(invert(self.odom_from_world), in_odom)

    def reasons(self):
        return "; ".join(self.mapper.stop_reasons(self.now))
