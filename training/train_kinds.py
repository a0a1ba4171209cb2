"""Train the head of `starter_kinds` on the spills of prepare_kinds.py. See docs/models.md."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from starter_data.liquids import KINDS
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from lqdm_core import Segmenter
from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import guarded
from lqdm_core.common.files import atomic_path
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.media.photos import read_photo
from lqdm_core.common.terminal import table
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.segmentation.models.spec import COLOUR_FIGURES, LIQUID, Dense, Kinds
from lqdm_core.segmentation.runtimes.backend import Backend
from lqdm_core.segmentation.runtimes.kinds import SpillReader

# Chosen on the held-back renders and the photos of desks, to call under 3% of other liquids clear.
MIN_PROBABILITY = {"clear": 0.75, "dark": 0.7, "white": 0.7, "coloured": 0.7}
MIN_WET_SHARE = 0.4  # of a marked region, or it is mostly a false alarm
MIN_WET_PIXELS = 60
MAX_SHARE_IN_CLEAR = 0.05  # with more of another liquid in it, water counts as that liquid
MIN_PUDDLE_CLEAR = 0.3  # keeps a little over half of them
NEAR_VIEWS_IN_SEVEN = 2
HELD_BACK = 6  # every sixth image
PROJECTED = 12
HIDDEN = 64
STEPS = 2500
BATCH = 96
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.5


class Spills(NamedTuple):
    colours: Tensor
    features: Tensor
    kinds: Tensor


def looks_at(backend: Backend, rgb: Array, truth: Array) -> dict[str, list]:
    """Returns Spills' fields for the regions that the starter marks, as a robot sees them."""
    found: dict[str, list] = {field: [] for field in Spills._fields}
    scores = backend.score(*backend.prepare(rgb))
    liquid, close_up = backend.confirm(scores[backend.spec.channels[LIQUID]], rgb)
    if close_up is None:
        return found
    regions = cv2.connectedComponents(backend.finish(scores, truth.shape, liquid=liquid).labels)[1]
    reader = SpillReader(close_up)
    seen = close_up.crop(regions)
    for region in np.unique(seen[seen > 0]):
        class_ids = truth[regions == region]
        areas = np.array([(class_ids == 1 + index).sum() for index in range(len(KINDS))])
        if areas.sum() >= max(MIN_WET_SHARE * len(class_ids), MIN_WET_PIXELS):
            is_clear = areas[1:].sum() <= MAX_SHARE_IN_CLEAR * areas.sum()
            found["kinds"].append(0 if is_clear else 1 + areas[1:].argmax())
            look = reader.look(seen == region, seen > 0)
            found["colours"].append(look.colours)
            found["features"].append(look.features)
    return found


def from_near(rng: Generator, rgb: Array, truth: Array) -> tuple[Array, Array]:
    """Returns a small part of an image, round a point of a spill, as a robot sees it at last."""
    wet = np.argwhere((truth > 0) & (truth != UNLABELLED))
    if not len(wet):
        return rgb, truth
    sides = (rng.uniform(0.3, 0.6) * np.array(truth.shape)).astype(int)
    top, left = np.clip(rng.choice(wet) - sides // 2, 0, truth.shape - sides)
    part = np.s_[top : top + sides[0], left : left + sides[1]]
    return np.ascontiguousarray(rgb[part]), truth[part]


def keep_looks(file: Path, backend: Backend, rgb: Array, truth: Array) -> Path:
    """Returns the file, which now holds the image's looks. One from an earlier run is kept."""
    if not file.exists():
        with atomic_path(file) as scratch:
            np.savez(scratch, allow_pickle=False, **looks_at(backend, rgb, truth))
    return file


def rendered_spills(folder: Path, backend: Backend) -> tuple[Spills, Spills]:
    """Returns those to train on, and those that are held back."""
    taught: list[Path] = []
    held_back: list[Path] = []
    for photo in tqdm(sorted(folder.glob("images/[0-9]*.jpg")), unit="photo", disable=None):
        number = int(photo.stem)
        files = taught if number % HELD_BACK else held_back
        rgb = read_photo(photo)
        truth = np.asarray(Image.open(folder / "masks" / f"{photo.stem}.png"))
        files.append(keep_looks(folder / "looks" / f"{photo.stem}.npz", backend, rgb, truth))
        if number % 7 < NEAR_VIEWS_IN_SEVEN:
            near = from_near(np.random.default_rng(number), rgb, truth)
            files.append(keep_looks(folder / "looks" / f"{photo.stem}_near.npz", backend, *near))
    return read_spills(taught), read_spills(held_back)


def real_water(puddles: Path, cache: Path, backend: Backend) -> Spills:
    """Returns the puddles of every second photo, all as clear. Photos in a row are much alike."""
    dataset = Dataset(DatasetSource(path=puddles), "train")
    dataset.use_classes(["background", KINDS[0]])
    files = []
    for index in range(0, len(dataset), 2):
        photo = dataset[index]
        files.append(
            keep_looks(cache / f"puddle_{index:04d}.npz", backend, photo.rgb, photo.labels)
        )
    return read_spills(files)


def read_spills(files: list[Path]) -> Spills:
    found = [looks for looks in (dict(np.load(file)) for file in files) if len(looks["kinds"])]
    columns = (np.concatenate([looks[field] for looks in found]) for field in Spills._fields)
    return Spills(*map(torch.from_numpy, columns))


class Head(nn.Module):
    """KindsHead in torch, with standardised inputs and with noise while it trains."""

    def __init__(self, spills: Spills) -> None:
        super().__init__()
        self.colour_std, self.colour_mean = torch.std_mean(spills.colours, dim=0)
        self.feature_std, self.feature_mean = torch.std_mean(spills.features, dim=0)
        self.feature_std *= 5  # so that thousands of features learn no faster than the colours
        self.projection = nn.Linear(spills.features.shape[1], PROJECTED, bias=False)
        self.hidden = nn.Linear(COLOUR_FIGURES + PROJECTED, HIDDEN)
        self.output = nn.Linear(HIDDEN, len(KINDS))

    def forward(self, colours: Tensor, features: Tensor) -> Tensor:
        colours = (colours - self.colour_mean) / self.colour_std
        features = (features - self.feature_mean) / self.feature_std
        projected = self.projection(F.dropout(features, 0.3, self.training))
        if self.training:
            colours = colours + 0.1 * torch.randn_like(colours)
            projected = projected * (torch.rand(len(projected), 1) > 0.15)  # by colours alone
        hidden = self.hidden(torch.cat((colours, projected), dim=1)).relu()
        return self.output(F.dropout(hidden, 0.1, self.training))

    @torch.no_grad()
    def as_kinds(self) -> Kinds:
        """Returns the weights, with the standardising folded into them."""
        projection = self.projection.weight / self.feature_std
        mean = torch.cat((self.colour_mean, projection @ self.feature_mean))
        weight = self.hidden.weight / F.pad(self.colour_std, (0, PROJECTED), value=1)
        layers = [
            Dense(weight=rounded(weight), bias=rounded(self.hidden.bias - weight @ mean)),
            Dense(weight=rounded(self.output.weight), bias=rounded(self.output.bias)),
        ]
        return Kinds(min_probability=MIN_PROBABILITY, projection=rounded(projection), layers=layers)


def rounded(values: Tensor) -> list:
    return values.double().round(decimals=4).tolist()


def fit(spills: Spills) -> Head:
    torch.manual_seed(0)
    head = Head(spills)
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(spills.kinds), (BATCH,))
        logits = head(spills.colours[rows], spills.features[rows])
        optimiser.zero_grad()
        F.cross_entropy(logits, spills.kinds[rows], label_smoothing=0.02).backward()
        optimiser.step()
        schedule.step()
    return head.eval()


def confusion(head: Head, spills: Spills) -> str:
    """Returns a table of what the spills of each kind are called."""
    probability, best = head(spills.colours, spills.features).softmax(dim=1).max(dim=1)
    is_sure = probability >= torch.tensor([MIN_PROBABILITY[kind] for kind in KINDS])[best]
    called = torch.where(is_sure, best, len(KINDS))
    rows = [
        [kind, *map(str, called[spills.kinds == index].bincount(minlength=len(KINDS) + 1).tolist())]
        for index, kind in enumerate(KINDS)
    ]
    return table([["held back", *KINDS, LIQUID], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spills", type=Path, help="the folder that prepare_kinds.py wrote")
    parser.add_argument("--puddles", type=Path, required=True, help="real photos of water")
    parser.add_argument("--out", type=Path, required=True, help="ends in .json")
    arguments = parser.parse_args()
    backend = Segmenter.load("starter", "cpu").backend
    assert backend.second
    backend.second.gives_features = True
    taught, held_back = rendered_spills(arguments.spills, backend)
    puddles = real_water(arguments.puddles, arguments.spills / "looks", backend)
    # Many puddles are muddy or green. A head that knows only renders picks those that are not.
    probabilities = fit(taught)(puddles.colours, puddles.features).softmax(dim=1)
    may_be_clear = probabilities[:, 0] > MIN_PUDDLE_CLEAR
    columns = zip(taught, puddles, strict=True)
    head = fit(Spills(*(torch.cat((ours, real[may_be_clear])) for ours, real in columns)))
    print(confusion(head, held_back))
    with atomic_path(arguments.out) as scratch:
        scratch.write_text(head.as_kinds().model_dump_json() + "\n", "utf-8")


if __name__ == "__main__":
    sys.exit(guarded(main))
