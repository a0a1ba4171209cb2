"""A training run: its folder, its processes, and the model file that it ends in."""

import itertools
import math
import os
import signal
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.fabric import Fabric
from timm.layers import convert_sync_batchnorm
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.train import checkpoints, outcome, transfer
from lqdm_core.learning.train.assembly import assemble
from lqdm_core.learning.train.objective import Objective
from lqdm_core.learning.train.recipe import Recipe, Trainer
from lqdm_core.learning.train.samples import Batch, Samples
from lqdm_core.learning.train.training_loop import TrainingLoop
from lqdm_core.segmentation.models.trio import Trio
from lqdm_core.segmentation.runtimes.devices import cpu_has_bfloat16, pick_device
from lqdm_core.segmentation.runtimes.torch_backend import unfuse_attention

RECIPE = "recipe.yaml"
CHECKPOINT = "last.ckpt"
MODEL = "model.safetensors"
RUN_VARIABLE = "LQDM_RUN_FOLDER"  # how the processes that Fabric starts learn the first's folder
DTYPES = {"32-true": torch.float32, "16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}


def train(recipe: Recipe, resume: Path | None = None) -> Path:
    """Trains in a new folder, or carries on in `resume`. Returns the model file."""
    run = TrainingRun(recipe, resume)

    def stop(*_: Any) -> None:
        raise LqdmError(f"stopped by SIGTERM: carry on with --resume {run.folder}")

    handler = signal.signal(signal.SIGTERM, stop)
    try:
        run.fit()
    finally:
        signal.signal(signal.SIGTERM, handler)
    if run.is_first:
        outcome.conclude(run.folder / MODEL, recipe, run.model, run.samples, run.scores)
    return run.folder / MODEL


class TrainingRun:
    def __init__(self, recipe: Recipe, resume: Path | None) -> None:
        """Finds whatever is wrong with the recipe or its data, and only then makes a folder."""
        self.recipe = recipe
        settings = recipe.trainer
        fabric = _make_fabric(settings)
        self.fabric = fabric
        device = fabric.device.type
        self.is_first = fabric.is_global_zero
        torch.manual_seed(settings.seed)
        start = checkpoints.resumed_model(resume / CHECKPOINT, recipe) if resume else None
        self.model, sets, self.val_sets = assemble(recipe, start)
        if self.is_first:
            for found in sets + self.val_sets:
                print(found.summary(), flush=True)
        photos = (settings.epochs or 0) * sum(map(len, sets))
        steps = settings.steps or math.ceil(photos / settings.batch_size)
        self.at_once = _photos_at_once(settings, fabric.world_size)
        if self.at_once < 2 and self.model.spec.architecture.name == "translab":
            raise LqdmError("TransLab's batch norms need at least 2 photos per device at a time")

        network = self.model.network
        dtype = _dtype(settings, device)
        if device == "cpu" and dtype == torch.bfloat16:
            unfuse_attention(network)
        if device == "cuda" and fabric.world_size > 1:
            convert_sync_batchnorm(network)  # torch's own drops the activations in timm's norms
        network.to(fabric.device)
        donor = transfer.load_donor(recipe.heads_from, self.model) if recipe.heads_from else None
        self.samples = Samples(recipe, self.model, sets, steps * settings.batch_size)
        self.objective = Objective(recipe, self.model, self.samples.masks, dtype)
        self.loop = TrainingLoop(network, recipe.optimiser, steps, dtype == torch.float16)
        self.folder = resume or _new_folder(recipe, self.is_first)
        self.scores = checkpoints.restore(self.folder / CHECKPOINT, self.loop)
        if isinstance(network, Trio):
            transfer.prepare_trunk(network, self.samples)
        if donor and not self.loop.step:
            transfer.take_heads(self.model, donor, self.samples)
        if self.is_first and recipe.init and recipe.keep_knowledge and not resume:
            outcome.note_start(self.folder, self.model, self.val_sets)

    def fit(self) -> None:
        fabric = self.fabric
        loop = self.loop
        settings = self.recipe.trainer
        os.environ[RUN_VARIABLE] = str(self.folder)
        fabric.launch()
        del os.environ[RUN_VARIABLE]
        where = f"{fabric.world_size} x {fabric.device.type}, in {self.folder}"
        fabric.print(f"{loop.steps} steps of {settings.batch_size} on {where}", flush=True)
        with self.objective.autocast():
            self.samples.fill_cache()
        loss: torch.nn.Module = self.objective
        if fabric.world_size > 1:
            loss = DistributedDataParallel(loss, find_unused_parameters=True)
        log_every = min(10, settings.checkpoint_every, loop.steps)
        with SummaryWriter(self.folder) if self.is_first else nullcontext() as board:
            for terms in loop.run(loss, self._steps(), quiet=not self.is_first):
                self._require_finite(terms["total"])
                if board and loop.step % log_every == 0:
                    for name, value in terms.items():
                        board.add_scalar(f"loss/{name}", value, loop.step - 1)
                    board.add_scalar("lr", max(loop.schedule.get_last_lr()), loop.step - 1)
                if loop.step % settings.checkpoint_every == 0 or loop.step == loop.steps:
                    self._checkpoint(board)

    def _steps(self) -> Iterator[list[Batch]]:
        fabric = self.fabric
        loop = self.loop
        settings = self.recipe.trainer
        batches = self.samples.batches(
            loop.step, fabric.global_rank, fabric.world_size, self.at_once
        )
        passes = settings.batch_size // (fabric.world_size * self.at_once)
        while step := list(itertools.islice(batches, passes)):
            # Dropout and point sampling then repeat exactly after a resume.
            torch.manual_seed(hash((settings.seed, loop.step, fabric.global_rank)) % 2**32)
            self.objective.anneal(loop.step / loop.steps)
            yield fabric.to_device(step)

    def _checkpoint(self, board: SummaryWriter | None) -> None:
        loop = self.loop
        settings = self.recipe.trainer
        # The weights too, since the last step before a checkpoint can be the one that diverges.
        self._require_finite(sum(p.sum().item() for p in loop.network.parameters()))
        finished = loop.step == loop.steps
        if finished:
            self.objective.anneal(1.0)
        if finished or loop.step % (settings.checkpoint_every * settings.validate_every) == 0:
            with self.objective.autocast():
                self.scores = outcome.validate(
                    self.model, self.val_sets, self.fabric, board, loop.step
                )
        if self.is_first:
            checkpoints.save(self.folder / CHECKPOINT, loop, self.model.spec, self.scores)

    def _require_finite(self, value: float) -> None:
        """Raises in every process, if the value is not finite in any one."""
        failures = torch.tensor(0.0 if math.isfinite(value) else 1.0)
        if self.fabric.all_reduce(failures, reduce_op="sum"):
            raise LqdmError(
                f"the loss became NaN at step {self.loop.step - 1}, so the run stopped. The last "
                "good checkpoint is kept. Try a lower optimiser.lr, or trainer.precision=32-true"
            )


def _make_fabric(settings: Trainer) -> Fabric:
    """Returns a Fabric whose device works. No other GPU is touched, which would cost it memory."""
    make = partial(Fabric, devices=settings.devices, num_nodes=settings.nodes)
    may_use_cuda = settings.accelerator != "cpu" and torch.cuda.is_available()
    own_gpu = make(accelerator="cuda").device.index if may_use_cuda else 0
    # Only the first process may fall back on the CPU, since it starts the others.
    if pick_device(f"cuda:{own_gpu}" if own_gpu else settings.accelerator) == "cpu":
        return make(accelerator="cpu")
    torch.cuda.set_device(own_gpu)  # Fabric does so only at its launch
    return make(accelerator="cuda")


def _new_folder(recipe: Recipe, first: bool) -> Path:
    if not first:  # only the first process writes
        return Path(os.environ.get(RUN_VARIABLE, recipe.out / recipe.name / "unused"))
    for number in itertools.count(1):
        folder = recipe.out / recipe.name / f"{number:03d}"
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    settled = recipe.model_dump(mode="json")
    settled["data"]["root"] = str(recipe.data.root.expanduser().absolute())
    (folder / RECIPE).write_text(yaml.safe_dump(settled, sort_keys=False), "utf-8")
    return folder


def _photos_at_once(settings: Trainer, processes: int) -> int:
    """Returns the photos in each pass, for the fewest passes that make up the recipe's batch."""
    share, rest = divmod(settings.batch_size, processes)
    if rest:
        raise LqdmError(
            f"batch_size {settings.batch_size} does not divide among {processes} devices"
        )
    return max(n for n in range(1, (settings.device_batch_size or share) + 1) if share % n == 0)


def _dtype(settings: Trainer, device: str) -> torch.dtype:
    if settings.precision != "auto":
        return DTYPES[settings.precision]
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
