"""The Lightning module, for any network."""

from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lqdm_core.errors import LqdmError
from lqdm_core.models.spec import OWN
from lqdm_core.models.trio import Trio
from lqdm_core.perception.conversion import compiled_trunk
from lqdm_core.perception.scoring import normalise
from lqdm_core.perception.torch_backend import TorchBackend
from lqdm_core.train import checkpoints, keeping, schedules
from lqdm_core.train.assembly import Model
from lqdm_core.train.losses import make_loss
from lqdm_core.train.recipe import Recipe
from lqdm_core.train.samples import Batch, Samples, Stretch, collate
from lqdm_core.train.sets import MaskSets
from lqdm_core.train.validation import validate

CALIBRATION_VIEWS = 32  # of the first training set, so that a cache outlives a change of weights


class SegmentationModule(lightning.LightningModule):
    def __init__(
        self,
        recipe: Recipe,
        model: Model,
        sets: tuple[list[MaskSets], list[MaskSets]],
        steps: int,
    ) -> None:
        super().__init__()
        self.recipe, self.steps = recipe, steps
        self.spec, self.network, self.frozen_blocks = model
        train_sets, self.val_sets = sets
        self.losses = {mask: make_loss(recipe.loss, self.spec, mask) for mask in self.spec.masks}
        thickness = {mask: loss.thickness for mask, loss in self.losses.items()}
        count = steps * recipe.trainer.batch_size
        self.samples = Samples(recipe, self.spec, train_sets, count, thickness)
        self.scores: dict[str, float] = {}

    def configure_optimizers(self) -> Any:
        optimiser, rates = schedules.make_optimiser(self.network, self.recipe.optimiser, self.steps)
        return [optimiser], [{"scheduler": rates, "interval": "step"}]

    def train_dataloader(self) -> DataLoader:
        settings, trainer = self.recipe.trainer, self.trainer
        self.prepare_frozen_blocks(self.device)
        if cache := self.recipe.data.cache:
            with trainer.precision_plugin.forward_context():
                self.samples.fill_cache(cache, self.network, self.frozen_blocks, self.device)
        length = settings.checkpoint_every * settings.batch_size
        stretch = Stretch(length, len(self.samples), trainer.global_rank, trainer.world_size)
        stretch.set_epoch(trainer.global_step // settings.checkpoint_every)
        return DataLoader(
            self.samples,
            settings.batch_size // (trainer.world_size * trainer.accumulate_grad_batches),
            sampler=stretch,
            num_workers=self.recipe.data.workers,
            collate_fn=collate,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # leaves the global random stream to the model
        )

    def on_train_batch_start(self, batch: Any, index: int) -> int | None:
        # Not Lightning's max_steps, with which a resumed run repeats part of its last epoch.
        return -1 if self.global_step >= self.steps else None

    def training_step(self, batch: Batch, index: int) -> Tensor:
        inputs, targets = batch
        # Dropout and point sampling then repeat exactly after a resume.
        torch.manual_seed(
            hash((self.recipe.trainer.seed, self.global_step, index, self.global_rank)) % 2**32
        )
        self._anneal(self.global_step / self.steps)
        network, blocks = self.network, self.frozen_blocks
        rows, columns = (side // network.stride for side in self.spec.preprocessing.size)
        if self.recipe.data.cache:
            features = inputs.float()
        else:
            features = network.encode(normalise(inputs, self.spec.preprocessing), blocks)
        terms = {}
        for mask, loss in self.losses.items():
            if chosen := [row for row, labelled in enumerate(targets) if mask in labelled]:
                output = network.decode(mask, features[chosen], (rows, columns), blocks)
                with torch.autocast(self.device.type, enabled=False):
                    parts = loss(output, [targets[row][mask] for row in chosen])
                for name, value in parts.items():
                    terms[name if mask == OWN else mask] = value * len(chosen) / len(targets)
        for mask in sorted(network.kept.keys() & self.samples.masks):
            terms[f"rehearsal_{mask}"] = keeping.rehearsal_loss(network, mask, len(targets))
        total = torch.stack(list(terms.values())).sum()
        self._require_finite(total)
        self.log_dict(
            {"loss/total": total, **{f"loss/{k}": v for k, v in terms.items()}}, batch_size=1
        )
        return total

    def on_train_epoch_end(self) -> None:
        finished = self.global_step >= self.steps
        if finished:
            self.trainer.should_stop = True
            self._anneal(1.0)
        # Checked here too, since the last step before a checkpoint can be the one that diverges.
        self._require_finite(torch.stack([p.detach().sum() for p in self.parameters()]).sum())
        if finished or (self.current_epoch + 1) % self.recipe.trainer.validate_every == 0:
            self.network.eval()
            self._validate()
            self.network.train()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.describe(checkpoint, self.spec, self.scores)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.scores = checkpoint[checkpoints.KEY]["scores"]

    def prepare_frozen_blocks(self, device: torch.device) -> None:
        """Where the robot's CPU would run them in int8, the heads learn from that."""
        if self.network.always_frozen and not self.network.is_calibrated:
            photos = torch.linspace(0, len(self.samples.sets[0]) - 1, CALIBRATION_VIEWS).long()
            views = [self.samples.image(0, photo, 0) for photo in photos.tolist()]
            self.network.calibrate(torch.cat(views).to(self.device))
        if isinstance(self.network, Trio) and device.type == "cpu" and not self.network.runtime:
            self.network.runtime = compiled_trunk(self.network, self.spec.preprocessing.size)

    def _anneal(self, done: float) -> None:
        start, end = self.recipe.optimiser.anneal
        self.network.anneal((done - start) / max(end - start, 1e-9))

    def _require_finite(self, value: Tensor) -> None:
        finite = bool(value.isfinite())
        if not self.trainer.strategy.reduce_boolean_decision(finite):  # all processes stop together
            raise LqdmError(
                f"the loss became NaN at step {self.global_step}, so the run stopped. The last "
                "good checkpoint is kept. Try a lower optimiser.lr, or trainer.precision=32-true"
            )

    def _validate(self) -> None:
        """Through the same protocol as on the robot. Each process takes a share of the photos."""
        pipeline = TorchBackend(self.spec, self.network)
        share = slice(self.global_rank, None, self.trainer.world_size)
        with self.trainer.precision_plugin.forward_context():
            for name, figures, sheet in validate(pipeline, self.val_sets, share):
                self.scores |= figures
                if self.logger and self.trainer.is_global_zero:
                    board: Any = self.logger
                    board.log_metrics(figures, self.global_step)
                    board.experiment.add_image(name, sheet, self.global_step, dataformats="HWC")
