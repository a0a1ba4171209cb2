"""A training recipe: a YAML file, the one it extends, and command-line overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.validation import Strict, explain
from lqdm_core.learning.data.augment import Augmentation
from lqdm_core.learning.data.dataset import DatasetSource
from lqdm_core.learning.train.training_loop import Optimiser
from lqdm_core.segmentation.models.spec import Architecture, Layer, Marking, Preprocessing


class LayeredSource(DatasetSource):
    layers: list[Layer] | None = Field(None, min_length=1)  # None: those that it has labels for


class TrainSource(LayeredSource):
    weight: PositiveFloat | None = None  # its share of the samples; by default, its photo count
    views: PositiveInt = 4  # augmented copies of each photo in the feature cache


class Data(Strict):
    root: Path = Path()  # relative dataset paths start here
    train: list[TrainSource] = Field(min_length=1)
    val: list[LayeredSource] = []
    augment: Augmentation = Augmentation()
    workers: NonNegativeInt = 0
    cache: Path | None = None  # where the frozen blocks' outputs are kept

    @model_validator(mode="after")
    def _cache_holds_whole_photos(self) -> "Data":
        if self.cache and (self.augment.mosaic or self.augment.degrade):
            raise ValueError("augment.mosaic and augment.degrade are new at each step: unset cache")
        return self


class Loss(Strict):
    boundary_weight: NonNegativeFloat | None = None  # None: 2 per query, or TransLab's 5
    boundary_loss: Literal["dice", "bce", "focal"] | None = None  # None: the paper's
    boundary_thickness: PositiveFloat | None = None  # pixels; None: 1% of the diagonal, or 8
    points: PositiveInt = 12544
    mark_weight: NonNegativeFloat = 0  # of a term in which a small mark counts as a large one does


class Trainer(Strict):
    steps: PositiveInt | None = None  # wins over epochs
    epochs: PositiveFloat | None = None
    batch_size: PositiveInt = 8  # per optimiser step, over all devices
    device_batch_size: PositiveInt | None = None  # the rest is made up by accumulation
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: PositiveInt | Literal["auto"] = "auto"
    nodes: PositiveInt = 1
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    checkpoint_every: PositiveInt = 250  # steps
    validate_every: PositiveInt = 4  # checkpoints
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_a_length(self) -> "Trainer":
        if self.steps is None and self.epochs is None:
            raise ValueError("set steps or epochs")
        return self


class Recipe(Strict):
    name: str = Field(pattern=r"^[^/\\]+$")
    out: Path = Path("runs")
    init: str | None = None  # a model file to fine-tune, or "starter"
    model: Architecture | None = None
    heads_from: str | None = None  # a trio model on another backbone, whose heads to start from
    pretrained: bool = True
    frozen_blocks: NonNegativeInt | None = None  # None: as in `init`, or else none
    class_names: list[str] | None = None  # None: the datasets' own
    preprocessing: Preprocessing | None = None
    marking: dict[Layer, Marking] = {}  # a layer that is left out is as in `init`
    data: Data
    loss: Loss = Loss()
    optimiser: Optimiser = Optimiser()
    trainer: Trainer
    keep_knowledge: bool = True  # of `init`: rehearse its kept views, and refuse a blind result
    keep_views: dict[Layer, PositiveInt] = {}  # how many a trio model carries, to be rehearsed
    half_file: bool = False  # store the weights as float16
    credits: list[str] = []

    @model_validator(mode="after")
    def _has_a_model(self) -> "Recipe":
        if (self.init is None) == (self.model is None):
            raise ValueError("set either model or init")
        if self.init is None and self.preprocessing is None:
            raise ValueError("set preprocessing")
        return self


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """Returns the recipe. An override is `dotted.key=value`, in YAML. Lists take an index."""
    settings = {"name": path.stem, **_read(path, ())}
    for override in overrides:
        _apply(settings, override)
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise LqdmError(f"{path}: {explain(error)}") from error


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise LqdmError(f"{path} extends itself")
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise LqdmError(f"cannot read the recipe {path}: {error}") from error
    if not isinstance(settings, dict):
        raise LqdmError(f"{path} is not a recipe: expected keys and values")
    if parent := settings.pop("extends", None):
        return _merge(_read(path.parent / str(parent), (*children, path.resolve())), settings)
    return settings


def _merge(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return {**base, **{key: _merge(base.get(key), value) for key, value in top.items()}}
    return top


def _apply(settings: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise LqdmError(f"the override '{override}' is not of the form key=value")
    *parents, last = key.lstrip("-").split(".")
    node: Any = settings
    try:
        for part in parents:
            node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
        is_text = last in ("name", "out", "root", "path", "init", "heads_from") and text != "null"
        value = text if is_text else yaml.safe_load(text)
        node[int(last) if isinstance(node, list) else last] = value
    except (ValueError, IndexError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise LqdmError(f"cannot apply the override '{override}': {error}") from error
