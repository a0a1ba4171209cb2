from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import world
from rig import Rig
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lqdm_core import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.poses import camera_mount, rigid

LENSES = {
    "plumb_bob": world.PLUMB_BOB,
    "rational": Camera(
        320, 240, 230, 230, 160, 120, (0.5, -0.1, 0, 0, 0, 0.85, 0, 0), "rational_polynomial"
    ),
    "fisheye": Camera(320, 240, 160, 160, 158, 122, (-0.03, 0.01, 0, 0), "equidistant"),
}
GLASS = ("glass",)


def spill_iou(rig, spill):
    around = cells.containing(np.array([spill.centre]), 0.05) + cells.disc(20)
    truth = set(around[spill.covers(cells.centres(around, 0.05))].tolist())
    marked = set(cells.containing(rig.marks(), 0.05).tolist())
    return len(truth & marked) / len(truth | marked)


def weave(steps, distance):
    return [
        world.pose(distance * t, 0.1 * np.sin(5 * t), 0.15 * np.cos(5 * t))
        for t in np.linspace(0, 1, steps)
    ]


def test_a_floor_point_lands_on_the_pixel_that_trigonometry_gives():
    view = FloorView(Camera(640, 480, 500, 500, 319.5, 239.5), np.eye(4), camera_mount(1.0, 45))
    positions, in_view = view.project(np.array([[1.0, 0.0], [2.0, 0.5], [-2.0, 0.0]]))
    expected = [[320, 240], [320 - 500 * 0.5 / (3 / 2**0.5), 240 - 500 / 3]]
    np.testing.assert_allclose(positions[:2] * (640, 480), expected, atol=0.1)
    assert in_view.tolist() == [True, True, False]


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.parametrize("distance", [1.0, 2.0, 3.0])
def test_spill_iou_from_a_moving_robot(lens, distance):
    rig = Rig(LENSES[lens], camera_mount(0.8, 22, roll_deg=3))
    spill = world.spill(distance + 0.3, 0.25)
    for pose in weave(8, 0.3):
        rig.look(world.scene(spill), pose)
    assert spill_iou(rig, spill) >= 0.85


def test_ignoring_the_distortion_would_fail_that():
    rig = Rig()
    spill = world.spill(2.0, 1.1)
    mask = rig.view(world.scene(spill)).liquid
    blind = Rig(replace(world.PLUMB_BOB, distortion=(0.0,) * 5))
    for each in (rig, blind):
        each.show(frames=2, liquid=mask)
    assert spill_iou(rig, spill) > 0.85 > spill_iou(blind, spill)


@pytest.mark.parametrize("size", [(160, 120), (960, 720), (256, 256)])
def test_a_mask_at_another_size_than_the_calibration(size):
    rig = Rig()
    spill = world.spill(1.6, -0.4)
    mask = rig.view(world.scene(spill)).liquid
    rig.show(frames=2, liquid=cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT))
    assert spill_iou(rig, spill) >= 0.85


def test_no_holes_at_range_and_nothing_from_above_the_horizon():
    rig = Rig(mount=camera_mount(0.2, 0))
    sky = np.zeros((240, 320), np.uint8)
    sky[:116] = 1
    rig.show(frames=3, liquid=sky)
    assert not len(rig.marks())
    rig.show(frames=3, liquid=np.ones_like(sky))
    far = np.array([world.ahead(x, y) for x in np.arange(3, 3.8, 0.02) for y in (-0.5, 0, 0.5)])
    assert KDTree(rig.marks()).query(far)[0].max() < 0.036
    assert np.hypot(*(rig.marks() - world.ahead(0)).T).max() <= 4.0


def test_a_lens_that_folds_back_shows_no_phantom_outside_its_view():
    camera = Camera(320, 240, 300, 300, 160, 120, (-0.3, 0, 0, 0, 0))
    assert camera.project(np.array([[0.3, 0, 1], [1.7, 0, 1]], np.float32))[1].tolist() == [
        True,
        False,
    ]


def test_on_a_ramp_the_floor_is_the_robots_own():
    rig = Rig()
    level = Rig()
    mask = rig.view(world.scene(world.spill(2.5))).liquid
    rig.show(
        world.START @ rigid((0, 0, 3.0), Rotation.from_euler("y", -6, degrees=True)), 2, liquid=mask
    )
    level.show(frames=2, liquid=mask)
    assert np.hypot(*(rig.marks().mean(axis=0) - level.marks().mean(axis=0))) < 0.04


def info(**changes):
    fields = {
        "header": SimpleNamespace(frame_id="camera"),
        "width": 1280,
        "height": 960,
        "k": [1000, 0, 639.5, 0, 1000, 479.5, 0, 0, 1],
        "p": [900, 0, 600, 0, 0, 900, 400, 0, 0, 0, 1, 0],
        "d": [-0.2, 0, 0, 0, 0],
        "distortion_model": "plumb_bob",
        "binning_x": 0,
        "binning_y": 0,
        "roi": SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    }
    return SimpleNamespace(**fields | changes)


def test_camera_info_with_binning_a_region_rectification_or_no_distortion():
    roi = SimpleNamespace(x_offset=320, y_offset=480, width=640, height=480)
    cropped = Camera.from_camera_info(info(binning_x=2, binning_y=2, roi=roi))
    assert cropped == Camera(320, 240, 500, 500, 159.5, -0.5, (-0.2, 0, 0, 0, 0))
    assert Camera.from_camera_info(info(), rectified=True) == Camera(1280, 960, 900, 900, 600, 400)
    assert Camera.from_camera_info(info(d=[], distortion_model="")).model == "plumb_bob"
    assert (
        Camera.from_camera_info(info(d=[0] * 4, distortion_model="equidistant")).model
        == "equidistant"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"k": [0] * 9, "p": [0] * 12}, "uncalibrated"),
        ({"k": [np.nan] * 9}, "uncalibrated"),
        ({"distortion_model": "omni"}, "'omni'"),
    ],
)
def test_a_calibration_that_cannot_be_used_says_why(changes, words):
    with pytest.raises(LqdmError, match=words):
        Camera.from_camera_info(info(**changes))


def foot_found(glass, marks, part=(0, 1)):
    foot = np.array(glass.start) + np.linspace(*part, 100)[:, None] * np.subtract(
        glass.end, glass.start
    )
    return (KDTree(marks).query(foot)[0] <= 0.12).mean()


@pytest.mark.parametrize("lens", LENSES)
@pytest.mark.parametrize("mount", [(0.8, 22, 0), (0.4, 12, 4), (1.3, 38, -3)], ids=str)
@pytest.mark.parametrize(
    "ends",
    [((2.6, -0.9), (2.6, 0.9)), ((1.9, 0.7), (3.2, -0.5)), ((1.9, 0.7), (3.6, 0.7))],
    ids=["facing", "oblique", "alongside"],
)
def test_a_pane_is_marked_at_its_foot_and_not_behind(lens, mount, ends):
    rig = Rig(LENSES[lens], camera_mount(*mount))
    glass = world.pane(*ends)
    for pose in weave(10, 1.0):
        rig.look(world.scene(glass), pose, layers=GLASS)
    assert foot_found(glass, rig.marks("glass")) >= 0.9
    assert (world.distance_to_pane(glass, rig.marks("glass")) > 0.2).mean() <= 0.05
    assert not len(rig.marks("liquid"))


def test_a_pane_that_runs_off_the_bottom_stays_marked_where_it_is():
    rig = Rig(expire_after=5)
    glass = world.pane((2.0, -0.8), (2.0, 0.8))
    for x in np.linspace(0, 1.7, 18):
        rig.look(world.scene(glass), world.pose(x), layers=GLASS)
    assert rig.view(world.scene(glass), world.pose(1.7)).glass[-1].all()
    rig.look(world.scene(glass), world.pose(1.7), 20, GLASS, period=0.5)
    assert foot_found(glass, rig.marks("glass"), (0.4, 0.6)) == 1
    assert world.distance_to_pane(glass, rig.marks("glass")).max() < 0.2


def test_a_pane_first_met_too_near_is_marked_nearer_than_any_visible_floor_until_it_goes():
    rig = Rig()
    rig.look(world.scene(world.pane((0.4, -2), (0.4, 2))), frames=3, layers=GLASS)
    assert KDTree(rig.marks("glass")).query(world.ahead(0.4))[0] < 0.15
    assert np.hypot(*(rig.marks("glass") - world.ahead(0)).T).max() < 0.6
    rig.look(world.scene(), frames=35, layers=("glass", "floor"))
    assert not len(rig.marks("glass"))


def test_a_glass_wall_alongside_puts_nothing_in_the_robots_way():
    rig = Rig(mount=camera_mount(1.0, 10))
    glass = world.pane((-2, 0.7), (6, 0.7))
    rig.look(world.scene(glass), frames=3, layers=GLASS)
    assert len(rig.marks("glass")) and world.distance_to_pane(glass, rig.marks("glass")).max() < 0.2


def test_an_opened_door_clears_and_a_pane_behind_another_does_not():
    rig = Rig()
    far = world.pane((3.0, -0.5), (3.0, 0.5))
    rig.look(world.scene(far), frames=3, layers=GLASS)
    rig.look(world.scene(far, world.pane((1.5, -1), (1.5, 1))), frames=40, layers=GLASS)
    assert foot_found(far, rig.marks("glass")) == 1
    rig.look(world.scene(far), frames=35, layers=("glass", "floor"))
    assert world.distance_to_pane(far, rig.marks("glass")).max() < 0.2
