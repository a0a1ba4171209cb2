from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from unsteady import SMALL, UnsteadyDrive, hall

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import planar_pose, separation
from lqdm_core.mapping.calibration.estimator import MountingEstimator
from lqdm_core.segmentation.image_check import FloorTracker
from lqdm_core.sim.closed_loop.perception import spoilt_masks
from lqdm_core.sim.closed_loop.world import pool

FISHEYE = Camera(224, 168, 125, 125, 111, 84, (0.02, -0.01, 0, 0), "equidistant")


def watch(drive, seen, estimator=None):
    """Returns the estimator, and at each image the degrees by which its mounting was wrong."""
    estimator = estimator or MountingEstimator()
    wrong = []
    for time in drive.times:
        estimator.update(drive.stamp(time), drive.camera, drive.urdf, drive.odometry, **seen(time))
        up = estimator.corrected(drive.urdf)[2, :3] @ drive.mounting[2, :3]
        wrong.append(np.degrees(np.arccos(min(up, 1))))
    return estimator, np.array(wrong)


def images(drive):
    tracker = FloorTracker()
    below = drive.camera.pixel_rays @ drive.urdf[2, :3] < -0.15
    floor = below.reshape(drive.camera.height, -1).astype(np.uint8)
    return lambda time: {"tracks": tracker(drive.photo(time), drive.stamp(time), floor)}


def spoilt(drive, layers=("liquid", "glass", "floor")):
    rng = np.random.default_rng(0)

    def seen(time):
        masks = spoilt_masks(SimpleNamespace(**drive.masks(time)), rng)
        return {"masks": {layer: masks[layer] for layer in layers}}

    return seen


@cache
def masked_drive(**changes):
    return UnsteadyDrive(hall(), SMALL, **{"rate": 3, "speed": 0.5, "seconds": 10, **changes})


def test_corners_give_tilt_roll_and_late_stamps_through_a_fisheye_on_a_glossy_floor():
    drive = UnsteadyDrive(hall(gloss=0.8), FISHEYE, off=(0, 2.5, -2), late=0.06, seconds=9)
    estimator, wrong = watch(drive, images(drive))
    assert wrong[-1] < 0.4 and wrong.max() <= wrong[0]
    assert estimator.time_offset / SECOND == pytest.approx(-0.06, abs=0.02)
    assert "anticlockwise" in estimator.warning and "degrees lower" in estimator.warning


@pytest.mark.parametrize("trouble", [{"ramp": (1.5, -5)}, {"slips": (0, 4)}, {"plain": True}])
def test_corners_leave_a_right_urdf_alone(trouble):
    scene = hall(gloss=0.8, plain=trouble.pop("plain", False))
    drive = UnsteadyDrive(scene, SMALL, seconds=6, **trouble)
    estimator, wrong = watch(drive, images(drive))
    assert wrong.max() < 0.01 and estimator.time_offset == 0 and estimator.warning is None


@pytest.mark.parametrize(("tilt", "layers"), [(-3, ("glass", "floor")), (3, ("liquid",))])
def test_masks_alone_give_the_tilt(tilt, layers):
    drive = masked_drive(off=(0, tilt, 0))
    estimator, wrong = watch(drive, spoilt(drive, layers))
    assert wrong[-1] < 0.8
    assert f"degrees {'lower' if tilt > 0 else 'higher'}" in estimator.warning


@pytest.mark.parametrize("trouble", [{}, {"dive": 4}, {"bumps": 0.6}, {"slips": (0, 3)}])
def test_masks_leave_a_right_urdf_alone(trouble):
    drive = masked_drive(**trouble)
    assert watch(drive, spoilt(drive))[1].max() < 0.01


@pytest.mark.parametrize("degrees", [5, -5])
def test_a_ramp_in_the_masks_does_not_outvote_the_floor_before_it(degrees):
    drive = masked_drive(ramp=(7, degrees), seconds=19)
    assert watch(drive, spoilt(drive))[1].max() < 0.01


def test_a_mark_that_stays_put_in_the_image_teaches_nothing():
    drive = masked_drive()
    drop = np.zeros((120, 160), np.uint8)
    drop[14:30, 60:90] = drop[90:110, 20:50] = 1
    estimator, wrong = watch(drive, lambda _: {"masks": {"liquid": drop}})
    assert wrong.max() < 0.01 and estimator.time_offset == 0


@pytest.mark.parametrize(("layer", "reach"), [("liquid", 2), ("floor", 2), ("floor", 3.5)])
def test_the_end_of_a_models_sight_is_no_edge_on_the_floor(layer, reach):
    stripe = replace(hall(), spills=[pool((5.5, 0.55), 14, 0.3)])
    drive = UnsteadyDrive(stripe, SMALL, 0.4, 16, rate=4, speed=0.5, seconds=9, weave=0)
    in_reach = drive.camera.pixel_rays @ drive.urdf[2, :3] < -0.4 / np.hypot(0.4, reach)

    def seen(time):
        return {"masks": {layer: drive.masks(time)[layer] * in_reach.reshape(120, 160)}}

    assert watch(drive, seen)[1].max() < 0.01


def test_a_camera_that_is_put_right_is_believed_again():
    knocked = masked_drive(off=(0, 3, 0))
    estimator, _ = watch(knocked, spoilt(knocked))
    assert estimator.warning
    mended = masked_drive(seconds=14)
    estimator.forget_motion()  # its clock starts again
    assert watch(mended, spoilt(mended), estimator)[1][-1] < 0.01


def test_a_rear_camera_is_corrected_about_its_own_axes():
    drive = replace(masked_drive(off=(0, 3, 0)), bracket=planar_pose(-0.2, 0, np.pi))
    drive.scene = replace(drive.scene, spills=[pool((1, 0), 0.6, 0.5)])
    estimator, _ = watch(drive, lambda time: {"masks": drive.masks(time)})
    assert np.degrees(separation(estimator.corrected(drive.urdf), drive.mounting)[1]) < 0.8
    assert "degrees lower" in estimator.warning


@pytest.mark.parametrize("value", [np.nan, 1e30, 0.5])
def test_damaged_tracks_and_odd_masks_are_passed_over(value):
    drive = masked_drive(seconds=4)
    rng = np.random.default_rng(0)
    masks = {
        "liquid": rng.integers(3, size=(120, 160), dtype=np.uint8),
        "floor": np.ones((1, 700), np.uint8),
    }
    tracks = np.full((30, 5), value, np.float32)
    assert watch(drive, lambda _: {"tracks": tracks, "masks": masks})[1].max() < 0.01


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (120, 160)])
def test_the_tracker_finds_nothing_in_noise_of_any_size(shape):
    tracker = FloorTracker()
    rng = np.random.default_rng(0)
    for index in range(6):
        noise = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
        assert not len(tracker(noise, index * SECOND // 2, np.ones((5, 5), np.uint8)))
