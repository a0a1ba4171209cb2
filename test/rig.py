"""Drives a Mapper with the renderer's exact masks, on a clock of its own."""

import numpy as np
import world

from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import translation_and_quaternion
from lqdm_core.mapping import cells
from lqdm_core.mapping.feed import Frame
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.sim.render import GLASS_CLASSES, LIQUID_CLASSES, View


class Rig:
    def __init__(self, camera=world.PLUMB_BOB, mount=world.MOUNT, feeds=None, **settings):
        self.mapper = Mapper(MapSettings(**settings), feeds)
        self.camera, self.mount, self.now = camera, mount, 100 * SECOND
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

    def show(self, pose=world.START, frames=1, depth=None, period=0.1, cameras=("",), **masks):
        for _ in range(frames):
            self.wait(period, pose)
            for name in cameras:
                if depth is not None:
                    self.mapper.feeds[name].add_depth(Frame(self.now, "camera", depth, self.now))
                for layer, mask in masks.items():
                    stream = self.mapper.feeds[name].stream(layer)
                    names = LIQUID_CLASSES if layer == "liquid" else GLASS_CLASSES
                    stream.class_names = stream.class_names or dict(enumerate(names))
                    self.mapper.add_mask(name, layer, Frame(self.now, "camera", mask, self.now))
            self.mapper.step(self.now)

    def wait(self, seconds, pose=world.START):
        self.now += round(seconds * SECOND)
        if pose is not None:
            self.link("odom", "base_footprint", pose, self.now)
        self.mapper.step(self.now)

    def marks(self, layer="liquid"):
        return cells.centres(
            np.unique(self.mapper.map.costs(layer).keys), self.mapper.settings.resolution
        )

    def reasons(self):
        return "; ".join(self.mapper.stop_reasons(self.now))
