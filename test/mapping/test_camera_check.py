"""Calibrations as drivers get them wrong."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lqdm_core import LqdmError
from lqdm_core.geometry.camera import Camera, checked_camera
from lqdm_core.segmentation.image_check import RectificationCheck

SENSOR = Camera(1280, 960, 900, 900, 639.5, 479.5)
BINNED = Camera(640, 480, 450, 450, 319.5, 239.5)
CROPPED = Camera(640, 480, 900, 900, 319.5, 239.5)


def info(camera, size=None, binning=0, roi=(0, 0, 0, 0), **changes):
    width, height = size or (camera.width, camera.height)
    fields = {
        "k": camera.matrix.ravel(),
        "p": (camera.matrix @ np.eye(3, 4)).ravel(),
        "d": camera.distortion,
        "distortion_model": camera.model,
        "roi": SimpleNamespace(x_offset=roi[0], y_offset=roi[1], width=roi[2], height=roi[3]),
    }
    sizes = {"width": width, "height": height, "binning_x": binning, "binning_y": binning}
    return SimpleNamespace(**fields | sizes | changes)


MIDDLE = (320, 240, 640, 480)
READINGS = {
    "a resized image": (info(SENSOR), SENSOR),
    "binning, as specified": (info(SENSOR, binning=2), BINNED),
    "binning, applied to K and the size": (info(BINNED, binning=2), BINNED),
    "binning, applied to K": (info(BINNED, (1280, 960), binning=2), BINNED),
    "binning, applied to the size": (info(SENSOR, (640, 480), binning=2), BINNED),
    "ROI, as specified": (info(SENSOR, roi=MIDDLE), CROPPED),
    "ROI, applied to K and the size": (info(CROPPED, roi=MIDDLE), CROPPED),
    "ROI, applied to K": (info(CROPPED, (1280, 960), roi=MIDDLE), CROPPED),
    "ROI, applied to the size": (info(SENSOR, (640, 480), roi=MIDDLE), CROPPED),
    "ROI in a corner": (info(SENSOR, roi=(0, 480, 640, 480)), replace(CROPPED, cx=639.5, cy=-0.5)),
    "a stale size, with K of the image": (info(BINNED, (1280, 720)), BINNED),
    "P alone": (info(BINNED, k=np.zeros(9)), BINNED),
}


@pytest.mark.parametrize(("message", "camera"), READINGS.values(), ids=READINGS)
def test_the_only_reading_that_fits_is_used(message, camera):
    assert checked_camera(message, (640, 480)) == camera


@pytest.mark.parametrize(
    ("message", "size", "words"),
    [
        (info(BINNED, (1280, 960)), (1280, 960), "far from the middle.*about 640 x 480"),
        (info(BINNED, (848, 480)), (848, 480), "far from the middle"),
        (info(BINNED, (800, 600)), None, "far from the middle"),
        (info(SENSOR, (320, 240)), (320, 240), "outside the image"),
        (info(replace(BINNED, cx=0, cy=0)), (640, 480), "far from the middle"),
        (info(BINNED), (640, 360), "640 x 360.*640 x 480"),
        (info(BINNED), (480, 640), "480 x 640.*640 x 480"),
        (info(BINNED), (1280, 480), "another shape"),
        (info(replace(BINNED, fx=3.6, fy=3.6)), (640, 480), "179 degrees"),
        (info(replace(BINNED, fx=45000)), (640, 480), "1 degrees"),
        (info(SENSOR, (640, 480), roi=(0, 480, 640, 480)), (640, 480), "applied twice"),
    ],
)
def test_what_cannot_be_true_is_named_unless_it_is_trusted(message, size, words):
    with pytest.raises(LqdmError, match=f"{words}.*trust_calibration"):
        checked_camera(message, size)
    assert checked_camera(message, size, trusted=True) == Camera.from_camera_info(message)


@pytest.mark.parametrize(
    "lens",
    [
        replace(BINNED, distortion=(-0.28, 0.08, 0, 0, 0)),
        replace(BINNED, fx=330, fy=330, distortion=(0,) * 4, model="equidistant"),
    ],
)
def test_straight_edges_tell_rectification_and_the_topics_name_only_where_they_cannot(lens):
    shelves = np.full((960, 1280, 3), 60, np.uint8)
    for top in range(60, 900, 120):
        shelves[top : top + 60, 40:-40] = 200
    rays = lens.pixel_rays.reshape(480, 640, 3)
    places = (rays[..., :2] / rays[..., 2:] * 500 + (640, 480)).astype(np.float32)
    bent = cv2.remap(shelves, places, None, cv2.INTER_LINEAR)
    straight = shelves[::2, ::2].copy()

    def verdict(rgb, topic):
        check = RectificationCheck()
        return [check(rgb, info(lens), topic) for _ in range(3)][-1]

    assert verdict(straight, "/camera/image") and not verdict(bent, "/camera/image_rect")
    blank = 0 * bent + 99
    assert verdict(blank, "/camera/image_rect/compressed") and verdict(blank, "/rgb/rect/image")
    assert not verdict(blank, "/rect_robot/image_raw")
