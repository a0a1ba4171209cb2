"""Carpets and rugs: plain, carved, printed or woven."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.sim.assets import Assets
from lqdm_core.sim.floorings import stone_colour
from lqdm_core.sim.materials import TEXTURE_SIDE as SIDE
from lqdm_core.sim.materials import cloud, coloured, pick, random_colour, shaded

DYES = [(0.3, 0.02, 0.02), (0.02, 0.03, 0.1), (0.45, 0.28, 0.08), (0.08, 0.17, 0.13)]


def carpet(rng: Generator) -> Array:
    """A tileable picture."""
    kind = pick(rng, {"plain": 1.5, "carved": 2, "printed": 4, "blotched": 1})
    ground = _dye(rng)
    if kind == "printed":
        sheet = _pattern(rng, ground, int(rng.choice([64, 128, 256, 256])))
        if rng.random() < 0.4:  # faded
            sheet += (ground - sheet) * np.clip(0.6 + 0.3 * cloud(rng, 32, 4), 0, 1)[..., None]
    elif kind == "blotched":
        blotch = cloud(rng, 6, 7) + 0.5 * cloud(rng, 256) > 0.3
        sheet = np.where(blotch[..., None], (ground + _dye(rng)) / 2, ground)
    elif kind == "carved":
        relief = _pattern(rng, np.zeros(3, np.float32), int(rng.choice([128, 256])))[..., 0] > 0
        height = cv2.GaussianBlur(relief.astype(np.float32), (0, 0), 1.2)
        lit = rng.uniform(0.4, 1.2) * (height - np.roll(height, (2, 1), (0, 1)))
        sheet = coloured(np.exp(lit + rng.normal(0, 0.15) * height), stone_colour(rng))
    else:
        sheet = coloured(np.exp(rng.uniform(0.02, 0.12) * cloud(rng, 32, 4)), ground)
    return _piled(rng, sheet)


def rug(rng: Generator, assets: Assets) -> Array:
    """One whole rug or mat, as a square."""
    real = assets.rug(rng) if rng.random() < 0.35 else None
    if real is not None:
        dyed = real[..., rng.permutation(3)] if rng.random() < 0.4 else real
        return _piled(rng, cv2.resize(dyed, (SIDE, SIDE)))
    sheet, inset = carpet(rng), 0
    for _ in range(rng.integers(0, 4)):
        width = int(rng.choice([4, 8, 32]))
        band = _piled(rng, _pattern(rng, _dye(rng), 32))[:width, inset : SIDE - inset]
        for turns in range(4):
            np.rot90(sheet, turns)[inset : inset + width, inset : SIDE - inset] = band
        inset += width
    return sheet


def _dye(rng: Generator) -> Array:
    known = np.array(DYES[rng.integers(len(DYES))], np.float32) * rng.uniform(0.6, 1.5)
    return [known, stone_colour(rng), stone_colour(rng), random_colour(rng, 1)][rng.integers(4)]


def _piled(rng: Generator, sheet: Array) -> Array:
    pile = rng.uniform(0.08, 0.3) * cloud(rng, 256) + rng.uniform(0, 0.1) * cloud(rng, 32, 4)
    pile[:: rng.choice([2, 4])] -= rng.choice([0, 0.3])
    return shaded(sheet, np.exp(pile))


def _pattern(rng: Generator, ground: Array, period: int) -> Array:
    """Vines and flowers, or stepped diamonds, mirrored both ways and repeated."""
    cell = np.tile(ground, (128, 128, 1))
    dyes = [_dye(rng).tolist() for _ in range(3)]
    is_woven = rng.random() < 0.35
    for _ in range(rng.integers(2, 9)):
        at, radius = rng.uniform(0, 128, 2), rng.uniform(8, 26)
        if is_woven:
            at = (at / 32).round() * 32
            for scale in (1.6, 1.2, 0.8, 0.35):
                corners = at + np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]) * radius * scale
                cv2.fillPoly(cell, [corners.astype(np.int32)], dyes[rng.integers(3)])
            continue
        first, last = rng.normal(0, 0.35, 2)
        heading = rng.uniform(0, 7) + np.cumsum(np.linspace(first, last, 24))
        stem = (at + 4 * np.cumsum(np.c_[np.cos(heading), np.sin(heading)], axis=0)).astype("i")
        cv2.polylines(cell, [stem], False, dyes[0], 2)
        for point in stem[4::5].tolist():
            cv2.ellipse(cell, point, (7, 3), rng.uniform(0, 180), 0, 360, dyes[0], -1)
        for angle in np.linspace(0, 2 * np.pi, rng.integers(5, 10), endpoint=False):
            petal = (at + 0.55 * radius * np.array([np.cos(angle), np.sin(angle)])).astype("i")
            axes = (int(radius * 0.42), int(radius * 0.17))
            cv2.ellipse(cell, petal.tolist(), axes, np.degrees(angle), 0, 360, dyes[1], -1)
        cv2.circle(cell, at.astype(int).tolist(), int(radius / 4), dyes[2], -1)
    if is_woven:
        cell = cell[::4, ::4].repeat(4, axis=0).repeat(4, axis=1)
    cell = cv2.resize(cell, (period // 2,) * 2, interpolation=cv2.INTER_AREA)
    return np.pad(cell, ((0, SIDE - len(cell)),) * 2 + ((0, 0),), "symmetric")
