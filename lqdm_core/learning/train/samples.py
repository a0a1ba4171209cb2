"""The stream of training samples. Sample n depends on the seed and n alone, so a run resumes."""

import hashlib
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from lqdm_core.common.files import atomic_path
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.learning.data.augment import Augmenter, degrade
from lqdm_core.learning.train.assembly import MaskSets, Model
from lqdm_core.learning.train.losses import Target, make_loss, make_target
from lqdm_core.learning.train.recipe import Recipe
from lqdm_core.segmentation.models.model_file import in_first_blocks

Key = tuple[int, ...]  # a dataset, a photo and a view
Batch = tuple[Tensor, list[dict[str, Target]]]


def mix(sizes: list[int], weights: list[float], count: int, seed: int) -> np.ndarray:
    """Returns count x 3: each sample's dataset, photo, and how often that photo came before."""
    shares = np.array(weights) / sum(weights)
    sources = np.random.default_rng(seed).choice(len(sizes), count, p=shares)
    order = np.column_stack((sources, sources, sources))
    for source, size in enumerate(sizes):
        slots = np.flatnonzero(sources == source)
        rng = np.random.default_rng([seed, source])
        passes = [rng.permutation(size) for _ in range(len(slots) // size + 1)]
        order[slots, 1] = np.concatenate(passes)[: len(slots)]
        order[slots, 2] = np.arange(len(slots)) // size
    return order


class Samples(torch.utils.data.Dataset):
    """Gives an image, or its cached features, with a target for each mask that it labels."""

    def __init__(self, recipe: Recipe, model: Model, sets: list[MaskSets], count: int) -> None:
        self.recipe = recipe
        self.model = model
        self.sets = sets
        spec = model.spec
        self.thickness = {m: make_loss(recipe.loss, spec, m).thickness for m in spec.masks}
        self.masks = {mask for found in sets for mask in found.by_mask}
        height, width = spec.preprocessing.size
        self._size = height, width
        self.augmenter = Augmenter(recipe.data.augment, self._size)
        tile_size = math.ceil(height / 2), math.ceil(width / 2)
        self._tile_augmenter = Augmenter(recipe.data.augment, tile_size)
        sources = recipe.data.train
        weights = [source.weight or len(found) for source, found in zip(sources, sets, strict=True)]
        self.order = mix([*map(len, sets)], weights, count, recipe.trainer.seed)
        if recipe.data.cache:
            self.order[:, 2] %= np.array([source.views for source in sources])[self.order[:, 0]]
        self._cached: dict[Key, Path] = {}

    def __getstate__(self) -> dict[str, object]:
        """Returns what a loader's worker needs, which from Python 3.14 on reaches it by pickle."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Target]]:
        if self._cached:
            source, photo, view = self.order[index].tolist()
            masks, sample = self.sets[source][photo]
            inputs = load_file(self._cached[source, photo, view])["tokens"]
            ids = self.augmenter.labels(sample, self._seed(source, photo, view))
            labels = dict(zip(masks, ids, strict=True))
        else:
            inputs, labels = self._fresh(index)
        return inputs, {m: make_target(ids.numpy(), self.thickness[m]) for m, ids in labels.items()}

    def _fresh(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.recipe.data.augment
        rng = np.random.default_rng([self.recipe.trainer.seed, index])
        if rng.random() < settings.mosaic:
            image, labels = self._mosaic([index, *rng.integers(len(self.order), size=3)])
        else:
            image, labels = self._view(index, self.augmenter)
        if settings.degrade:
            rgb = degrade(rng, image.permute(1, 2, 0).contiguous().numpy(), settings.degrade)
            image = torch.from_numpy(rgb).permute(2, 0, 1)
        return image, labels

    def _view(self, index: int, augmenter: Augmenter) -> tuple[Tensor, dict[str, Tensor]]:
        source, photo, view = self.order[index].tolist()
        masks, sample = self.sets[source][photo]
        image, labels = augmenter(sample, self._seed(source, photo, view))
        return image, dict(zip(masks, labels, strict=True))

    def _mosaic(self, indices: list[int]) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns four views as one image, with labels for the masks that the first one has."""
        images, labels = zip(*(self._view(i, self._tile_augmenter) for i in indices), strict=True)
        height, width = self._size
        unlabelled = torch.full(images[0].shape[1:], UNLABELLED, dtype=torch.uint8)

        def tiled(tiles: Sequence[Tensor]) -> Tensor:
            rows = [torch.cat(list(pair), dim=-1) for pair in (tiles[2:], tiles[:2])]
            return torch.cat(rows, dim=-2)[..., :height, :width].contiguous()

        return tiled(images), {m: tiled([t.get(m, unlabelled) for t in labels]) for m in labels[0]}

    def batches(self, step: int, rank: int, processes: int, size: int) -> Iterator[Batch]:
        """Yields one process's share of the batches, from that step on."""
        share = range(step * self.recipe.trainer.batch_size + rank, len(self.order), processes)
        yield from torch.utils.data.DataLoader(
            self,
            size,
            sampler=share,
            num_workers=self.recipe.data.workers,
            collate_fn=collate,
            pin_memory=self.model.device.type == "cuda",
        )

    def image(self, source: int, photo: int, view: int) -> Tensor:
        """Returns a view as 1 x 3 x H x W uint8, on the model's device."""
        _, sample = self.sets[source][photo]
        image, _ = self.augmenter(sample, self._seed(source, photo, view))
        return image[None].to(self.model.device)

    @torch.no_grad()
    def fill_cache(self) -> None:
        """Runs the frozen blocks once per view. Files are named by all that they depend on."""
        model = self.model
        folder = self.recipe.data.cache
        if not folder:
            return
        frozen = hashlib.sha256(f"{model.spec.preprocessing}{self.recipe.data.augment}".encode())
        for name, weights in model.network.state_dict().items():
            if in_first_blocks(name, model.frozen_blocks) or name in ("ranges", "moments"):
                frozen.update(weights.cpu().numpy().tobytes())
        keys = np.unique(self.order, axis=0).tolist()
        for source, photo, view in tqdm(keys, "caching", disable=None):
            digest = frozen.copy()
            digest.update(self.sets[source].read(photo))
            seed = self._seed(source, photo, view)
            path = folder / f"{digest.hexdigest()[:32]}-{seed}.safetensors"
            self._cached[source, photo, view] = path
            if not path.exists():
                tokens = model.encode(self.image(source, photo, view))[0]
                with atomic_path(path) as scratch:
                    save_file({"tokens": tokens.half().cpu().contiguous()}, scratch)

    def _seed(self, source: int, photo: int, view: int) -> int:
        text = f"{self.recipe.trainer.seed} {self.sets[source].photos[photo]} {view}"
        return zlib.crc32(os.fsencode(text))


def collate(samples: list[tuple[Tensor, dict[str, Target]]]) -> Batch:
    return torch.stack([inputs for inputs, _ in samples]), [targets for _, targets in samples]
