"""The stream of training samples. Sample n depends on the seed and n alone, so a run resumes."""

import hashlib
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from lqdm_core.data.augment import Augmenter
from lqdm_core.data.dataset import Dataset
from lqdm_core.files import atomic_path
from lqdm_core.inference.scoring import normalise
from lqdm_core.models.lqdm import Lqdm
from lqdm_core.models.spec import ModelSpec
from lqdm_core.train.losses import Target, make_target
from lqdm_core.train.recipe import Recipe


def mix(sizes: list[int], weights: list[float], count: int, seed: int) -> np.ndarray:
    """count x 3: each sample's dataset, photo, and how often that photo came before."""
    shares = np.array(weights) / sum(weights)
    sources = np.random.default_rng(seed).choice(len(sizes), count, p=shares)
    order = np.column_stack((sources, sources, sources))
    for source, size in enumerate(sizes):
        slots, rng = np.flatnonzero(sources == source), np.random.default_rng([seed, source])
        passes = [rng.permutation(size) for _ in range(len(slots) // size + 1)]
        order[slots, 1] = np.concatenate(passes)[: len(slots)]
        order[slots, 2] = np.arange(len(slots)) // size
    return order


class Samples(torch.utils.data.Dataset):
    """Gives an image, or its cached tokens, with its target."""

    def __init__(
        self, recipe: Recipe, spec: ModelSpec, sets: list[Dataset], count: int, thickness: float
    ) -> None:
        self.recipe, self.spec, self.sets, self.thickness = recipe, spec, sets, thickness
        self.augmenter = Augmenter(recipe.data.augment, spec.preprocessing.size)
        sources = recipe.data.train
        weights = [source.weight or len(found) for source, found in zip(sources, sets, strict=True)]
        self.order = mix([*map(len, sets)], weights, count, recipe.trainer.seed)
        if recipe.data.cache:
            self.order[:, 2] %= np.array([source.views for source in sources])[self.order[:, 0]]
        self._cached: dict[tuple[int, ...], Path] = {}

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: int) -> tuple[Tensor, Target]:
        key = tuple(self.order[index].tolist())
        inputs, labels = self._view(*key)
        if self._cached:
            inputs = load_file(self._cached[key])["tokens"]
        return inputs, make_target(labels.numpy(), self.thickness)

    @torch.no_grad()
    def fill_cache(self, folder: Path, network: Lqdm, blocks: int, device: torch.device) -> None:
        """Run the frozen blocks once per view. Files are named by all that they depend on."""
        recipe = self.recipe
        frozen = hashlib.sha256(f"{self.spec.preprocessing}{recipe.data.augment}".encode())
        for weights in network.backbone.parameters():
            if not weights.requires_grad:
                frozen.update(weights.cpu().numpy().tobytes())
        for key in tqdm(np.unique(self.order, axis=0).tolist(), "caching", disable=None):
            source, photo, view = key
            dataset, digest = self.sets[source], frozen.copy()
            digest.update(dataset.files.read(dataset.entries[photo].photo))
            path = folder / f"{digest.hexdigest()[:32]}-{self._seed(*key)}.safetensors"
            self._cached[source, photo, view] = path
            if not path.exists():
                image = normalise(self._view(*key)[0][None].to(device), self.spec.preprocessing)
                with atomic_path(path) as scratch:
                    save_file({"tokens": network.encode(image, blocks)[0].half().cpu()}, scratch)

    def _seed(self, source: int, photo: int, view: int) -> int:
        name = self.sets[source].entries[photo].photo
        return zlib.crc32(f"{self.recipe.trainer.seed} {name} {view}".encode())

    def _view(self, source: int, photo: int, view: int) -> tuple[Tensor, Tensor]:
        return self.augmenter(self.sets[source][photo], self._seed(source, photo, view))


class Stretch(torch.utils.data.Sampler[int]):
    """One process's share of the samples between two checkpoints: an epoch, to Lightning."""

    def __init__(self, length: int, total: int, rank: int, processes: int) -> None:
        self.length, self.total, self.rank, self.processes = length, total, rank, processes
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.length // self.processes

    def __iter__(self) -> Iterator[int]:
        start = self.epoch * self.length
        return (
            n % self.total for n in range(start + self.rank, start + self.length, self.processes)
        )


def collate(samples: list[tuple[Tensor, Target]]) -> tuple[Tensor, list[Target]]:
    return torch.stack([inputs for inputs, _ in samples]), [target for _, target in samples]
