"""Floors: sheets of stone, wood or concrete, cut into pieces and laid, and carpets and rugs."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import TEXTURE_SIDE as SIDE
from lqdm_core.sim.materials import (
    Assets,
    cloud,
    coloured,
    log_uniform,
    painted,
    pick,
    random_colour,
    shaded,
)

X, Y = np.meshgrid(*[np.arange(SIDE, dtype=np.int32)] * 2)
STONES = np.array(
    [
        (0.72, 0.71, 0.68),
        (0.62, 0.54, 0.42),
        (0.50, 0.44, 0.38),
        (0.40, 0.40, 0.40),
        (0.33, 0.30, 0.25),
        (0.55, 0.50, 0.48),
        (0.50, 0.22, 0.11),
        (0.13, 0.09, 0.06),
        (0.04, 0.045, 0.045),
    ],
    np.float32,
)

DYES = [(0.3, 0.02, 0.02), (0.02, 0.03, 0.1), (0.45, 0.28, 0.08), (0.08, 0.17, 0.13)]


def flooring(rng: Generator, assets: Assets) -> Array:
    """Returns a tileable image of about a square metre or two of hard floor."""
    kind = pick(rng, {"real": 4.5, "marble": 2.6, "wood": 1.7, "terrazzo": 0.6, "concrete": 1.3})
    real = _real(rng, assets) if kind == "real" else None
    if real is not None:
        return real if rng.random() < 0.7 else _tiled(rng, real)
    if kind == "wood":
        return _boarded(rng, wood(rng))
    sheet = {"marble": marble, "terrazzo": terrazzo}.get(kind, concrete)(rng)
    return _tiled(rng, sheet) if rng.random() < (0.9 if kind == "marble" else 0.5) else sheet


def stone_colour(rng: Generator) -> Array:
    return STONES[rng.integers(len(STONES))] * np.exp(rng.normal(0, 0.05, 3)).astype(np.float32)


def wood_colour(rng: Generator) -> Array:
    redness = np.array([1, 0.55, 0.26], np.float32) ** rng.uniform(0.4, 1.9)
    return redness * rng.uniform(0.1, 0.62)


def marble(rng: Generator) -> Array:
    colour = stone_colour(rng)
    mottle = rng.uniform(0.03, 0.2) * cloud(rng, 6, 7) + rng.uniform(0, 0.1) * cloud(rng, 32, 4)
    sheet = coloured(np.exp(mottle), colour)
    stain = np.clip(cloud(rng, 4, 7) * rng.uniform(0.1, 0.6), 0, 0.8)
    sheet = painted(sheet, stain, (colour + stone_colour(rng)) / 2)
    slant = int(rng.integers(0, 4))
    for _ in range(rng.integers(1, 4)):
        field = cloud(rng, int(rng.choice([3, 6])), 7)
        if slant:  # veins that run one way
            field = np.sin((X * slant + Y * 2).astype(np.float32) * (2 * np.pi / SIDE) + field)
        vein = 1 / (1 + np.square(field / log_uniform(rng, 0.015, 0.12)))
        vein *= np.clip(0.3 + 0.4 * cloud(rng, 6, 7), 0, 1) * rng.uniform(0.4, 1)
        light = rng.random() < 0.9 - colour.mean() * 1.3
        sheet = painted(sheet, vein, STONES[0] if light else colour * stone_colour(rng) * 0.7)
    return sheet


def terrazzo(rng: Generator) -> Array:
    sheet = np.tile(stone_colour(rng), (SIDE, SIDE, 1))
    palette = [(stone_colour(rng) * rng.uniform(0.5, 1.2)).tolist() for _ in range(5)]
    largest = log_uniform(rng, 5, 45)
    for radius in np.sort(largest * rng.random(500) ** 3 + 1.5):
        angles = (np.arange(6) + rng.random(6) * 1.5) * np.pi / 3
        chip = np.column_stack((np.cos(angles), np.sin(angles))) * rng.uniform(0.5, 1, 2) * radius
        chip += rng.uniform(radius, SIDE - radius, 2)
        cv2.fillPoly(sheet, [chip.astype(np.int32)], palette[rng.integers(5)])
    return shaded(sheet, np.exp(0.15 * cloud(rng, 256) + 0.08 * cloud(rng, 32, 4)))


def concrete(rng: Generator) -> Array:
    """Returns a sheet of concrete, which also serves as resin, lino or plain ceramic."""
    shade = log_uniform(rng, 0.01, 0.16) * cloud(rng, 4, 7)
    shade += log_uniform(rng, 0.01, 0.2) * cloud(rng, 256)
    if rng.random() < 0.3:  # cracks
        crack = np.abs(cloud(rng, 3, 7)) < 0.015
        shade -= 0.7 * (crack & (cloud(rng, 3, 7) > 0)).astype(np.float32)
    colour = stone_colour(rng) if rng.random() < 0.6 else random_colour(rng, 0.5, 0.45)
    return coloured(np.exp(shade), colour)


def stained(rng: Generator) -> Array:
    """Returns concrete with the soft blotches of acid stain, or of years of wear."""
    colour = stone_colour(rng) if rng.random() < 0.5 else wood_colour(rng)
    shade = rng.uniform(0.1, 0.4) * cloud(rng, 4, 7) + rng.uniform(0, 0.15) * cloud(rng, 32, 4)
    sheet = coloured(np.exp(shade), colour * log_uniform(rng, 0.2, 1))
    blotches = np.clip(rng.uniform(0.2, 0.7) * cloud(rng, 6, 7), 0, 0.8)
    return painted(sheet, blotches, sheet.mean(axis=(0, 1)) * np.exp(rng.normal(-0.2, 0.3, 3)))


def wood(rng: Generator) -> Array:
    """Returns a sheet of wood whose grain runs along the rows."""
    rings = cv2.resize(cloud(rng, 6, 3)[:, :128], (SIDE, SIDE)) * rng.uniform(1, 4)
    rings += Y.astype(np.float32) / rng.uniform(5, 14)
    knots = np.zeros_like(rings)
    line = np.arange(SIDE, dtype=np.float32)
    for _ in range(rng.choice([0, 4, 10])):
        x, y = rng.uniform(20, SIDE - 20, 2).tolist()
        radius = rng.uniform(2.5, 9)
        away = np.square((line - y) / radius)[:, None] + np.square((line - x) / radius / 1.6)
        rings += 4 / (1 + away / 8)
        knots += rng.uniform(0.8, 2.2) / (1 + away * away)
    fibres = cv2.resize(cloud(rng, 256)[:, :40], (SIDE, SIDE))
    bands = cv2.resize(cloud(rng, 32, 4)[:, :64], (SIDE, SIDE))
    shade = rng.uniform(0.15, 0.6) * (0.3 - (rings - np.floor(rings)) ** 3) - knots
    shade += rng.uniform(0.04, 0.16) * fibres + rng.uniform(0.04, 0.18) * bands
    return coloured(np.exp(shade), wood_colour(rng))


def _real(rng: Generator, assets: Assets) -> Array | None:
    picture = assets.texture(rng)
    if picture is None:
        return None
    if len(picture) >= SIDE / 2:
        return cv2.resize(picture, (SIDE, SIDE))
    repeats = int(rng.choice([1, 2, 2, 3]))  # a small map is repeated, and given a grain
    sheet = cv2.resize(np.tile(picture, (repeats, repeats, 1)), (SIDE, SIDE))
    sheet = np.maximum(2 * sheet - cv2.GaussianBlur(sheet, (5, 5), 0), sheet / 2)
    return shaded(sheet, np.exp(rng.uniform(0.03, 0.1) * cloud(rng, 256)))


def _tiled(rng: Generator, sheet: Array) -> Array:
    kind = pick(rng, {"square": 5, "bond": 1.5, "crazy": 1.3, "chequer": 1, "inlay": 1.5})
    step = SIDE // int(rng.choice([2, 2, 4] if kind == "inlay" else [2, 2, 4, 4, 8]))
    if kind == "crazy":
        pieces = _crazy_paving(rng)
    elif kind == "bond":
        row = Y // (step // 2)
        pieces = row * 8 + (X + row % 2 * step // 2) % SIDE // step
    else:
        pieces = Y // step * 8 + X // step
    variety = rng.uniform(0, 0.3 if kind == "crazy" else 0.14)
    laid = _lay(rng, sheet, pieces, pieces % 3 == 0, variety)
    if kind in ("chequer", "inlay"):
        across = np.abs(X % step - step // 2)
        down = np.abs(Y % step - step // 2)
        width = step * rng.uniform(0.04, 0.17)
        inlays = [
            np.maximum(across, down) > step / 2 - width / 2,
            across + down > step - 1.5 * width,
            np.hypot(across, down) < 1.5 * width,
        ]
        other = (X // step + Y // step) % 2 == 0 if kind == "chequer" else inlays[rng.integers(3)]
        colour = STONES[-1] * rng.uniform(0.3, 1.3) if rng.random() < 0.6 else stone_colour(rng)
        np.copyto(laid, coloured(np.exp(0.2 * cloud(rng, 32, 4)), colour), where=other[..., None])
    return laid


def _crazy_paving(rng: Generator) -> Array:
    """Returns each texel's piece: the cells round random seeds, wrapped so that they tile."""
    count = int(log_uniform(rng, 8, 90))
    seeds = np.ones((SIDE, SIDE), np.uint8)
    seeds[tuple(rng.integers(SIDE, size=(2, count)))] = 0
    ids = np.cumsum(seeds == 0).reshape(seeds.shape)
    seeds = np.pad(seeds, 96, "wrap")
    ids = np.pad(ids, 96, "wrap")
    _, nearest = cv2.distanceTransformWithLabels(
        seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return ids[seeds == 0][nearest[96:-96, 96:-96] - 1]


def _boarded(rng: Generator, sheet: Array) -> Array:
    kind = pick(rng, {"planks": 5, "herringbone": 2, "basket": 1})
    width = rng.choice([32, 64])
    row = Y // width
    column = X // width
    if kind == "planks":
        shift = rng.integers(SIDE, size=SIDE // width)[row]
        pieces = row * 2 + (X + shift) % SIDE // rng.choice([256, 512])
        upright = np.zeros((SIDE, SIDE), bool)
    elif kind == "basket":
        upright = (X // 256 + Y // 256) % 2 == 0
        pieces = np.where(upright, column * 2 + Y // 256, 40 + row * 2 + X // 256)
    else:
        phase = (column - row) % 8
        count = SIDE // width
        upright = phase >= 4
        first_row = np.where(upright, row + phase - 7, row) % count
        pieces = first_row * count + np.where(upright, column, column - phase) % count
    return _lay(rng, sheet, pieces, upright, rng.uniform(0.04, 0.28), joint=0.35)


def _lay(
    rng: Generator, sheet: Array, pieces: Array, upright: Array, variety: float, joint: float = 0
) -> Array:
    """Returns the floor, each piece cut from its own place in the sheet, `upright` ones across."""
    count = int(pieces.max()) + 1
    dx, dy = rng.integers(SIDE, size=(2, count), dtype=np.int32)
    wrap = SIDE - 1  # a mask of bits, since SIDE is a power of two
    x = (np.where(upright, Y, X) + dx.take(pieces)) & wrap
    y = (np.where(upright, X, Y) + dy.take(pieces)) & wrap
    tones = np.exp(variety * (rng.normal(0, 1, (count, 1)) + rng.normal(0, 0.15, (count, 3))))
    laid = sheet.reshape(-1, 3).take(y * SIDE + x, axis=0)
    laid *= tones.astype(np.float32).take(pieces, axis=0)
    width = int(rng.choice([1, 1, 2] if joint else [1, 1, 2, 3, 5]))
    joints = (pieces != np.roll(pieces, width, 0)) | (pieces != np.roll(pieces, width, 1))
    grout = sheet[::16, ::16].mean(axis=(0, 1)) * (joint or rng.uniform(0.15, 0.7))
    laid[joints] = grout if joint or rng.random() < 0.7 else STONES[1]
    return laid


def carpet(rng: Generator) -> Array:
    """Returns a tileable image of carpet: plain, carved, printed or blotched."""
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
    """Returns one whole rug or mat, as a square image."""
    real = assets.rug(rng) if rng.random() < 0.35 else None
    if real is not None:
        dyed = real[..., rng.permutation(3)] if rng.random() < 0.4 else real
        return _piled(rng, cv2.resize(dyed, (SIDE, SIDE)))
    sheet = carpet(rng)
    inset = 0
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
    """Returns vines and flowers, or stepped diamonds, mirrored both ways and repeated."""
    cell = np.tile(ground, (128, 128, 1))
    dyes = [_dye(rng).tolist() for _ in range(3)]
    is_woven = rng.random() < 0.35
    for _ in range(rng.integers(2, 9)):
        at = rng.uniform(0, 128, 2)
        radius = rng.uniform(8, 26)
        if is_woven:
            at = (at / 32).round() * 32
            for scale in (1.6, 1.2, 0.8, 0.35):
                corners = at + np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]) * radius * scale
                cv2.fillPoly(cell, [corners.astype(np.int32)], dyes[rng.integers(3)])
        else:
            _draw_flower(rng, cell, at, radius, dyes)
    if is_woven:
        cell = cell[::4, ::4].repeat(4, axis=0).repeat(4, axis=1)
    cell = cv2.resize(cell, (period // 2,) * 2, interpolation=cv2.INTER_AREA)
    rest = SIDE - len(cell)
    return np.pad(cell, ((0, rest), (0, rest), (0, 0)), "symmetric")


def _draw_flower(
    rng: Generator, cell: Array, at: Array, radius: float, dyes: list[list[float]]
) -> None:
    vine, petals, heart = dyes
    first, last = rng.normal(0, 0.35, 2)
    heading = rng.uniform(0, 7) + np.cumsum(np.linspace(first, last, 24))
    stem = (at + 4 * np.cumsum(np.c_[np.cos(heading), np.sin(heading)], axis=0)).astype(np.int32)
    cv2.polylines(cell, [stem], False, vine, 2)
    for point in stem[4::5].tolist():
        cv2.ellipse(cell, point, (7, 3), rng.uniform(0, 180), 0, 360, vine, -1)
    for angle in np.linspace(0, 2 * np.pi, rng.integers(5, 10), endpoint=False):
        petal = (at + 0.55 * radius * np.array([np.cos(angle), np.sin(angle)])).astype(np.int32)
        axes = (int(radius * 0.42), int(radius * 0.17))
        cv2.ellipse(cell, petal.tolist(), axes, np.degrees(angle), 0, 360, petals, -1)
    cv2.circle(cell, at.astype(int).tolist(), int(radius / 4), heart, -1)
