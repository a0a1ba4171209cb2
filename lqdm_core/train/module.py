"""The Lightning module, for either network."""

from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lqdm_core.data.dataset import Dataset, Sample
from lqdm_core.errors import LqdmError
from lqdm_core.evaluation.metrics import Scores
from lqdm_core.inference.pipeline import Pipeline
from lqdm_core.inference.scoring import ScoreNet, normalise
from lqdm_core.media.drawing import fit, overlay
from lqdm_core.models.lqdm import Lqdm
from lqdm_core.models.model_file import Network
from lqdm_core.models.spec import ModelSpec
from lqdm_core.train import schedules
from lqdm_core.train.losses import LqdmLoss, Target, TranslabLoss
from lqdm_core.train.recipe import Recipe
from lqdm_core.train.samples import Samples, Stretch, collate

CHECKPOINT_VERSION = 1
SHOWN_PER_SET = 6


class SegmentationModule(lightning.LightningModule):
    def __init__(
        self,
        recipe: Recipe,
        spec: ModelSpec,
        network: Network,
        frozen_blocks: int,
        sets: tuple[list[Dataset], list[Dataset]],
        steps: int,
    ) -> None:
        super().__init__()
        self.recipe, self.spec, self.network, self.steps = recipe, spec, network, steps
        self.frozen_blocks = frozen_blocks
        train_sets, self.val_sets = sets
        self.loss = (
            LqdmLoss(
                recipe.loss, len(spec.class_names), network.config.queries, spec.preprocessing.size
            )
            if isinstance(network, Lqdm)
            else TranslabLoss(recipe.loss)
        )
        count = steps * recipe.trainer.batch_size
        self.samples = Samples(recipe, spec, train_sets, count, self.loss.thickness)
        self.scores: dict[str, float] = {}

    def configure_optimizers(self) -> Any:
        optimiser, rates = schedules.make_optimiser(self.network, self.recipe.optimiser, self.steps)
        return [optimiser], [{"scheduler": rates, "interval": "step"}]

    def train_dataloader(self) -> DataLoader:
        settings, trainer = self.recipe.trainer, self.trainer
        cache = self.recipe.data.cache
        if cache and isinstance(self.network, Lqdm):
            with trainer.precision_plugin.forward_context():
                self.samples.fill_cache(Path(cache), self.network, self.frozen_blocks, self.device)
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

    def training_step(self, batch: tuple[Tensor, list[Target]], index: int) -> Tensor:
        inputs, targets = batch
        # Dropout and point sampling then repeat exactly after a resume.
        torch.manual_seed(
            hash((self.recipe.trainer.seed, self.global_step, index, self.global_rank)) % 2**32
        )
        self._anneal(self.global_step / self.steps)
        if self.recipe.data.cache and isinstance(self.network, Lqdm):
            rows, columns = (side // self.network.stride for side in self.spec.preprocessing.size)
            output = self.network.decode(inputs.float(), (rows, columns), self.frozen_blocks)
            logits = output.predictions[-1].mask_logits
        else:
            output = self.network(normalise(inputs, self.spec.preprocessing))
            logits = (
                output.predictions[-1].mask_logits if isinstance(self.network, Lqdm) else output[0]
            )
        self._require_finite(logits.sum(dtype=torch.float32))  # the matcher cannot take NaN
        with torch.autocast(self.device.type, enabled=False):
            terms = self.loss(output, targets)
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
        checkpoint["lqdm_ros"] = {"version": CHECKPOINT_VERSION, "scores": self.scores}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("lqdm_ros", {}).get("version") != CHECKPOINT_VERSION:
            raise LqdmError("the checkpoint is not of this version of lqdm_ros: upgrade to open it")
        self.scores = checkpoint["lqdm_ros"]["scores"]

    def _anneal(self, done: float) -> None:
        if isinstance(self.network, Lqdm) and self.network.config.masked_attention:
            settings, masking = self.recipe.optimiser, self.network.masking
            chances = schedules.masking_chances(done, len(masking), settings.anneal, 0.9)
            # A model that is already annealed stays so when it is fine-tuned.
            masking.copy_(torch.minimum(masking, masking.new_tensor(chances)))

    def _require_finite(self, value: Tensor) -> None:
        finite = bool(value.isfinite())
        if not self.trainer.strategy.reduce_boolean_decision(finite):  # all processes stop together
            raise LqdmError(
                f"the loss became NaN at step {self.global_step}, so the run stopped. The last "
                "good checkpoint is kept. Try a lower optimiser.lr, or trainer.precision=32-true"
            )

    def _validate(self) -> None:
        """Through the same protocol as on the robot. Each process takes a share of the photos."""
        net = ScoreNet(self.network, self.spec.preprocessing).to(self.device)
        pipeline = Pipeline(self.spec, net, self.network.stride, self.device, boundary=False)
        for dataset in self.val_sets:
            scores, shown = Scores(self.spec.class_names).to(self.device), []
            name = f"{dataset.source.path.stem}_{dataset.split}"
            indices = range(self.global_rank, len(dataset), self.trainer.world_size)
            for index in indices:
                sample = dataset[index]
                with self.trainer.precision_plugin.forward_context():
                    predicted = pipeline(sample.rgb).labels
                scores.update(predicted, sample.labels, sample.regions)
                if index in indices[:: -(-len(indices) // SHOWN_PER_SET)]:
                    shown.append(_truth_over_prediction(sample, predicted))
            figures = {f"{name}/{key}": value for key, value in scores.summary().items()}
            self.scores |= figures
            if self.logger and self.trainer.is_global_zero:
                board: Any = self.logger
                board.log_metrics(figures, self.global_step)
                board.experiment.add_image(
                    name, np.hstack(shown), self.global_step, dataformats="HWC"
                )


def _truth_over_prediction(sample: Sample, predicted: np.ndarray) -> np.ndarray:
    return np.vstack(
        [fit(overlay(sample.rgb, ids), 240, 180) for ids in (sample.labels, predicted)]
    )
