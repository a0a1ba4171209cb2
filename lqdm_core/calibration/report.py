"""A calibration as users read it: in degrees, and as a line of their URDF."""

import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from scipy.spatial.transform import Rotation

from lqdm_core.arrays import Array
from lqdm_core.calibration.consensus import Estimate
from lqdm_core.calibration.pairs import DEGREE, HEIGHT, OFFSET, ROLL, TILT, corrected
from lqdm_core.geometry.poses import invert

MAX_OFFSET_SIGMA_S = 0.02  # of a time offset that is reported
UNITS = {"height": "m", "tilt": "degrees down", "roll": "degrees clockwise"}


class Joint(NamedTuple):
    """The one in the URDF that holds the camera."""

    parent: str
    child: str
    parent_from_child: Array
    child_from_camera: Array  # of the optical frame


def summary(found: Estimate, by_tf: Array, joint: Joint) -> dict[str, Any]:
    """Returns the result as `lqdm calibrate --json` writes it. `by_tf` is the mounting in TF."""
    mounting = corrected(by_tf, found.error)
    sigmas = {
        "height": found.sigma[HEIGHT] * mounting[2, 3],
        "tilt": found.sigma[TILT] / DEGREE,
        "roll": found.sigma[ROLL] / DEGREE,
        "time_offset": found.sigma[OFFSET],
    }
    is_offset_known = found.sigma[OFFSET] < MAX_OFFSET_SIGMA_S
    return {
        **_height_tilt_and_roll(mounting),
        "time_offset": _rounded(found.error[OFFSET]) if is_offset_known else None,
        "standard_deviation": {
            name: _rounded(sigma) if sigma < math.inf else None for name, sigma in sigmas.items()
        },
        "before": _height_tilt_and_roll(by_tf),
        "parent": joint.parent,
        "child": joint.child,
        "origin": _urdf_origin(joint, by_tf, mounting),
    }


def describe(result: dict[str, Any]) -> list[str]:
    """Returns a `summary` as lines to print."""
    sigma = result["standard_deviation"]
    before = result["before"]
    offset = result["time_offset"]
    lines = [
        f"{name:<7}{result[name]:8.3f} +/- {sigma[name]:.3f} {unit} (was {before[name]:.3f})"
        for name, unit in UNITS.items()
    ]
    if offset is None:
        lines.append("time offset unknown: it takes a drive that turns to and fro")
    else:
        lines.append(
            f"stamps {abs(offset):8.3f} +/- {sigma['time_offset']:.3f} s "
            f"{'early' if offset > 0 else 'late'}"
        )
    joint = f"In the URDF's joint from {result['parent']} to {result['child']}, write:"
    return [*lines, joint, f"  {result['origin']}"]


def _urdf_origin(joint: Joint, by_tf: Array, mounting: Array) -> str:
    """Returns the joint's `<origin>` line that gives the camera this mounting."""
    change = joint.child_from_camera @ invert(by_tf) @ mounting @ invert(joint.child_from_camera)
    origin = joint.parent_from_child @ change
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of gimbal lock, where any answer will do
        rpy = Rotation.from_matrix(origin[:3, :3]).as_euler("xyz")
    return f'<origin xyz="{_spaced(origin[:3, 3])}" rpy="{_spaced(rpy)}"/>'


def _height_tilt_and_roll(mounting: Array) -> dict[str, float]:
    right, down, forward, height = mounting[2].tolist()
    return {
        "height": _rounded(height),
        "tilt": _rounded(math.atan2(-forward, math.hypot(right, down)) / DEGREE),
        "roll": _rounded(math.atan2(-right, -down) / DEGREE),
    }


def _spaced(values: Iterable[float]) -> str:
    return " ".join(f"{_rounded(value):.4f}" for value in values)


def _rounded(value: float) -> float:
    return round(float(value), 4) + 0.0  # which turns -0.0 into 0.0
