"""Views of the user's own floor to train and to score on: dry, and with rendered spills."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import trange

from lqdm_core.adapt.learner import HeadInput, Learner
from lqdm_core.adapt.survey import LEAST_FLOOR, SurveyedFrame
from lqdm_core.arrays import Array
from lqdm_core.sim.materials import made_up_panorama
from lqdm_core.sim.pouring import pour


def dry_views(
    rng: Generator, learner: Learner, seen: list[SurveyedFrame], count: int
) -> list[HeadInput]:
    """Mostly of the frames that came nearest to an alarm."""
    views = [entry.view for entry in seen]
    for entry in _draw(rng, seen, 0.05, count, "mining false alarms"):
        views.append(learner.look(_vary(rng, entry)[0])[0])
    return views


def wet_views(
    rng: Generator, learner: Learner, seen: list[SurveyedFrame], count: int
) -> Iterator[tuple[Array, HeadInput]]:
    rooms = [made_up_panorama(rng) for _ in range(4)]
    floored = [entry for entry in seen if entry.floor_share > LEAST_FLOOR]
    for entry in _draw(rng, floored, 0.5, count if floored else 0, "pouring spills"):
        rgb, liquid = pour(rng, *_vary(rng, entry), rooms[rng.integers(len(rooms))])
        if (liquid == 1).any():
            yield rgb, learner.look(rgb, liquid)[0]


def _draw(
    rng: Generator, seen: list[SurveyedFrame], least: float, count: int, doing: str
) -> Iterator[SurveyedFrame]:
    weights = np.array([least + float(entry.probabilities.max()) for entry in seen])
    for _ in trange(count, desc=doing, unit="view", leave=False, disable=None):
        yield seen[rng.choice(len(seen), p=weights / weights.sum())]


def _vary(rng: Generator, entry: SurveyedFrame) -> tuple[Array, Array]:
    """The frame and its floor from nearer, a little rolled, perhaps mirrored, in other light."""
    rgb = entry.frame.rgb
    floor: Array = entry.floor_mask.astype(np.uint8)
    height, width = floor.shape
    zoom, side = rng.uniform(1, 1.8), rng.choice([-1, 1])
    centre = (np.array([width, height]) - 1) / 2
    shift = rng.uniform(-1, 1, 2) * centre * (zoom - 1)
    linear = np.asarray(cv2.getRotationMatrix2D((0, 0), rng.normal(0, 8), zoom))[:, :2] * [side, 1]
    move = np.column_stack((linear, centre + shift - linear @ centre))
    rgb, floor = (
        np.asarray(cv2.warpAffine(a, move, (width, height), borderMode=cv2.BORDER_REFLECT))
        for a in (rgb, floor)
    )
    gains = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, 3))
    return np.clip(rgb * gains, 0, 255).astype(np.uint8), floor > 0
