"""The liquid head of a trio model, as adapting reads and trains it. All else stays as it is."""

import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import UNLABELLED
from lqdm_core.models.description import model_path
from lqdm_core.models.kept import balanced_entropy
from lqdm_core.models.model_file import load_model, save_model
from lqdm_core.models.network import Grid
from lqdm_core.models.spec import OWN
from lqdm_core.perception.marking import foreground, marks
from lqdm_core.perception.openvino_backend import OpenvinoBackend

LEARNING_RATE = 2e-4
DRY_PER_STEP, WET_PER_STEP, KEPT_PER_STEP = 3, 2, 4
DRY_WEIGHT, REHEARSAL_WEIGHT = 8.0, 3.0


class View(NamedTuple):
    """A picture as the head reads it."""

    codes: Tensor
    grid: Grid
    labels: Array | None = None  # at the size of the head's output; None is all dry


class Learner:
    def __init__(self, model: str | Path) -> None:
        self.spec, self.network = load_model(model)
        if OWN not in self.spec.kept_views:
            raise LqdmError(
                f"{model} carries no views to rehearse, so adapting would make it forget spills. "
                "Adapt the starter, or a model that was fine-tuned from it"
            )
        if "floor" not in self.spec.heads:
            raise LqdmError(f"{model} has no floor mask, so there is nowhere to render spills")
        self._backend = OpenvinoBackend(model_path(model), self.spec, "auto")
        self.mark = partial(marks, rule=self.spec.rule(OWN))
        self.read = partial(self.network.chances, OWN)
        self._head = self.network.get_submodule(f"heads.{OWN}")
        self._before = self._after = self._head.state_dict()

    def look(self, rgb: Array, labels: Array | None = None) -> tuple[View, Array]:
        """The view, and the picture's floor as a boolean mask."""
        backend = self._backend
        windows, plan = backend.prepare(rgb)
        features, scores = backend.outputs(windows, "liquid_features", "scores")
        floor = foreground(scores[0, self.spec.channels["floor"]])
        if labels is not None:
            labels = cv2.resize(labels, floor.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        grid = plan.size[0] // backend.stride, plan.size[1] // backend.stride
        view = View(torch.from_numpy(features).half(), grid, labels)
        return view, marks(cv2.resize(floor, rgb.shape[1::-1]), self.spec.rule("floor"))

    @torch.no_grad()
    def chances(self, view: View) -> Array:
        return self.read(view.codes.float(), view.grid)[0].numpy()

    def still_found(self) -> float:
        return self.network.kept[OWN].still_found(self.read, self.mark)

    def train(self, dry: list[View], wet: list[View], steps: int) -> None:
        """Dry views are drawn by how nearly they raised an alarm when last seen."""
        rng, parameters = np.random.default_rng(0), list(self._head.parameters())
        self._before = copy.deepcopy(self._head.state_dict())
        torch.manual_seed(0)
        optimiser = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=0)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps + 1)
        alarm = np.array([self.chances(view).max() for view in dry], float)
        for _ in trange(steps, desc="training", unit="step", leave=False, disable=None):
            loss = REHEARSAL_WEIGHT * self.network.kept[OWN].rehearsal_loss(
                self.read, KEPT_PER_STEP
            )
            for row in rng.choice(len(dry), DRY_PER_STEP, p=(alarm + 0.02) / (alarm + 0.02).sum()):
                chances = self.read(dry[row].codes.float(), dry[row].grid)
                alarm[row] = float(chances.detach().max())
                error = balanced_entropy(chances, 0 * chances.detach())
                loss = loss + DRY_WEIGHT * error / DRY_PER_STEP
            for row in rng.integers(len(wet), size=WET_PER_STEP) if wet else ():
                chances = self.read(wet[row].codes.float(), wet[row].grid)
                labels = torch.as_tensor(wet[row].labels)[None]
                wanted = torch.where(labels == UNLABELLED, chances.detach(), labels)
                loss = loss + balanced_entropy(chances, wanted) / WET_PER_STEP
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()
            schedule.step()
        self._after = copy.deepcopy(self._head.state_dict())

    def blend(self, share: float) -> None:
        """0 gives the head as it was before the last training, and 1 as it was after."""
        weights = {name: old.lerp(self._after[name], share) for name, old in self._before.items()}
        self._head.load_state_dict(weights)

    def save(self, path: Path, scores: dict[str, float]) -> None:
        save_model(path, self.spec.model_copy(update={"scores": scores}), self.network)
