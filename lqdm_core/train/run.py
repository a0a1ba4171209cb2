"""A training run: its folder, its Lightning trainer, and the model file that it ends in."""

import itertools
import logging
import math
import os
import warnings
from pathlib import Path
from typing import Any

import lightning
import torch
import yaml
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from timm.layers import convert_sync_batchnorm

from lqdm_core.errors import LqdmError
from lqdm_core.perception.devices import cpu_has_bfloat16, pick_device
from lqdm_core.perception.torch_backend import unfuse_attention
from lqdm_core.train import checkpoints, outcome
from lqdm_core.train.assembly import assemble
from lqdm_core.train.callbacks import Progress
from lqdm_core.train.module import SegmentationModule
from lqdm_core.train.recipe import Recipe
from lqdm_core.train.recipe import Trainer as TrainerSettings

RECIPE, CHECKPOINT, MODEL = "recipe.yaml", "last.ckpt", "model.safetensors"
# How the processes that Lightning starts learn the first one's folder.
RUN_VARIABLE = "LQDM_RUN_FOLDER"


def train(recipe: Recipe, resume: Path | None = None) -> Path:
    """Train in a new folder, or carry on in `resume`. Returns the model file."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings(
        "ignore", ".*(does not have many workers|exists and is not empty|LeafSpec).*"
    )
    first = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))) == 0
    settings = recipe.trainer
    device = torch.device(pick_device(settings.accelerator))

    torch.manual_seed(settings.seed)
    start = checkpoints.resumed_model(resume / CHECKPOINT, recipe) if resume else None
    model, train_sets, val_sets = assemble(recipe, start)
    network = model.network
    for found in train_sets + val_sets if first else ():
        print(found.summary(), flush=True)
    precision = _precision(settings, device)
    if device.type == "cpu" and precision == "bf16-mixed":
        unfuse_attention(network)
    photos = sum(map(len, train_sets))
    steps = settings.steps or math.ceil((settings.epochs or 0) * photos / settings.batch_size)
    module = SegmentationModule(recipe, model, (train_sets, val_sets), steps)

    devices = settings.devices
    if devices == "auto":
        devices = torch.cuda.device_count() if device.type == "cuda" else 1
    processes = devices * settings.nodes
    accumulate = _accumulation(settings, processes, network.smallest_batch)
    if processes > 1 and device.type == "cuda":
        share_batch_norms(network)
    folder = resume or _new_run(recipe, first)
    if first and recipe.init and recipe.keep_knowledge and not resume:
        module.prepare_frozen_blocks(device)  # before and after, in the same arithmetic
        outcome.note_start(folder, model, val_sets, device)
    saver = ModelCheckpoint(
        folder, "last", enable_version_counter=False, save_on_train_epoch_end=True
    )
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=devices,
        num_nodes=settings.nodes,
        strategy=DDPStrategy(find_unused_parameters=True) if processes > 1 else "auto",
        use_distributed_sampler=False,
        precision=precision,
        max_epochs=-1,
        accumulate_grad_batches=accumulate,
        gradient_clip_val=recipe.optimiser.clip_norm,
        logger=TensorBoardLogger(folder, name="", version="", default_hp_metric=False),
        log_every_n_steps=min(10, settings.checkpoint_every, steps),
        callbacks=[Progress(), LearningRateMonitor(), saver],
        plugins=[checkpoints.AtomicCheckpointIO()],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if first:
        print(
            f"{steps} steps of {settings.batch_size} on {processes} x {device.type}, in {folder}",
            flush=True,
        )
    os.environ[RUN_VARIABLE] = str(folder)
    try:
        trainer.fit(
            module, ckpt_path=folder / CHECKPOINT if (folder / CHECKPOINT).exists() else None
        )
    except SIGTERMException:  # which would exit with status 0
        raise LqdmError(f"stopped by SIGTERM: carry on with --resume {folder}") from None
    finally:
        del os.environ[RUN_VARIABLE]
    if trainer.is_global_zero:
        outcome.conclude(folder / MODEL, recipe, model, module.samples, module.scores)
    return folder / MODEL


def share_batch_norms(network: torch.nn.Module) -> None:
    """Not by Lightning, whose converter drops the activations inside timm's norms."""
    convert_sync_batchnorm(network)


def _new_run(recipe: Recipe, first: bool) -> Path:
    if not first:  # only the first process writes
        return Path(os.environ.get(RUN_VARIABLE, recipe.out / recipe.name / "unused"))
    for number in itertools.count(1):
        folder = recipe.out / recipe.name / f"{number:03d}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    settled = recipe.model_dump(mode="json")
    settled["data"]["root"] = str(recipe.data.root.expanduser().absolute())
    (folder / RECIPE).write_text(yaml.safe_dump(settled, sort_keys=False), "utf-8")
    return folder


def _accumulation(settings: TrainerSettings, processes: int, smallest: int) -> int:
    """The fewest passes that make up the recipe's batch, whatever the number of devices."""
    share, rest = divmod(settings.batch_size, processes)
    if rest:
        raise LqdmError(
            f"batch_size {settings.batch_size} does not divide among {processes} devices"
        )
    at_once = max(n for n in range(1, (settings.device_batch_size or share) + 1) if share % n == 0)
    if at_once < smallest:
        raise LqdmError("TransLab's batch norms need at least 2 photos per device at a time")
    return share // at_once


def _precision(settings: TrainerSettings, device: torch.device) -> Any:
    if settings.precision != "auto":
        return settings.precision
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    return "bf16-mixed" if cpu_has_bfloat16() else "32-true"
