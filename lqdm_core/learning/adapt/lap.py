"""A dry lap as the liquid head sees it: its frames, their scores, and views to train on."""

import copy
import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from tqdm import tqdm, trange

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import FALSE_ALARM_SHARE, UNLABELLED
from lqdm_core.common.media.bags import find_topics, open_bag
from lqdm_core.common.media.inputs import Images, NamedImage
from lqdm_core.geometry.camera import turned
from lqdm_core.learning.train import objective
from lqdm_core.learning.train.losses import balanced_entropy
from lqdm_core.learning.train.training_loop import Optimiser, Terms, TrainingLoop
from lqdm_core.segmentation.models.model_file import load_model, read_tensors, save_model
from lqdm_core.segmentation.models.network import Grid
from lqdm_core.segmentation.models.spec import LIQUID, Marking, model_path
from lqdm_core.segmentation.models.trio import Trio
from lqdm_core.segmentation.runtimes.backend import Second
from lqdm_core.segmentation.runtimes.devices import pick_device
from lqdm_core.segmentation.runtimes.marking import foreground, marks, resized
from lqdm_core.segmentation.runtimes.openvino_backend import OpenvinoBackend
from lqdm_core.segmentation.runtimes.torch_backend import TorchBackend
from lqdm_core.segmentation.segmenter import load_look
from lqdm_core.sim.materials import made_up_panorama
from lqdm_core.sim.pouring import pour

BAG_SUFFIXES = (".mcap", ".db3", ".bag", ".zstd")
MAX_FRAMES = 600  # bounds the memory that a lap of any length takes
SIZE = 448, 336  # frames are reduced to this many pixels
MIN_CHANGE = 2.0  # grey levels between thumbnails: below it, the robot stood still
MIN_FLOOR = 0.08  # of a frame, for spills to be rendered on it
# A mark that is this sure over an alarm's worth of the frame, and again in the frame's mirror
# image, is more likely a spill than a mistake.
SURE = 0.97

OPTIMISER = Optimiser(lr=2e-4, weight_decay=0, clip_norm=3.3, head_warmup=0.3, poly_power=1)
# The views in each training step, and the weights of their losses.
DRY_PER_STEP = 3
WET_PER_STEP = 2
KEPT_PER_STEP = 4
DRY_WEIGHT = 27.0
WET_WEIGHT = 3.3


class LapFrame(NamedTuple):
    name: str
    packed: Array  # as a PNG
    turns: int = 0  # that make it upright

    @property
    def rgb(self) -> Array:
        return turned(np.asarray(cv2.imdecode(self.packed, cv2.IMREAD_COLOR)), self.turns)


def read_lap(path: Path, topic: str | None = None) -> tuple[list[LapFrame], list[str]]:
    """Returns the varied frames of a bag, video or folder, and what could not be read."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    if any(file.suffix.lower() in BAG_SUFFIXES for file in files):
        failures: list[str] = []
        return pick_varied(_bag_images(path, topic, failures)), failures
    images = Images(path)
    return pick_varied(images), images.failures


def pick_varied(images: Iterable[NamedImage], most: int = MAX_FRAMES) -> list[LapFrame]:
    """Returns at most `most` frames, evenly spread over those that differ from the one before."""
    frames: list[LapFrame] = []
    last = None
    stride = 1
    moved = 0
    for name, rgb in tqdm(images, "reading", unit="frame", leave=False, disable=None):
        thumbnail = cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA)
        if last is not None and cv2.absdiff(thumbnail, last).mean() < MIN_CHANGE:
            continue
        if len(frames) == most and moved % stride == 0:
            frames = frames[::2]
            stride *= 2
        if moved % stride == 0:
            scale = min((SIZE[0] * SIZE[1] / rgb[..., 0].size) ** 0.5, 1)
            small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            frames.append(LapFrame(name, cv2.imencode(".png", small)[1]))
        last = thumbnail
        moved += 1
    return frames


def _bag_images(path: Path, topic: str | None, failures: list[str]) -> Iterator[NamedImage]:
    with open_bag(path) as bag:
        start = None
        for frame in bag.frames(find_topics(bag, topic, None, None).image, failures):
            start = frame.stamp if start is None else start
            name = f"{(frame.stamp - start) / 1e9:07.2f} s"
            try:
                yield NamedImage(name, frame.decode(SIZE[1]).rgb)
            except LqdmError as error:
                failures.append(f"{name}: {error}")


class HeadInput(NamedTuple):
    """An image as the head reads it."""

    features: Tensor
    grid: Grid
    labels: Array | None = None  # at the size of the head's output; None is all dry


class Learner:
    """Reads and trains the liquid head of a trio model. All else stays as it is."""

    def __init__(self, model: str | Path, device: str = "auto") -> None:
        self.spec, network = load_model(model)
        if not isinstance(network, Trio) or LIQUID not in self.spec.kept_views:
            raise LqdmError(
                f"{model} carries no views to rehearse, so adapting would make it forget spills. "
                "Adapt the starter, or a model that was fine-tuned from it"
            )
        if "floor" not in self.spec.heads:
            raise LqdmError(f"{model} has no floor mask, so there is nowhere to render spills")
        self._device = pick_device(device)
        self._path = model_path(model)
        self._backend = (
            OpenvinoBackend(self._path, "auto")
            if self._device == "cpu"
            else TorchBackend(self.spec, network.to(self._device))
        )
        if self.spec.second_look:
            second = load_look(self._path, 1, self._device, "auto", 0)
            self._backend.second = Second(second, self.spec.second_look)
        self._lone_rule = self.spec.marking.get(LIQUID, Marking())
        self.mark = partial(marks, rule=self._lone_rule)
        self.network = network
        self._head = network.heads[LIQUID]
        self._before = self._after = self._head.state_dict()

    @torch.no_grad()
    def look(self, rgb: Array, labels: Array | None = None) -> tuple[HeadInput, Array]:
        """Returns the head's input, and the image's floor as an H x W boolean mask."""
        backend = self._backend
        features, scores = backend.features_and_scores(backend.prepare(rgb)[0])
        floor = foreground(scores[0, self.spec.channels["floor"]])
        if labels is not None:
            labels = cv2.resize(labels, floor.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        patches = torch.from_numpy(features).flatten(1, 2).to(self._device)
        inputs = self.network.necks[LIQUID](patches).half().cpu()
        view = HeadInput(inputs, (features.shape[1], features.shape[2]), labels)
        return view, marks(cv2.resize(floor, rgb.shape[1::-1]), self.spec.rule("floor"))

    @torch.no_grad()
    def probabilities(self, view: HeadInput) -> Array:
        return self._read(view)[0].cpu().numpy()

    @torch.no_grad()
    def final_marks(self, view: HeadInput, rgb: Array) -> Array:
        """Returns what the robot would mark, second look included, at the head's own size."""
        features = view.features.to(self._device, torch.float32)
        output = self._head(features, view.grid, lean=True, boundary=False)
        first = output.score_maps().scores[0].cpu().numpy()
        together = resized(self._backend.confirm(first, rgb)[0], first.shape[1:])
        return marks(foreground(together), self.spec.rule(LIQUID))

    def still_found(self) -> float:
        return objective.still_found(self.network, LIQUID, self._lone_rule)

    def train(self, dry: list[HeadInput], wet: list[HeadInput], steps: int) -> None:
        """Trains the head. Dry views are drawn by how nearly they last raised an alarm."""
        rng = np.random.default_rng(0)
        self._before = copy.deepcopy(self._head.state_dict())
        torch.manual_seed(0)
        peaks = np.array([self.probabilities(view).max() for view in dry], float)

        def loss(_: None) -> Terms:
            terms = {"kept": objective.rehearsal_loss(self.network, LIQUID, KEPT_PER_STEP)}
            odds = peaks + 0.02  # so that every view may be drawn
            for draw, row in enumerate(rng.choice(len(dry), DRY_PER_STEP, p=odds / odds.sum())):
                got = self._read(dry[row])
                peaks[row] = got.max().item()
                error = balanced_entropy(got, torch.zeros_like(got))
                terms[f"dry {draw}"] = DRY_WEIGHT / DRY_PER_STEP * error
            if not wet:
                return terms
            for draw, row in enumerate(rng.integers(len(wet), size=WET_PER_STEP)):
                got = self._read(wet[row])
                labels = torch.as_tensor(wet[row].labels, device=self._device)[None]
                error = balanced_entropy(got, labels == 1, labels != UNLABELLED)
                terms[f"wet {draw}"] = WET_WEIGHT / WET_PER_STEP * error
            return terms

        list(TrainingLoop(self._head, OPTIMISER, steps).run(loss, [[None]] * steps))
        self._after = copy.deepcopy(self._head.state_dict())

    def blend(self, share: float) -> None:
        """Sets the head between what it was before the last training (0) and after it (1)."""
        weights = {name: old.lerp(self._after[name], share) for name, old in self._before.items()}
        self._head.load_state_dict(weights)

    def save(self, path: Path, scores: dict[str, float]) -> None:
        spec = self.spec.model_copy(update={"scores": scores})
        save_model(path, spec, self.network, second=read_tensors(self._path, look=1)[1])

    def _read(self, view: HeadInput) -> Tensor:
        features = view.features.to(self._device, torch.float32)
        return objective.probabilities(self.network, LIQUID, features, view.grid)


class SurveyedFrame(NamedTuple):
    """What the model makes of one frame of a lap."""

    frame: LapFrame
    view: HeadInput
    floor: Array  # as a PNG
    floor_share: float
    probabilities: Array  # of liquid, before adapting
    looks_wet: bool

    @property
    def floor_mask(self) -> Array:
        return np.asarray(cv2.imdecode(self.floor, cv2.IMREAD_GRAYSCALE)) > 0


def upright(learner: Learner, frames: list[LapFrame]) -> list[LapFrame]:
    """Returns the frames, turned as the node will: with more floor in their lower half."""

    def floor_below(frame: LapFrame) -> float:
        upper, lower = np.array_split(learner.look(frame.rgb)[1], 2)
        return float(lower.mean() - upper.mean())

    few = frames[:: math.ceil(len(frames) / 5)]
    below = [np.mean([floor_below(frame._replace(turns=n)) for frame in few]) for n in range(4)]
    is_clearly_turned = max(below) > below[0] + 0.2
    turns = int(np.argmax(below)) if is_clearly_turned else 0
    return [frame._replace(turns=turns) for frame in frames]


def survey(learner: Learner, frames: list[LapFrame]) -> list[SurveyedFrame]:
    surveyed = []
    for frame in tqdm(frames, "looking", unit="frame", leave=False, disable=None):
        view, floor = learner.look(frame.rgb)
        probabilities = learner.probabilities(view)
        looks_wet = _is_sure(probabilities) and _is_sure_when_mirrored(learner, frame)
        packed = cv2.imencode(".png", floor.astype(np.uint8))[1]
        surveyed.append(
            SurveyedFrame(frame, view, packed, float(floor.mean()), probabilities, looks_wet)
        )
    return surveyed


def _is_sure(probabilities: Array) -> bool:
    return bool((probabilities > SURE).mean() > FALSE_ALARM_SHARE)


def _is_sure_when_mirrored(learner: Learner, frame: LapFrame) -> bool:
    view, _ = learner.look(frame.rgb[:, ::-1])
    return _is_sure(learner.probabilities(view))


def dry_views(
    rng: Generator, learner: Learner, seen: list[SurveyedFrame], count: int
) -> list[HeadInput]:
    """Returns each frame's view, and `count` varied ones, mostly of those nearest to an alarm."""
    views = [entry.view for entry in seen]
    for entry in _draw(rng, seen, 0.05, count, "mining false alarms"):
        rgb, _ = _vary(rng, entry)
        view, _ = learner.look(rgb)
        views.append(view)
    return views


def wet_views(
    rng: Generator, learner: Learner, seen: list[SurveyedFrame], count: int
) -> Iterator[tuple[Array, HeadInput]]:
    """Yields up to `count` images of the lap's floor with rendered spills, each with its view."""
    rooms = [made_up_panorama(rng) for _ in range(4)]
    floored = [entry for entry in seen if entry.floor_share > MIN_FLOOR]
    for entry in _draw(rng, floored, 0.5, count if floored else 0, "pouring spills"):
        rgb, liquid = pour(rng, *_vary(rng, entry), rooms[rng.integers(len(rooms))])
        if (liquid == 1).any():
            yield rgb, learner.look(rgb, liquid)[0]


def _draw(
    rng: Generator, seen: list[SurveyedFrame], min_weight: float, count: int, doing: str
) -> Iterator[SurveyedFrame]:
    weights = np.array([min_weight + float(entry.probabilities.max()) for entry in seen])
    for _ in trange(count, desc=doing, unit="view", leave=False, disable=None):
        yield seen[rng.choice(len(seen), p=weights / weights.sum())]


def _vary(rng: Generator, entry: SurveyedFrame) -> tuple[Array, Array]:
    """Returns the frame and its floor from nearer, rolled, perhaps mirrored, and in other light."""
    rgb = entry.frame.rgb
    floor: Array = entry.floor_mask.astype(np.uint8)
    height, width = floor.shape
    zoom = rng.uniform(1, 1.8)
    side = rng.choice([-1, 1])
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
