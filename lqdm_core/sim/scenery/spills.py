"""Random spills: what was spilt, and how it lies."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import OUTLINE_SIDE as SIDE
from lqdm_core.sim.materials import cloud, log_uniform, noise, pick, spill_outline
from lqdm_core.sim.scene import Point, Spill

# Share, tint, and the colour of a liquid that is not see-through.
LIQUIDS = {
    "water": (46, (0.8, 0.8, 0.8), None),
    "black oil": (15, (0.1, 0.08, 0.05), (0.006, 0.005, 0.004)),
    "tea": (10, (0.72, 0.42, 0.14), None),
    "oil": (9, (0.85, 0.70, 0.22), None),
    "coffee": (6, (0.20, 0.08, 0.03), None),
    "wine": (3, (0.45, 0.05, 0.08), None),
    "milk": (4, (0.8, 0.8, 0.8), (0.85, 0.83, 0.75)),
    "milky coffee": (4, (0.7, 0.5, 0.3), (0.42, 0.24, 0.10)),
    "detergent": (3, (0.25, 0.7, 0.8), None),
}


def random_spill(
    rng: Generator, centre: Point, size: float, porous: bool = False, name: str | None = None
) -> Spill:
    """Returns a spill of the named one of LIQUIDS, or of any. Water soaks into a `porous` floor."""
    name = name or pick(rng, {name: liquid[0] for name, liquid in LIQUIDS.items()})
    _, tint, body = LIQUIDS[name]
    lie = pick(rng, {"pool": 6, "splash": 3, "drops": 0.6})
    if name == "water" and size > 0.3 and rng.random() < (0.65 if porous else 0.3):
        lie = pick(rng, {"film": 2, "mopped": 1, "soaked": 6 if porous else 0.5})
    spill = Spill(_outline(rng, lie), centre, size, rng.uniform(0, 2 * np.pi))
    spill.tint = (rng.permutation(tint) if name == "detergent" else np.array(tint)) ** rng.uniform(
        0.3 if name == "water" else 0.5, 1.7
    )
    spill.rim = rng.uniform(0.002, 0.008)
    spill.ripple = rng.choice([0, rng.uniform(0, 0.015)])
    spill.caustic = rng.uniform(0.3, 2)
    spill.bulge = rng.uniform(0.7, 1.6)
    if body:
        spill.body = np.array(body) * rng.uniform(0.6, 1.1)
        spill.opacity = rng.uniform(0.9, 2.5)
    if lie in ("film", "mopped", "soaked"):
        spill.bulge = rng.uniform(0, 0.4)
        spill.grain = log_uniform(rng, 0.002, 0.035)
        spill.tint = np.array([0.7, 0.68, 0.65]) ** rng.uniform(0.4, 1.6)
    if lie == "soaked":
        spill.tint = np.array([0.45, 0.42, 0.37]) ** rng.uniform(0.7, 1.8)
        spill.shine = rng.uniform(0.15, 1)
        spill.feather = rng.uniform(0, 0.015) * size
    return spill


def oil_pool(rng: Generator, centre: Point, size: float) -> Spill:
    """A thick liquid that was poured slowly, and has spread almost evenly."""
    spill = Spill(_outline(rng, "round"), centre, size, rng.uniform(0, 2 * np.pi))
    _, tint, body = LIQUIDS["black oil"]
    spill.tint = np.array(tint)
    spill.body = np.array(body) * log_uniform(rng, 0.6, 5)
    spill.opacity = rng.uniform(1.2, 2.5)
    spill.rim = rng.uniform(0.002, 0.006)
    spill.bulge = rng.uniform(0.5, 1.4)
    spill.shine = rng.uniform(0.3, 1)
    return spill


def soaked_patch(rng: Generator, centre: Point, size: float) -> Spill:
    """A drink or a leak that a carpet has taken up: darker, with a wicked edge and no mirror."""
    spill = Spill(_outline(rng, pick(rng, {"soaked": 2, "splash": 1})), centre, size, bulge=0)
    tint = LIQUIDS[pick(rng, {"water": 5, "tea": 2, "coffee": 2, "wine": 1.5})][1]
    spill.tint = np.array(tint) ** rng.uniform(0.5, 1) * rng.uniform(0.35, 0.6)
    spill.shine = rng.uniform(0, 0.4)
    spill.grain = 0.1
    spill.feather = rng.uniform(0.003, 0.02) * size
    return spill


def wide_film(rng: Generator, centre: Point, size: float) -> Spill:
    """Water too thin to be smooth, so that its reflections break into glitter."""
    lie = pick(rng, {"film": 3, "mopped": 1.5, "drops": 1})
    spill = Spill(_outline(rng, lie), centre, size, rng.uniform(0, 2 * np.pi))
    spill.tint = np.array([0.7, 0.68, 0.65]) ** rng.uniform(0.3, 1.4)
    spill.rim = rng.uniform(0.002, 0.006)
    spill.ripple = rng.uniform(0.005, 0.04)
    spill.bulge = rng.uniform(0.2, 1)
    spill.grain = log_uniform(rng, 0.02, 0.12)
    spill.shine = rng.uniform(1, 2.5)
    return spill


def _outline(rng: Generator, lie: str) -> Array:
    if lie == "splash":
        return spill_outline(rng)
    x, y = np.meshgrid(*[np.linspace(-1, 1, SIDE, dtype=np.float32)] * 2)
    field = rng.uniform(0.45, 0.7) - np.hypot(x, y * rng.uniform(1, 1.7))
    if lie in ("film", "soaked"):
        field += rng.uniform(0.08, 0.22) * noise(rng, SIDE, int(rng.integers(4, 9)), 5)
    elif lie == "round":
        field += rng.uniform(0.005, 0.05) * noise(rng, SIDE, int(rng.integers(3, 8)), 2)
    else:  # surface tension rounds a pool's lobes
        field += rng.uniform(0.03, 0.17) * noise(rng, SIDE, int(rng.integers(4, 11)), 2)
    wet = (field > 0).astype(np.uint8)
    if lie == "mopped":
        wet[:] = 0
        sweep = np.linspace(-1, 1, 40)
        for offset in rng.uniform(-70, 70, rng.integers(8, 22)):
            part = sweep[rng.integers(12) : -rng.integers(1, 12)]
            path = 128 + np.column_stack((100 * part, offset + 40 * part**2 - 20))
            cv2.polylines(wet, [path.astype(np.int32)], False, (1,), int(log_uniform(rng, 2, 22)))
        wet[cloud(rng, 32, 4)[:SIDE, :SIDE] > 1.3] = 0
    elif lie == "drops":
        wet[:] = 0
    shore = np.argwhere(np.abs(field + (-0.2 if lie == "drops" else 0.08)) < 0.2)
    drops = [0, 0, 1, 3] if lie == "round" else [0, 3, 8, 25]
    count = rng.integers(25, 110) if lie == "drops" else rng.choice(drops)
    for row, column in shore[rng.integers(len(shore), size=count)].tolist():
        radius = log_uniform(rng, 2, 10)
        axes = (round(radius * rng.uniform(1, 1.5)), round(radius))
        cv2.ellipse(wet, (column, row), axes, rng.uniform(0, 180), 0, 360, (1,), -1)
    wet[np.hypot(x, y) > 0.97] = 0
    return cv2.GaussianBlur(wet.astype(np.float32), (0, 0), 0.8 if lie == "soaked" else 1.4) > 0.5
