"""A shift on three storeys, in which the robot is rebooted and its process is killed.

Run as a program, this is one life of that process. An image comes every six seconds.
"""

import gc
import json
import os
import signal
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import world
from storeys import SavingRig, storey_map

from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.frames import Decoded
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import invert, move_xy, planar_pose
from lqdm_core.mapping.reports.reporter import Reporter
from lqdm_core.mapping.sites import sites
from lqdm_core.sim.render import View
from lqdm_core.tools.benchmark.timings import memory_mb

PERIOD_S, LOOKS, STOPS, STOREYS = 6, 5, 4, 3
ROUND = LOOKS * STOPS * STOREYS  # images
CAMERA = Camera.from_field_of_view(96, 72, 70)
PANE_STOP, EPOCH = 1, 1_900_000_000


class Spill(NamedTuple):
    storey: int
    stop: int
    x: float
    y: float
    first_round: int  # it lies there for three


def stop_pose(stop):
    return world.pose(*[(0, 0, 0), (6, 0, 1.6), (6, 6, 3.1), (0, 6, 4.7)][stop])


def map_from_world(storey):
    return planar_pose(3 + 4 * storey, 16, 0.3 * storey) @ invert(world.START)


def at_stop(stop, x, y):
    return tuple(move_xy(invert(world.START) @ stop_pose(stop), np.array([x, y])))


def pane(storey):
    return world.pane(*(at_stop(PANE_STOP, 2 + 0.1 * storey, y) for y in (-0.6, 0.6)))


def spills(rounds):
    rng, found = np.random.default_rng(0), []
    for number in range(0, rounds - 4, 2):
        taken = {spill[:2] for spill in found[-2:]}
        free = [(s, t) for s in range(STOREYS) for t in (0, 2, 3) if (s, t) not in taken]
        found.append(
            Spill(*free[rng.integers(len(free))], *rng.uniform((1.5, -0.3), (2, 0.3)), number)
        )
    return found


@lru_cache(maxsize=ROUND)
def picture(storey, stop, look, spill):
    things = [pane(storey)] if stop == PANE_STOP else []
    things += [world.spill(*at_stop(stop, spill.x, spill.y), 0.5)] if spill else []
    pose = stop_pose(stop) @ planar_pose(0.1 * look, 0)
    view = View(world.scene(*things), CAMERA, pose @ world.MOUNT)
    masks = {layer: getattr(view, layer) for layer in ("floor", "glass", "liquid")}
    return pose, masks, np.dstack([200 * mask for mask in masks.values()]).astype(np.uint8)


def live(folder, start, end, rounds, boot, odometry):
    """From image `start` to `end`. Prints its memory after each hour, and kills itself."""
    sites.BOOT_ID = folder / "boot_id"
    is_reboot = start and sites.BOOT_ID.read_text() != boot
    sites.BOOT_ID.write_text(boot)
    rig = SavingRig(None, folder, camera=CAMERA, stale_after=7, max_range=3, window_size=7)
    rig.reporter, rig.now = (
        Reporter(folder / "reports"),
        (EPOCH + PERIOD_S * start) * SECOND,
    )
    planned, storey = spills(rounds), None
    for number in range(start, end):
        lap, rest = divmod(number, ROUND)
        if storey != (storey := rest // (LOOKS * STOPS)):
            rig.pipeline.add_static_map(storey_map(storey))
        stop, look = divmod(rest % (LOOKS * STOPS), LOOKS)
        wet = (s for s in planned if s[:2] == (storey, stop) and 0 <= lap - s.first_round < 3)
        pose, masks, rgb = picture(storey, stop, look, next(wet, None))
        rig.odom_from_world = planar_pose(*odometry) @ planar_pose(0.002 * number, 0)
        if is_reboot and number == start:  # for five seconds, the localiser is at its initial pose
            wrong = map_from_world(storey) @ stop_pose((stop + 1) % STOPS)
            rig.map_from_odom = wrong @ invert(rig.odom_from_world @ pose)
            rig.show(pose, 10, period=0.5, **masks)
        rig.map_from_odom = map_from_world(storey) @ invert(rig.odom_from_world)
        stamp = (EPOCH + PERIOD_S * (number + 1)) * SECOND
        frame = CameraFrame(stamp, "", lambda _, rgb=rgb: Decoded(rgb, (96, 72)))
        rig.reporter.frames[""].add(frame)
        rig.pipeline._saver.store.wait()  # a disk needs less than six seconds
        rig.show(pose, period=(stamp - rig.now) / SECOND, **masks)
        rig.events.clear()
        if (number + 1) * PERIOD_S % 3600 == 0:
            gc.collect()
            print(round(memory_mb(), 1), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def work(folder, rounds, restarts):
    """Every other restart is a reboot. Returns the memory after each hour, in MB."""
    rng, memory, boot, odometry = np.random.default_rng(1), [], 0, [0, 0, 0]
    ends = [*sorted(rng.choice(range(5, rounds * ROUND), restarts, False).tolist()), rounds * ROUND]
    for life, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if life % 2:
            boot, odometry = life, rng.uniform(-30, 30, 3).tolist()
        arguments = json.dumps([start, end, rounds, str(boot), odometry])
        paths = os.pathsep.join(
            filter(None, (str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")))
        )
        done = subprocess.run(
            [sys.executable, __file__, str(folder), arguments],
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert done.returncode == -signal.SIGKILL, done.stderr
        memory += map(float, done.stdout.split())
    return memory


if __name__ == "__main__":
    live(Path(sys.argv[1]), *json.loads(sys.argv[2]))
