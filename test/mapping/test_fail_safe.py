import subprocess
import sys

import numpy as np
import pytest
import world
from pydantic import ValidationError
from rig import Rig
from scipy.spatial import KDTree

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, camera_mount, move_xy, planar_pose
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.settings import CameraSettings, MapSettings
from lqdm_core.segmentation.image_check import PictureInfo

WET = world.scene(world.spill())
DRY = world.scene()
CLEAN = np.zeros((240, 320), np.uint8)


def send(rig, stamp, mask=CLEAN):
    rig.pipeline.add_mask("", "liquid", Stamped(stamp, "camera", mask, rig.now))


def no_masks(rig, start):
    rig.wait(0.2)


def no_pose(rig, start):
    rig.show(None, liquid=CLEAN, period=0.2)


def frozen_stamps(rig, start):
    rig.wait(0.2)
    send(rig, start)


def other_clock(rig, start):
    rig.wait(0.2)
    send(rig, rig.now + 10**6 * SECOND)


def unlabelled(rig, start):
    rig.show(liquid=CLEAN + 255, period=0.2)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (no_masks, "no fresh mask"),
        (no_pose, "no fresh pose"),
        (frozen_stamps, "stopped advancing"),
        (other_clock, "use_sim_time"),
        (unlabelled, "unlabelled"),
    ],
)
def test_a_fault_keeps_the_hazards_stops_the_cloud_is_named_and_passes(fault, words):
    rig = Rig()
    rig.look(WET, frames=2)
    before = rig.marks()
    start = rig.now
    assert rig.cloud is not None
    for _ in range(60):
        fault(rig, start)
    assert rig.cloud is None and words in rig.reasons()
    assert np.array_equal(rig.marks(), before)
    rig.look(WET, frames=12)
    assert rig.cloud is not None


def test_a_calibration_sent_once_holds_and_one_that_was_streaming_must_go_on():
    rig = Rig()
    rig.look(DRY, frames=50)
    assert not rig.reasons()
    rig.pipeline.add_camera_info("", rig.camera, rig.now)
    rig.look(DRY, frames=35)
    assert "no fresh calibration" in rig.reasons()


def test_nothing_goes_out_before_the_first_mask_of_every_announced_stream():
    rig = Rig()
    rig.wait(0.1)
    assert "no mask has arrived" in rig.reasons()
    rig.name_classes("glass", {})
    rig.look(DRY, frames=2)
    assert rig.reasons() == "glass: no mask has arrived yet"


def test_no_cloud_goes_out_until_a_spill_could_have_been_confirmed_at_start_or_after_an_outage():
    rig = Rig()
    for _ in range(2):
        rig.look(WET)
        assert rig.cloud is None and "starting" in rig.reasons()
        rig.look(WET)
        assert len(cloud_in_odom(rig)[0]) > 80
        rig.pipeline.operator.clear_all()
        rig.wait(10)


def test_a_mask_waits_for_the_pose_at_its_own_stamp():
    rig = Rig()
    spill = world.spill()
    rig.wait(0.1, world.pose(yaw=-0.2))
    for yaw in (0.0, 0.2):
        stamp = rig.now + SECOND // 20
        rig.now = stamp
        send(rig, stamp, rig.view(world.scene(spill), world.pose(yaw=yaw - 0.1)).liquid)
        assert not rig.step().mapped
        rig.wait(0.05, world.pose(yaw=yaw))
    assert len(rig.marks()) > 80 and np.hypot(*(rig.marks().mean(axis=0) - spill.centre)) < 0.04


@pytest.mark.parametrize("tilt", [0, 25, 60])
def test_a_body_frame_is_named_and_a_parameter_mends_it(tilt):
    mount = camera_mount(0.8, tilt)
    spill = world.scene(world.spill(2.5 if tilt < 30 else 0.6))
    for settings in (
        CameraSettings(),
        CameraSettings(frame_is_optical=False),
        CameraSettings(camera_frame="optical"),
    ):
        rig = Rig(mount=mount, cameras={"": settings})
        rig.link("base_footprint", "camera", mount @ BODY_FROM_OPTICAL.T, None)
        rig.link("camera", "optical", BODY_FROM_OPTICAL, None)
        rig.look(spill, frames=2)
        wrong = settings == CameraSettings()
        assert ("not an optical frame" in rig.reasons()) == wrong == (not len(rig.marks()))


@pytest.mark.parametrize("mount", [(0.5, -40, 0), (0.0, 20, 0), (3.0, 0, 0)])
def test_a_camera_that_cannot_see_the_floor_is_named(mount):
    rig = Rig(mount=camera_mount(*mount))
    rig.show(liquid=CLEAN)
    assert "cannot see the floor" in rig.reasons()


@pytest.mark.parametrize("mount", [(0.5, 20, 90), (0.5, 10, 180), (1.0, 90, 0), (0.3, -8, 0)])
def test_odd_but_good_mountings_are_accepted(mount):
    rig = Rig(mount=camera_mount(*mount))
    rig.show(frames=2, liquid=CLEAN)
    assert not rig.reasons()


@pytest.mark.parametrize("optional", [True, False])
def test_a_dead_camera_is_reported_and_stops_the_cloud_unless_optional(optional):
    rig = Rig(cameras={"a": CameraSettings(optional=True), "b": CameraSettings(optional=optional)})
    rig.look(DRY, cameras="ab")
    rig.look(DRY, frames=40, cameras="a")
    (complaint,) = rig.status().errors + rig.status().warnings
    assert "camera b: " in complaint
    assert (rig.cloud is not None) == optional
    rig.wait(4)
    assert rig.cloud is None  # a robot with no camera left is blind


def test_a_clock_that_jumps_back_resets_poses_and_hazards_and_work_goes_on():
    rig = Rig()
    rig.look(WET, frames=30)
    rig.wait(-2.9, None)
    assert not len(rig.marks()) and rig.cloud is None
    rig.look(WET, world.pose(0.5), frames=2)
    assert np.hypot(*(rig.marks().mean(axis=0) - world.ahead(2))) < 0.04 and not rig.reasons()


def cloud_in_odom(rig, pose=world.START):
    points = rig.cloud
    return [move_xy(pose, points[np.isclose(points[:, 2], z), :2]) for z in (0.3, -1.0)]


def test_the_cloud_holds_marks_and_dense_clearing_points_that_outlast_them():
    rig = Rig()
    rig.look(WET, frames=2)
    marks, clearing_points = cloud_in_odom(rig)
    np.testing.assert_allclose(marks, rig.marks(), atol=1e-4)
    halo = (marks[:, None] + np.random.default_rng(0).uniform(-0.2, 0.2, (30, 2))).reshape(-1, 2)
    assert KDTree(clearing_points).query(halo)[0].max() < 0.025
    rig.pipeline.operator.clear_all()
    rig.wait(60)  # an outage does not use up the clearing points' time
    rig.look(DRY)
    sizes = []
    for _ in range(60):
        rig.look(DRY)
        sizes.append([len(points) for points in cloud_in_odom(rig)])
    assert sizes[:40] == [[0, len(clearing_points)]] * 40 and sizes[-1] == [0, 0]


def test_a_localisation_jump_is_erased_where_the_marks_were():
    rig = Rig()
    before = planar_pose(3, 1, 0.4)
    after = planar_pose(4.5, 1, 0.42)
    rig.map_from_odom = before
    rig.look(WET, frames=2)
    ghost = move_xy(before, cloud_in_odom(rig)[0])
    rig.map_from_odom = after
    rig.look(WET)
    assert KDTree(move_xy(after, cloud_in_odom(rig)[1])).query(ghost)[0].max() < 0.025


@pytest.mark.parametrize(
    "bad",
    [
        {"resolution": 0},
        {"max_range": float("nan")},
        {"resolution": 0.01, "window_size": 100},
        {"class_costs": ["oil:101"]},
        {"cameras": ["a b"]},
    ],
    ids=str,
)
def test_settings_out_of_range_are_refused(bad):
    with pytest.raises(ValidationError):
        MapSettings(**bad)


def test_the_map_imports_neither_torch_nor_ros():
    script = (
        "import sys, lqdm_core.mapping.pipeline; assert not {'torch', 'rclpy'} & {*sys.modules}"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    "arrays",
    [
        {"tiles": np.ones((6, 8, 3))},
        {"tiles": np.ones((12, 16))},
        {"tiles": np.full((12, 16, 3), np.nan)},
        {"tiles": np.full((12, 16, 3), "x")},
        {"tracks": np.zeros((20, 4))},
        {"tracks": np.zeros(20)},
        {"tracks": np.array(1.0)},
    ],
)
def test_a_picture_info_with_odd_arrays_is_named_and_stops_no_mapping(arrays):
    rig = Rig()
    layers = ("liquid", "floor")
    rig.look(WET, frames=3, layers=layers, picture=PictureInfo("clear", 1, False, **arrays))
    assert len(rig.hazards()) == 1 and not rig.status().errors
    assert f"picture_info has {next(iter(arrays))} of shape" in rig.status().warnings[0]
    rig.look(WET, layers=layers, picture=PictureInfo("clear", 1, False))
    assert not rig.status().warnings


@pytest.mark.parametrize(("offset", "words"), [(-2, "2.0 s behind"), (2, "2.0 s ahead of")])
def test_sensors_on_another_clock_are_named_with_their_offset(offset, words):
    rig = Rig()
    for _ in range(30):
        rig.now += SECOND // 10
        rig.link("odom", "base_footprint", world.START, rig.now + offset * SECOND)
        send(rig, rig.now + offset * SECOND)
        rig.step()
    assert words in rig.status().warnings[0] and "synchronise" in rig.status().warnings[0]
    rig.wait(2, pose=None)
    assert not any("synchronise" in warning for warning in rig.status().warnings)
