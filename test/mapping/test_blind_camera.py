"""Images that show nothing, or nothing new."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import world
from rig import Rig

from lqdm_core.common import camera_topics
from lqdm_core.geometry.camera import Camera, quarter_turns, turned
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.mapping.settings import CameraSettings
from lqdm_core.segmentation.image_check import CLEAR, ImageCheck, PictureInfo
from lqdm_core.sim.render import View

SPILL = world.spill()
WET = world.scene(SPILL)
DRY = world.scene()
EMPTY = np.zeros((240, 320), np.uint8)
FULL = np.ones((240, 320), np.uint8)
RNG = np.random.default_rng(0)


@cache
def photo(wall=None):
    scene = world.scene(SPILL, *([world.wall(wall)] if wall else []))
    return Rig().view(scene).photo(np.random.default_rng(0), wear=0.5)


def grainy(picture, grain=2):
    return np.clip(picture + RNG.normal(0, grain, (240, 320, 1)), 0, 255).astype(np.uint8)


SPOILERS = {
    "black": lambda rgb: rgb * 0,
    "dark": lambda rgb: grainy(rgb * 0.03 + 5, 5),
    "white": lambda rgb: grainy(rgb * 0.05 + 248),
    "haze": lambda rgb: grainy(rgb * 0.2 + 160),
    "thick fog": lambda rgb: grainy(rgb * 0.03 + 190),
    "misted lens": lambda rgb: grainy(cv2.GaussianBlur(rgb, (0, 0), 15)),
    "snow": lambda rgb: RNG.integers(0, 256, rgb.shape, np.uint8),
    "grey noise": lambda rgb: grainy(rgb * 0 + 100, 15),
    "heavy grain": lambda rgb: grainy(rgb, 60),
}


def marked_rig():
    rig = Rig()
    check = ImageCheck()
    rig.look(WET, frames=2, picture=check(photo()))
    return rig, check, rig.marks()


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_blind_camera_keeps_the_hazards_and_stops_the_cloud_until_it_sees(spoil):
    rig, check, before = marked_rig()
    for _ in range(10):  # with masks that claim clean floor everywhere
        rig.show(period=0.5, picture=check(SPOILERS[spoil](photo())), liquid=EMPTY, floor=FULL)
    assert np.array_equal(rig.marks(), before) and len(before)
    assert rig.cloud is None and "the camera is blind" in rig.reasons()
    assert rig.outputs.clean_floor is None
    rig.show(frames=2, picture=check(photo()), liquid=EMPTY, floor=FULL)
    assert rig.cloud is not None


@pytest.mark.parametrize(
    "distances", [[0.4], [1.5, 1.0, 0.8, 0.7, 0.6, 0.5, 0.4]], ids=["sudden", "neared"]
)
def test_a_bare_wall_close_ahead_is_no_fault_and_clears_nothing(distances):
    rig, check, before = marked_rig()
    for distance in distances:
        rig.show(picture=check(photo(distance)), liquid=EMPTY)
    for turn in np.linspace(0, 1, 10):
        rig.show(world.pose(yaw=turn), period=0.5, picture=check(photo(0.4)), liquid=EMPTY)
    assert not rig.reasons() and np.array_equal(rig.marks(), before)


def test_dimmed_lights_and_grain_are_no_fault():
    check = ImageCheck()
    images = [photo(), grainy(photo() * 0.25), grainy(photo(), 12), photo()]
    assert [check(picture).quality for picture in images] == [CLEAR] * 4


@pytest.mark.parametrize("floor", [EMPTY, FULL], ids=["fog", "plain floor"])
def test_an_image_with_no_detail_for_over_a_metre_is_fog_unless_it_shows_floor(floor):
    rig = Rig()
    check = ImageCheck()
    for x in np.arange(0, 3, 0.25):
        rig.show(
            world.pose(x),
            period=0.5,
            picture=check(grainy(photo() * 0 + 150)),
            liquid=EMPTY,
            floor=floor,
        )
    assert ("fog" in rig.reasons()) == (floor is EMPTY)


def test_a_black_wall_that_depth_shows_is_no_fault():
    rig, check, _ = marked_rig()
    scene = world.scene(world.wall(0.4))
    rig.look(scene, frames=10, period=0.5, depth=True, picture=check(photo() * 0))
    assert not rig.reasons()


@pytest.mark.parametrize(
    "step", [(0.1, 0, 0), (0.01, 0, 0), (0, 0, 0.1)], ids=["fast", "slow", "turning"]
)
def test_a_frozen_image_on_a_moving_robot_is_a_fault_that_neither_erases_nor_smears(step):
    rig, check, before = marked_rig()
    mask = rig.view(WET).liquid
    for count in range(1, 30):
        pose = world.pose(*np.multiply(step, count))
        rig.show(pose, period=0.2, picture=check(photo()), liquid=mask)
    rig.show(pose, 30, period=0.5, picture=check(photo()), liquid=mask)  # it has been stopped
    assert "frozen" in rig.reasons() and abs(len(rig.marks()) - len(before)) <= 6
    rig.show(pose, 2, picture=check(grainy(photo())), liquid=mask)
    assert not rig.reasons()


def test_a_still_robot_in_a_simulator_is_no_fault_even_as_its_odometry_drifts():
    rig, check, _ = marked_rig()
    picture = check(photo())
    mask = rig.view(WET).liquid
    for second in range(100):
        rig.show(world.pose(yaw=0.002 * second), period=1, picture=picture, liquid=mask)
        assert not rig.reasons()


@pytest.mark.parametrize("roll", [0, 20, 90, 180, -90])
def test_a_rolled_cameras_image_is_turned_upright(roll):
    camera = Camera.from_field_of_view(96, 96, 70)
    mountings = [camera_mount(0.8, 22, each) for each in (roll, roll - 90 * round(roll / 90))]
    rolled, upright = (View(WET, camera, world.START @ each).floor for each in mountings)
    assert (turned(rolled, quarter_turns(mountings[0])) == upright).mean() > 0.99
    assert quarter_turns(camera_mount(1, 88, roll)) == 0


@pytest.mark.parametrize(
    ("topic", "setting", "rectified"),
    [
        ("/camera/image_rect", "auto", True),
        ("/zed/rgb/image_rect_color/compressed", "auto", True),
        ("/direct/image_raw", "auto", False),
        ("/camera/image_rect", False, False),
        ("/camera/image", True, True),
    ],
)
def test_a_rectified_topic_is_not_undistorted_again(topic, setting, rectified):
    lens = world.PLUMB_BOB
    rig = Rig(cameras={"": CameraSettings(rectified=setting)})
    info = SimpleNamespace(
        header=SimpleNamespace(frame_id="camera"), width=320, height=240, k=lens.matrix.ravel(),
        p=(lens.matrix @ np.eye(3, 4)).ravel(), d=lens.distortion, distortion_model="plumb_bob",
        binning_x=0, binning_y=0, roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )  # fmt: skip
    rig.pipeline.add_camera_info("", info, rig.now)
    rig.camera = replace(lens, distortion=(0.0,) * 5) if rectified else lens
    spill = world.spill(2.5, 1.3, 0.4)
    rig.look(
        world.scene(spill),
        frames=2,
        picture=PictureInfo(CLEAR, 0, camera_topics.is_rectified(topic)),
    )
    assert np.hypot(*(rig.marks().mean(axis=0) - spill.centre)) < 0.04
