"""Static maps, and a rig that saves its hazards and can be restarted."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import world
from rig import Rig

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import invert, planar_pose
from lqdm_core.mapping.reports.reporter import Reporter
from lqdm_core.mapping.sites import sites

UNSEEN = np.pad(np.full((239, 320), 255, np.uint8), ((0, 1), (0, 0)))
MAP_FROM_WORLD = planar_pose(-20, 7, 1.1)


def occupancy_grid(costs, origin=(0.0, 0.0), resolution=0.1):
    height, width = costs.shape
    place = SimpleNamespace(position=SimpleNamespace(x=origin[0], y=origin[1]))
    info = SimpleNamespace(width=width, height=height, resolution=resolution, origin=place)
    data = costs.astype(np.int8).tobytes()
    return SimpleNamespace(header=SimpleNamespace(frame_id="map"), info=info, data=data)


def walls(storey):
    """30 m square. The storeys share their outer walls, and differ by one short wall."""
    costs = np.pad(np.zeros((298, 298), np.int8), 1, constant_values=100)
    costs[100::50, 60:240] = 100
    costs[20:40, 10 + 5 * storey] = 100
    return costs


def storey_map(storey):
    return occupancy_grid(walls(storey), (0.0, 10.0))


def localise(rig):
    rig.map_from_odom = MAP_FROM_WORLD @ invert(rig.odom_from_world)


class SavingRig(Rig):
    """`events` collects what it has sent for the reports."""

    def __init__(self, storey=1, folder="home", **options):
        self.reporter = None  # a test may set one
        super().__init__(folder=folder and Path(folder), **options)
        self.events = []
        if storey:
            self.pipeline.add_static_map(storey_map(storey))

    def step(self):
        outputs = super().step()
        self.events += [change for change in outputs.changes if "id" in change]
        if self.reporter:
            self.reporter.add_views(outputs.views)
            self.reporter.add_changes(outputs.changes)
        return outputs

    def told(self):
        return [(change["event"], change["id"]) for change in self.events]

    def idle(self, pose=world.START, seconds=1.0):
        self.show(pose, round(2 * seconds), period=0.5, liquid=UNSEEN)

    def restarted(
        self, pose=world.START, seconds=5, boot=None, odometry=None, localised=False, **options
    ):
        self.pipeline.close()
        if boot:
            sites.BOOT_ID.write_text(boot)
        rig = SavingRig(**options)
        rig.reporter = self.reporter and Reporter(self.reporter.folder)
        rig.now = self.now + seconds * SECOND
        rig.odom_from_world = self.odom_from_world if odometry is None else odometry
        if localised:
            localise(rig)
        rig.show(pose, 2, liquid=UNSEEN)
        return rig
