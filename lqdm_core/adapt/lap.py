"""A bag, video or folder of any length, as a bounded number of varied frames."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.bags.reader import open_bag
from lqdm_core.bags.topics import find_topics
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.upright import turned
from lqdm_core.media.inputs import Picture, Pictures

BAG_SUFFIXES = (".mcap", ".db3", ".bag", ".zstd")
MOST_FRAMES = 600
SIZE = 448, 336  # frames are reduced to this many pixels
LEAST_CHANGE = 2.0  # grey levels between thumbnails: below it, the robot stood still


class LapFrame(NamedTuple):
    name: str
    packed: Array  # as a PNG
    turns: int = 0  # that make it upright

    @property
    def rgb(self) -> Array:
        return turned(np.asarray(cv2.imdecode(self.packed, cv2.IMREAD_COLOR)), self.turns)


def read_lap(path: Path, topic: str | None = None) -> tuple[list[LapFrame], list[str]]:
    """The frames, and what could not be read."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    if any(file.suffix.lower() in BAG_SUFFIXES for file in files):
        failures: list[str] = []
        return pick_varied(_bag_pictures(path, topic, failures)), failures
    pictures = Pictures(path)
    return pick_varied(pictures), pictures.failures


def pick_varied(pictures: Iterable[Picture], most: int = MOST_FRAMES) -> list[LapFrame]:
    """Evenly spread over the frames that differ from the one before."""
    frames: list[LapFrame] = []
    last, stride, moved = None, 1, 0
    for name, rgb in tqdm(pictures, "reading", unit="frame", leave=False, disable=None):
        thumbnail = cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA)
        if last is not None and cv2.absdiff(thumbnail, last).mean() < LEAST_CHANGE:
            continue
        if len(frames) == most and moved % stride == 0:
            frames, stride = frames[::2], stride * 2
        if moved % stride == 0:
            scale = min((SIZE[0] * SIZE[1] / rgb[..., 0].size) ** 0.5, 1)
            small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            frames.append(LapFrame(name, cv2.imencode(".png", small)[1]))
        last, moved = thumbnail, moved + 1
    return frames


def _bag_pictures(path: Path, topic: str | None, failures: list[str]) -> Iterator[Picture]:
    with open_bag(path) as bag:
        start = None
        for frame in bag.frames(find_topics(bag, topic, None, None).image, failures):
            start = frame.stamp if start is None else start
            name = f"{(frame.stamp - start) / 1e9:07.2f} s"
            try:
                yield Picture(name, frame.decode(SIZE[1]).rgb)
            except LqdmError as error:
                failures.append(f"{name}: {error}")
