"""A calibration as users read it: in degrees, and as a line of their URDF."""

import math
import warnings
from typing import Any, NamedTuple

from scipy.spatial.transform import Rotation

from lqdm_core.arrays import Array
from lqdm_core.calibration.consensus import Estimate
from lqdm_core.calibration.pairs import DEGREE, HEIGHT, OFFSET, ROLL, TILT, corrected
from lqdm_core.geometry.poses import invert

SURE_OFFSET = 0.02  # a standard deviation, s
UNITS = {"height": "m", "tilt": "degrees down", "roll": "degrees clockwise"}


class Joint(NamedTuple):
    """The one in the URDF that holds the camera."""

    parent: str
    child: str
    parent_from_child: Array
    child_from_camera: Array  # of the optical frame


def summary(found: Estimate, by_tf: Array, joint: Joint) -> dict[str, Any]:
    mounting, sigma = corrected(by_tf, found.error), found.sigma
    change = joint.child_from_camera @ invert(by_tf) @ mounting @ invert(joint.child_from_camera)
    origin = joint.parent_from_child @ change
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of gimbal lock, where any answer will do
        rpy = Rotation.from_matrix(origin[:3, :3]).as_euler("xyz")
    xyz, angles = (
        " ".join(f"{round(v, 4) + 0:.4f}" for v in part) for part in (origin[:3, 3], rpy)
    )
    spread = sigma[HEIGHT] * mounting[2, 3], sigma[TILT] / DEGREE, sigma[ROLL] / DEGREE
    return {
        **_angles(mounting),
        "time_offset": round(found.error[OFFSET], 4) if sigma[OFFSET] < SURE_OFFSET else None,
        "standard_deviation": {
            name: round(float(value), 4) if value < math.inf else None
            for name, value in zip((*UNITS, "time_offset"), (*spread, sigma[OFFSET]), strict=True)
        },
        "before": _angles(by_tf),
        "parent": joint.parent,
        "child": joint.child,
        "origin": f'<origin xyz="{xyz}" rpy="{angles}"/>',
    }


def describe(result: dict[str, Any]) -> list[str]:
    sigma, before, offset = result["standard_deviation"], result["before"], result["time_offset"]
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


def _angles(mounting: Array) -> dict[str, float]:
    right, down, forward, height = mounting[2].tolist()
    tilt, roll = math.atan2(-forward, math.hypot(right, down)), math.atan2(-right, -down)
    values = height, tilt / DEGREE, roll / DEGREE
    return {name: round(value, 4) + 0 for name, value in zip(UNITS, values, strict=True)}
