"""Lays out a site's map, with a label for each spill that hides neither a label nor a spill.

Lengths are CSS pixels of a map that is `WIDTH` wide, from its top left. On a wider screen the map
grows and its labels do not, so they still lie apart.
"""

import base64
import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.photos import open_image
from lqdm_core.geometry.floor_plan import FREE, UNEXPLORED, WALL
from lqdm_core.mapping.reports.folder import Plan

WIDTH = 296  # what a phone of 320 px leaves
MIN_HEIGHT = 190  # room for a sheet's labels
MAX_HEIGHT = 330
MARGIN = 14
MIN_SPAN_M = (8.0, 4.0)  # of a map with no floor plan
LABEL_HEIGHT = 28  # page.css draws 26, and WCAG asks 24 of what is tapped
LABEL_PADDING = 12
CHARACTER_WIDTH = 7.5  # of a 12 px monospace font, with some to spare
DOT_RADIUS = 5
SCALE_BAR = (30, 9)  # half the size of its corner
STEP = 4  # between the places that are tried for a label
MAX_TRIED = 400  # of the nearest places, for one whose line passes under no other label
LINE_POINTS = 12
RING_SLACK = 1.25
SHADES = {WALL: 135, UNEXPLORED: 238, FREE: 255}


class Backdrop(NamedTuple):
    """The explored part of a floor plan."""

    url: str
    corners: Array  # 2 x 2: the lowest x and y, and the highest, in metres


class Layout(NamedTuple):
    height: float
    backdrop: list[float]  # x, y, width and height, or nothing
    dots: list[list[list[float]]]  # of each spill, one for each patch
    labels: list[list[float]]  # their centres
    label_width: float
    scale_m: float
    scale_width: float


def data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def draw_backdrop(plan: Plan) -> Backdrop | None:
    """Returns None if the plan is damaged or blank."""
    with suppress(LqdmError), open_image(io.BytesIO(plan.png), formats=("PNG",)) as stored:
        whole = stored.convert("L")
        if box := whole.point(lambda shade: shade != UNEXPLORED).getbbox():
            image = whole.crop(box).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            image = image.point([SHADES.get(shade, shade) for shade in range(256)])
            corners = np.reshape(box, (2, 2)) * plan.pixel_size + plan.origin
            return Backdrop(data_url(image, "png"), corners)
    return None


def lay_out(spills: list[Array], characters: int, backdrop: Backdrop | None) -> Layout:
    """Returns where the spills, their labels and the backdrop lie on the page's map.

    Each spill is its patches' centres, N x 2 in metres. No label has more `characters`.
    """
    shown = np.vstack([*spills, backdrop.corners] if backdrop else spills)
    middle = shown.min(axis=0) / 2 + shown.max(axis=0) / 2
    span = np.maximum(np.ptp(shown, axis=0), 1 if backdrop else MIN_SPAN_M)
    per_metre = (np.subtract((WIDTH, MAX_HEIGHT), 2 * MARGIN) / span).min()
    height = max(round(span[1] * per_metre) + 2 * MARGIN, MIN_HEIGHT)

    def on_map(points: Array) -> Array:
        return ((points - middle) * (per_metre, -per_metre) + (WIDTH / 2, height / 2)).round(1)

    box = []
    if backdrop:
        (left, bottom), (right, top) = on_map(backdrop.corners).tolist()
        box = [left, top, round(right - left, 1), round(bottom - top, 1)]
    dots = [on_map(centres) for centres in spills]
    label_width = LABEL_PADDING + CHARACTER_WIDTH * characters
    labels = _place_labels(dots, np.array([label_width + 2, LABEL_HEIGHT]), height)
    scale_m = _round_length(2 * SCALE_BAR[0] / per_metre)
    return Layout(
        height,
        box,
        [each.tolist() for each in dots],
        labels.tolist(),
        label_width,
        scale_m,
        round(scale_m * per_metre, 1),
    )


def _place_labels(dots: list[Array], size: Array, height: float) -> Array:
    """Returns each label's centre: a free place near its first dot."""
    xs = np.arange(size[0] / 2, WIDTH - size[0] / 2, STEP)
    ys = np.arange(size[1] / 2, height - size[1] / 2, STEP)
    places = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    scale_bar = np.array([[SCALE_BAR[0], height - SCALE_BAR[1]]])
    hides = _is_within(places, np.vstack(dots), size / 2 + DOT_RADIUS)
    hides |= _is_within(places, scale_bar, size / 2 + SCALE_BAR)
    is_taken = np.zeros(len(places), bool)
    anchors = np.array([each[0] for each in dots])
    labels = np.empty((0, 2))
    crowds = (cdist(anchors, anchors) < LABEL_HEIGHT).sum(axis=1)
    for anchor, crowd in zip(anchors, crowds, strict=True):
        radius = crowd * size[0] / (2 * np.pi) * RING_SLACK  # of a ring with room for the crowd
        costs = abs(np.hypot(*(places - anchor).T) - radius) + WIDTH * hides + 10 * WIDTH * is_taken
        best = np.argsort(costs)[:MAX_TRIED]
        lines = np.linspace(anchor, places[best], LINE_POINTS)
        passes_under = _is_within(lines.reshape(-1, 2), labels, size / 2).reshape(LINE_POINTS, -1)
        chosen = np.argmin(costs[best] + WIDTH / 2 * passes_under.any(axis=0))
        labels = np.vstack((labels, places[best[chosen]]))
        is_taken |= _is_within(places, labels[-1:], size)
        hides |= _is_within(places, lines[:, chosen], size / 2)
    # The pairing with the shortest lines has none that cross.
    return np.asarray(labels[linear_sum_assignment(cdist(anchors, labels))[1]])


def _is_within(points: Array, centres: Array, half_size: Array) -> Array:
    """Returns whether each point lies in a box around any of the centres."""
    distances = cdist(points / half_size, centres / half_size, "chebyshev")
    return np.asarray((distances < 1).any(axis=1))


def _round_length(metres: float) -> float:
    """Returns the largest of 1, 2, 5, 10, 20... that is no longer."""
    unit = 10 ** np.floor(np.log10(metres))
    return float(max(unit * step for step in (1, 2, 5) if step == 1 or unit * step <= metres))
