"""The liquid head of a trio model, as adapting reads and trains it. All else stays as it is."""

import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import UNLABELLED
from lqdm_core.models.description import model_path
from lqdm_core.models.model_file import load_model, read_tensors, save_model
from lqdm_core.models.network import Grid
from lqdm_core.models.spec import LIQUID, Marking
from lqdm_core.models.trio import Trio
from lqdm_core.perception.backend import Second
from lqdm_core.perception.devices import pick_device
from lqdm_core.perception.marking import foreground, marks, resized
from lqdm_core.perception.openvino_backend import OpenvinoBackend
from lqdm_core.perception.segmenter import load_look
from lqdm_core.perception.torch_backend import TorchBackend
from lqdm_core.train import rehearsal
from lqdm_core.train.loop import Optimiser, Terms, TrainingLoop
from lqdm_core.train.losses import balanced_entropy

OPTIMISER = Optimiser(lr=2e-4, weight_decay=0, clip_norm=3.3, head_warmup=0.3, poly_power=1)
DRY_PER_STEP, WET_PER_STEP, KEPT_PER_STEP = 3, 2, 4
DRY_WEIGHT, WET_WEIGHT = 27.0, 3.3


class HeadInput(NamedTuple):
    """A picture as the head reads it."""

    features: Tensor
    grid: Grid
    labels: Array | None = None  # at the size of the head's output; None is all dry


class Learner:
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
        self.network, self._head = network, network.heads[LIQUID]
        self._before = self._after = self._head.state_dict()

    @torch.no_grad()
    def look(self, rgb: Array, labels: Array | None = None) -> tuple[HeadInput, Array]:
        """The view, and the picture's floor as a boolean mask."""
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
        return rehearsal.still_found(self.network, LIQUID, self._lone_rule)

    def train(self, dry: list[HeadInput], wet: list[HeadInput], steps: int) -> None:
        """Dry views are drawn by how nearly they raised an alarm when last seen."""
        rng, self._before = np.random.default_rng(0), copy.deepcopy(self._head.state_dict())
        torch.manual_seed(0)
        alarm = np.array([self.probabilities(view).max() for view in dry], float)

        def loss(_: None) -> Terms:
            terms = {"kept": rehearsal.rehearsal_loss(self.network, LIQUID, KEPT_PER_STEP)}
            odds = (alarm + 0.02) / (alarm + 0.02).sum()
            for draw, row in enumerate(rng.choice(len(dry), DRY_PER_STEP, p=odds)):
                got = self._read(dry[row])
                alarm[row] = got.max().item()
                error = balanced_entropy(got, torch.zeros_like(got))
                terms[f"dry {draw}"] = DRY_WEIGHT / DRY_PER_STEP * error
            for draw, row in enumerate(rng.integers(len(wet), size=WET_PER_STEP) if wet else ()):
                got = self._read(wet[row])
                labels = torch.as_tensor(wet[row].labels, device=self._device)[None]
                error = balanced_entropy(got, labels == 1, labels != UNLABELLED)
                terms[f"wet {draw}"] = WET_WEIGHT / WET_PER_STEP * error
            return terms

        list(TrainingLoop(self._head, OPTIMISER, steps).run(loss, [[None]] * steps))
        self._after = copy.deepcopy(self._head.state_dict())

    def blend(self, share: float) -> None:
        """0 gives the head as it was before the last training, and 1 as it was after."""
        weights = {name: old.lerp(self._after[name], share) for name, old in self._before.items()}
        self._head.load_state_dict(weights)

    def save(self, path: Path, scores: dict[str, float]) -> None:
        spec = self.spec.model_copy(update={"scores": scores})
        save_model(path, spec, self.network, second=read_tensors(self._path, look=1)[1])

    def _read(self, view: HeadInput) -> Tensor:
        features = view.features.to(self._device, torch.float32)
        return rehearsal.probabilities(self.network, LIQUID, features, view.grid)
