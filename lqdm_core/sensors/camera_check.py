"""Whether a camera's calibration and stamps can be true: the one check of all that read them.

Where only one reading fits, it is used. Otherwise the error names the cause and the remedy.
"""

import math
from dataclasses import replace
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND

# As shares of a side. A calibration of 640 x 480 on a picture of 800 x 600 is off centre by 0.1.
MAX_OFF_CENTRE = 0.09
SAME_SHARE = 0.02  # shapes and matrices that differ by less are the same
# Fields of view that a lens can have.
MIN_FIELD_DEG = 10
MAX_PINHOLE_FIELD_DEG = 160
MAX_FISHEYE_FIELD_DEG = 280
OTHER_CLOCK_S = 3600  # stamps that are farther off are of another kind of clock
TRUST = "If the calibration is right as it is, set trust_calibration"
Size = tuple[int, int]  # width and height


def checked_camera(
    info: Any, size: Size | None, rectified: bool = False, trusted: bool = False
) -> Camera:
    """Returns the camera of a `sensor_msgs/CameraInfo`, for pictures of this size if known."""
    sensor = Camera.from_camera_info(info, rectified, whole_sensor=True)
    camera = Camera.from_camera_info(info, rectified)
    if trusted:
        return camera
    roi = info.roi
    sensor_size = (sensor.width, sensor.height)
    overhangs = roi.x_offset + roi.width > sensor.width or roi.y_offset + roi.height > sensor.height
    is_unreduced = size == sensor_size and size != (camera.width, camera.height)
    if overhangs or is_unreduced or not _is_centred(sensor):
        camera = _only_reading(sensor, camera, size or sensor_size)
        sensor = camera
    _check_field_of_view(sensor)
    if size and abs(size[0] / size[1] * camera.height / camera.width - 1) > SAME_SHARE:
        raise LqdmError(
            f"the images are {size[0]} x {size[1]}, and the calibration is of another shape, "
            f"{camera.width} x {camera.height}: calibrate the camera in the mode that it runs in. "
            "If the images are only stretched, set trust_calibration"
        )
    return camera


def clock_mismatch(stamp: int, now: int, clock: str = "this node's clock") -> str:
    """Returns the message for a stamp that is far from `now`, with its likely causes."""
    gap = (now - stamp) / SECOND
    text = f"images are stamped {abs(gap):.1f} s {'before' if gap > 0 else 'after'} {clock}"
    if abs(gap) > OTHER_CLOCK_S:
        return (
            f"{text}: simulated time against wall time, or the camera's own clock? Set "
            "use_sim_time alike everywhere, and have the driver stamp with ROS time"
        )
    late = "they are delayed, inference is too slow, or " if gap > 0 else ""
    return f"{text}: {late}the clocks differ, and need synchronising"


def _is_centred(camera: Camera) -> bool:
    shares = (camera.cx + 0.5) / camera.width, (camera.cy + 0.5) / camera.height
    return all(abs(share - 0.5) <= MAX_OFF_CENTRE for share in shares)


def _only_reading(sensor: Camera, reduced: Camera, size: Size) -> Camera:
    """Returns the one camera of this size that is centred, or raises.

    Drivers that bin or crop may have applied that already: to K, to the size, or to both.
    """
    width, height = size
    readings = [replace(camera, width=width, height=height) for camera in (sensor, reduced)]
    fits = [camera for camera in readings if _is_centred(camera)]
    if fits and abs(fits[0].matrix - fits[-1].matrix).max() <= SAME_SHARE * height:
        return fits[0]
    if sensor != reduced:
        raise LqdmError(
            f"camera_info's binning and ROI do not fit its principal point ({sensor.cx:.0f}, "
            f"{sensor.cy:.0f}), its size of {sensor.width} x {sensor.height} and images of {width} "
            f"x {height}: they may be applied twice. Give K and the size of the whole sensor, or "
            f"set binning and ROI to 0. {TRUST}"
        )
    inside = 0 <= sensor.cx < sensor.width and 0 <= sensor.cy < sensor.height
    raise LqdmError(
        f"the calibration's principal point ({sensor.cx:.0f}, {sensor.cy:.0f}) is "
        f"{'far from the middle of' if inside else 'outside'} the picture of {sensor.width} x "
        f"{sensor.height}, so K is of another size, about {2 * sensor.cx + 1:.0f} x "
        f"{2 * sensor.cy + 1:.0f}: calibrate the camera in the mode that it runs in. {TRUST}"
    )


def _check_field_of_view(camera: Camera) -> None:
    is_fisheye = camera.model == "equidistant"
    max_degrees = MAX_FISHEYE_FIELD_DEG if is_fisheye else MAX_PINHOLE_FIELD_DEG
    for side, focal in ((camera.width, camera.fx), (camera.height, camera.fy)):
        degrees = math.degrees(side / focal if is_fisheye else 2 * math.atan(side / 2 / focal))
        if not MIN_FIELD_DEG <= degrees <= max_degrees:
            raise LqdmError(
                f"the calibration's focal length of {focal:.4g} pixels gives a field of view of "
                f"{degrees:.0f} degrees: calibrate the camera, with K in pixels. {TRUST}"
            )
