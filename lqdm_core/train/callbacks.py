"""The progress bar."""

from typing import Any

import lightning
from tqdm import tqdm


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
