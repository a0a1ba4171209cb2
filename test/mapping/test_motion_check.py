"""Marks that do not move with the floor, and real ones that only look that way."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import world
from rig import ALL, Rig

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, invert, move_xy, planar_pose
from lqdm_core.mapping.settings import CameraSettings
from lqdm_core.sim.closed_loop.perception import spoilt_masks
from lqdm_core.sim.scene import Spill

CAMERA = Camera.from_field_of_view(160, 120, 70)
MOUNT = camera_mount(0.7, 25)
PERIOD = 0.25
FRONT = 0.32


def drop(u, v, radius):
    def spoil(masks, pose):
        cv2.circle(masks["liquid"], (u, v), radius, 1, -1)

    return spoil


def bumper(masks, pose):
    masks["floor"][108:, 30:130] = 0
    masks["glass"][108:, 30:130] = 2


def lamp(masks, pose, place=(11.0, 0.0), height=2.8):
    image = invert(pose @ MOUNT) @ (*world.ahead(*place), -height, 1)
    positions, in_view = CAMERA.project(image[None, :3].astype(np.float32))
    if in_view[0]:
        cv2.circle(masks["liquid"], (positions[0] * (160, 120)).astype(int).tolist(), 5, 1, -1)


def stripe(near, far=30.0, y=0.0, width=0.3):
    side = round((far - near) / width)
    outline = np.zeros((side, side), bool)
    outline[side // 2] = True
    outline = cv2.resize(outline.astype(np.uint8), (512, 512), interpolation=cv2.INTER_AREA)
    return Spill(outline > 0, world.ahead((near + far) / 2, y), far - near, yaw=0.7)


def drive(scene, spoil=None, seconds=10, speed=0.5, turn=0.0, rig=None, seed=None):
    """Drives straight on, stopping short of any mark. Returns the rig and its pose."""
    rig = rig or Rig(CAMERA, MOUNT)
    pose = world.START
    rng = np.random.default_rng(seed)
    for count in range(round(seconds / PERIOD)):
        view = rig.view(scene, pose)
        exact = {layer: getattr(view, layer).copy() for layer in ALL}
        if spoil:
            spoil(exact, pose)
        masks = exact if seed is None else spoilt_masks(SimpleNamespace(**exact), rng)
        rig.show(pose, period=PERIOD, **masks)
        x, y = move_xy(invert(pose), np.vstack((rig.marks(), rig.marks("glass")))).T
        room = x[(x > 0) & (np.abs(y) < 0.25)].min(initial=9) - FRONT
        if count > 1:  # it stands for the masks that confirm a mark
            pose = pose @ planar_pose(np.clip(room / 3, 0, speed * PERIOD), 0, turn * PERIOD)
    return rig, pose


def driven(pose):
    return (invert(world.START) @ pose)[0, 3]


FALSE_MARKS = {
    "drop in the middle": drop(80, 55, 6),
    "drop low down": drop(80, 95, 10),
    "drop at the side": drop(125, 55, 6),
    "drop far up": drop(80, 40, 4),
    "bumper called glass": bumper,
}


@pytest.mark.parametrize("mark", FALSE_MARKS)
def test_a_mark_that_stays_put_in_the_image_is_withdrawn_and_named(mark):
    rig, pose = drive(world.scene(), FALSE_MARKS[mark])
    assert driven(pose) > 3.5 and not rig.hazards()
    assert "wipe the lens" in "".join(rig.status().warnings) and not rig.reasons()
    rig.look(world.scene(), pose, 12, ALL, period=PERIOD)
    assert not rig.status().warnings


def test_a_drop_is_found_in_flawed_masks_and_by_turning_alone():
    rig, pose = drive(world.scene(), drop(80, 85, 10), seed=1)
    assert driven(pose) > 3
    rig, _ = drive(world.scene(), drop(80, 95, 10), seconds=4, speed=0, turn=0.6)
    assert not rig.hazards()


def test_a_lamps_reflection_leaves_no_spill_and_is_not_blamed_on_the_lens():
    rig, pose = drive(world.scene(), lamp, seconds=12)
    assert driven(pose) > 4.5 and not rig.hazards() and not rig.status().warnings


def test_a_real_spill_that_passes_behind_a_drop_stops_the_robot():
    rig, pose = drive(world.scene(world.spill(4.5, size=0.5)), drop(80, 55, 6), seconds=14)
    (hazard,) = rig.hazards()
    assert 3.5 < driven(pose) < 4.05
    assert np.hypot(*np.subtract(hazard.centre, world.ahead(4.5))) < 0.1


@pytest.mark.parametrize("reach", [1.3, 2.5, 9], ids=lambda reach: f"seen to {reach} m")
@pytest.mark.parametrize("dirty", [False, True])
def test_a_long_even_stripe_still_stops_the_robot(reach, dirty):
    in_reach = Rig(CAMERA, MOUNT).view(world.scene()).depth < reach

    def spoil(masks, pose):
        masks["liquid"] *= in_reach
        if dirty:
            drop(80, 95, 10)(masks, pose)

    _, pose = drive(world.scene(stripe(3.0, 12.0)), spoil, seconds=14)
    assert 2.3 < driven(pose) < 2.78


@pytest.mark.parametrize("reach", [2.0, 9])
def test_a_stripe_alongside_is_marked_all_the_way(reach):
    in_reach = Rig(CAMERA, MOUNT).view(world.scene()).depth < reach

    def spoil(masks, pose):
        masks["liquid"] *= in_reach

    rig, _ = drive(world.scene(stripe(-1.0, 12.0, y=0.55)), spoil)
    along = np.sort(move_xy(invert(world.START), rig.marks())[:, 0])
    assert along[0] < 1 and along[-1] > 6 and np.diff(along).max() < 0.1
    assert "wipe" not in "".join(rig.status().warnings)


@pytest.mark.parametrize("error", [-3, 3])
@pytest.mark.parametrize("height", [0.4, 1.0])
def test_a_wrong_mounting_makes_no_real_hazard_look_like_a_reflection(height, error):
    rig = Rig(CAMERA, camera_mount(height, 22), {"": CameraSettings(self_calibrate=False)})
    rig.mount = camera_mount(height, 22 + error)
    scene = world.scene(world.spill(3.6, 0.7, 0.4), world.pane((4, -1.5), (4, 0.3)))
    _, pose = drive(scene, rig=rig, seconds=9, seed=0)
    assert driven(pose) < 3.78 and {hazard.layer for hazard in rig.hazards()} == {"liquid", "glass"}
    assert "wipe" not in "".join(rig.status().warnings)


def test_late_stamps_in_a_turn_make_no_part_of_a_spill_clean():
    rig = Rig(CAMERA, MOUNT)
    spill = world.spill(1.5, size=0.35)
    for yaw in np.arange(-1.5, 1.5, 0.25):
        view = rig.view(world.scene(spill), world.pose(yaw=yaw - 0.05))
        rig.show(world.pose(yaw=yaw), period=0.25, liquid=view.liquid, floor=view.floor)
    grid = rig.clean_floor.content
    clean = grid._replace(costs=grid.costs >= 0).marked()
    assert len(clean) > 1000 and not spill.covers(clean).any()
