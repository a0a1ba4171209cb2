"""Scores a model on a recipe's validation sets."""

from collections.abc import Iterator

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.evaluation.metrics import Scores
from lqdm_core.media.drawing import fit, overlay
from lqdm_core.models.spec import OWN
from lqdm_core.perception.torch_backend import TorchBackend
from lqdm_core.train.sets import MaskSets

SHOWN_PER_SET = 6


def validate(
    pipeline: TorchBackend, sets: list[MaskSets], share: slice = slice(None)
) -> Iterator[tuple[str, dict[str, float], Array]]:
    """Per set and mask: its name, its figures, and a few photos with labels over predictions."""
    for found in sets:
        for mask, dataset in found.by_mask.items():
            name = f"{found.path.stem}_{dataset.split}" + ("" if mask == OWN else f"_{mask}")
            scores = Scores(pipeline.spec.masks[mask], mask).to(pipeline.device)
            indices, shown = range(len(dataset))[share], [np.zeros((360, 1, 3), np.uint8)]
            for index in indices:
                sample = dataset[index]
                predicted = pipeline(sample.rgb).of(mask).labels
                scores.update(predicted, sample.labels, sample.regions)
                if index in indices[:: -(-len(indices) // SHOWN_PER_SET)]:
                    pair = (sample.labels, predicted)
                    shown.append(np.vstack([fit(overlay(sample.rgb, x), 240, 180) for x in pair]))
            figures = {f"{name}/{key}": value for key, value in scores.summary().items()}
            yield name, figures, np.hstack(shown)
