"""The progress bar, and checkpoints that survive a kill."""

from pathlib import Path
from typing import Any

import lightning
import torch
from tqdm import tqdm

from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path


class Progress(lightning.Callback):
    """One bar for the whole run."""

    def __init__(self) -> None:
        self.bar = tqdm(disable=True)

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.bar = tqdm(
            desc="training",
            total=module.steps,
            initial=trainer.global_step,
            unit="step",
            mininterval=1,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        self.bar.set_postfix(loss=f"{trainer.callback_metrics['loss/total']:.3f}", refresh=False)
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        self.bar.close()  # so that the error is the last line


class AtomicCheckpointIO(lightning.pytorch.plugins.TorchCheckpointIO):
    """Writes beside the checkpoint and renames, so a kill leaves the old one whole."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with atomic_path(Path(path)) as scratch:
            torch.save(checkpoint, scratch)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise LqdmError(f"the checkpoint {path} is damaged ({type(error).__name__})") from error
