"""From a recipe to checked datasets and a network that is ready to train."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.data.dataset import (
    Dataset,
    Sample,
    head_folders,
    head_named_by,
    open_layer,
    use_head_classes,
)
from lqdm_core.learning.train.recipe import LayeredSource, Recipe
from lqdm_core.segmentation.models import hub
from lqdm_core.segmentation.models.lqdm import Lqdm
from lqdm_core.segmentation.models.model_file import build_network, in_first_blocks, load_model
from lqdm_core.segmentation.models.network import Grid, Network
from lqdm_core.segmentation.models.spec import HEADS, LIQUID, ModelSpec
from lqdm_core.segmentation.models.trio import Trio
from lqdm_core.segmentation.runtimes.torch_backend import normalise

# By architecture, the layer with a row for each class. Further rows follow those.
CLASSIFIERS = {"lqdm": "class_head", "trio": "heads.liquid.class_head", "translab": "classify.2"}


class MaskSets:
    """One folder of photos, with a Dataset for each mask that it labels."""

    def __init__(self, source: LayeredSource, split: str, heads: Collection[str]) -> None:
        self.path = source.path
        self.by_mask = _open(source, split, heads)
        self._rows = {
            mask: {entry.photo: row for row, entry in enumerate(dataset.entries)}
            for mask, dataset in self.by_mask.items()
        }
        self.photos = list(dict.fromkeys(photo for rows in self._rows.values() for photo in rows))
        self._any = next(iter(self.by_mask.values()))
        self.split = self._any.split

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[list[str], Sample]:
        """Returns the masks that this photo has labels for, and it with those labels stacked."""
        photo = self.photos[index]
        masks = [mask for mask, rows in self._rows.items() if photo in rows]
        samples = [self.by_mask[mask][self._rows[mask][photo]] for mask in masks]
        labels = np.stack([sample.labels for sample in samples])
        return masks, samples[0]._replace(labels=labels)

    def read(self, index: int) -> bytes:
        return self._any.files.read(self.photos[index])

    def use_classes(self, spec: ModelSpec) -> None:
        for mask, dataset in self.by_mask.items():
            if mask == LIQUID:
                dataset.use_classes(spec.class_names)
            else:
                use_head_classes(dataset, spec.head_classes[mask])

    def summary(self) -> str:
        return "\n".join(dataset.summary() for dataset in self.by_mask.values())


def _open(source: LayeredSource, split: str, heads: Collection[str]) -> dict[str, Dataset]:
    """Returns a Dataset for each of the model's masks that the source has labels for."""
    folders, has_others = head_folders(source)
    if source.layers:
        masks = {layer if layer in heads else LIQUID: layer for layer in source.layers}
        if len(masks) < len(set(source.layers)):
            raise LqdmError(f"{source.path}: layers names several, and this model has one mask")
        if source.format != "dry" and len(set(source.layers) - set(folders)) > 1:
            raise LqdmError(
                f"{source.path} has one set of labels, which cannot serve all of "
                f"{', '.join(source.layers)}: glass_masks/ and floor_masks/ hold further ones"
            )
        return {mask: open_layer(source, split, layer) for mask, layer in masks.items()}
    folders = [] if source.mask_folder else [head for head in folders if head in heads]
    found = {head: open_layer(source, split, head) for head in folders}
    if has_others or not found:
        dataset = Dataset(source, split)
        head = head_named_by(dataset)
        found = {head if head and head in heads else LIQUID: dataset, **found}
    return found


def open_sets(recipe: Recipe, heads: Collection[str]) -> tuple[list[MaskSets], list[MaskSets]]:
    """Returns the recipe's training sets and its validation sets."""

    def opened(source: LayeredSource, split: str) -> MaskSets:
        path = recipe.data.root.expanduser() / source.path.expanduser()
        return MaskSets(source.model_copy(update={"path": path}), split, heads)

    train = [opened(source, "train") for source in recipe.data.train]
    val = [opened(source, "val") for source in recipe.data.val]
    for found in train:
        for dataset in found.by_mask.values():
            if dataset.has_boxes:
                raise LqdmError(f"{found.path} has boxes, and training needs polygons or masks")
            if dataset.layout.format == "dry" and dataset.source.format != "dry":
                raise LqdmError(
                    f"no labels were found in {found.path}. For dry photos, set format: dry"
                )
        for other in val:
            overlap = "all" in (found.split, other.split) or found.split == other.split
            if other.path == found.path and overlap:
                raise LqdmError(
                    f"{found.path} would be validated on its own training photos: give it train "
                    "and val folders, or set data.val=[]"
                )
    return train, val


def own_classes(sets: list[MaskSets]) -> list[str]:
    """Returns the classes that the sets give the model's own mask, background first."""
    datasets = [found.by_mask[LIQUID] for found in sets if LIQUID in found.by_mask]
    names = [datasets[0].class_names[0]] if datasets else []
    for dataset in datasets:
        rename = dataset.source.rename
        if dataset.layout.format != "dry":
            names += [rename.get(name, rename.get("*", name)) for name in dataset.class_names[1:]]
    return list(dict.fromkeys(names))


class Start(NamedTuple):
    """The model that a run fine-tunes."""

    spec: ModelSpec
    network: Network | None  # None where a checkpoint brings the weights


class Model(NamedTuple):
    spec: ModelSpec
    network: Network
    frozen_blocks: int

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def grid(self) -> Grid:
        rows, columns = self.spec.preprocessing.size
        return rows // self.network.stride, columns // self.network.stride

    def encode(self, images: Tensor) -> Tensor:
        """Returns what comes out of the frozen blocks, for B x 3 x H x W uint8 images."""
        images = normalise(images, self.spec.preprocessing)
        if isinstance(self.network, Lqdm):
            return self.network.encode(images, self.frozen_blocks)
        return self.network.encode(images) if isinstance(self.network, Trio) else images


def assemble(
    recipe: Recipe, start: Start | None = None
) -> tuple[Model, list[MaskSets], list[MaskSets]]:
    """Returns the model, and the training and validation sets in its classes."""
    if start is None and recipe.init:
        start = Start(*load_model(recipe.init))
    base = start.spec if start else None
    architecture = base.architecture if base else recipe.model
    assert architecture  # the recipe has checked
    train, val = open_sets(recipe, HEADS if architecture.name == "trio" else ())
    trained = {mask for found in train for mask in found.by_mask}
    spec = _make_spec(recipe, base, recipe.class_names or own_classes(train), trained)
    for found in train + val:
        found.use_classes(spec)

    weights = None
    if recipe.pretrained and not base:
        weights, spec.hub_pin = hub.fetch(architecture.backbone)
    network = build_network(spec, weights)
    if start and start.network:
        _inherit(network, spec.class_names, start.network, start.spec)
    frozen = _frozen_blocks(recipe, network, base)
    if base:
        spec.hub_blocks = min(frozen, base.hub_blocks)
    elif recipe.pretrained:
        spec.hub_blocks = frozen
    is_whole_patches = all(side % network.stride == 0 for side in spec.preprocessing.size)
    if architecture.name != "translab" and not is_whole_patches:
        raise LqdmError(f"preprocessing.size must be a multiple of the patch, {network.stride}")
    model = Model(spec, network.train(), frozen)
    _choose_what_learns(model, trained)
    return model, train, val


def _make_spec(
    recipe: Recipe, base: ModelSpec | None, names: list[str], trained: set[str]
) -> ModelSpec:
    """Returns the new model's description. `trained` are the masks that the sets label."""
    architecture = base.architecture if base else recipe.model
    preprocessing = recipe.preprocessing or (base.preprocessing if base else None)
    assert architecture and preprocessing  # the recipe has checked
    if len(names) < 2 and LIQUID in trained and not base:
        raise LqdmError("the training sets hold nothing but background")
    if len(names) < 2:
        names = base.class_names if base else ["background", "liquid"]
    spec = ModelSpec(
        architecture=architecture,
        class_names=names,
        head_classes=base.head_classes if base else {},
        preprocessing=preprocessing,
        hub_pin=base.hub_pin if base else None,
        credits=list(dict.fromkeys([*(base.credits if base else []), *recipe.credits])),
    )
    spec.untrained = [h for h in (base.untrained if base else spec.heads) if h not in trained]
    asked = {spec.mask_for(layer): value for layer, value in recipe.marking.items()}
    spec.marking = {**(base.marking if base else {}), **asked}
    if recipe.keep_views and architecture.name != "trio":
        raise LqdmError("keep_views is for trio models")
    if base:
        for mask, sizes in base.kept_views.items():
            if recipe.keep_knowledge or mask not in trained:
                spec.kept_views[mask] = sizes
    return spec


def _choose_what_learns(model: Model, trained: set[str]) -> None:
    for name, parameter in model.network.named_parameters():
        mask = name.split(".")[1] if name.startswith(("necks.", "heads.")) else LIQUID
        # Kept views come out of a neck, and mean nothing once it changes.
        feeds_kept_views = name.startswith("necks.") and mask in model.spec.kept_views
        is_frozen = feeds_kept_views or in_first_blocks(name, model.frozen_blocks)
        parameter.requires_grad_(mask in trained and not is_frozen)


def _frozen_blocks(recipe: Recipe, network: Network, base: ModelSpec | None) -> int:
    shared = getattr(network, "shared_blocks", 0)
    is_trio = isinstance(network, Trio)
    if recipe.frozen_blocks is not None:
        frozen = recipe.frozen_blocks
    elif is_trio:
        frozen = shared
    else:
        frozen = base.hub_blocks if base else 0
    if frozen > shared:
        raise LqdmError(f"frozen_blocks is {frozen}, and this model has {shared} shared ViT blocks")
    if frozen < shared and is_trio:
        raise LqdmError(f"frozen_blocks is {frozen}, and this model keeps all {shared} frozen")
    if recipe.data.cache and not frozen:
        raise LqdmError("data.cache holds the outputs of frozen blocks: set frozen_blocks")
    return frozen


def _inherit(network: Network, names: list[str], donor: Network, base: ModelSpec) -> None:
    """Takes the donor's weights. A class keeps its row of the classifier if the donor knew it."""
    architecture = base.architecture.name
    donor_names = base.class_names
    weights = donor.state_dict()
    fresh = network.state_dict()
    rows = {row: donor_names.index(name) for row, name in enumerate(names) if name in donor_names}
    if len(names) == len(donor_names) == 2:
        rows = {0: 0, 1: 1}
    head = CLASSIFIERS[architecture]
    if len(fresh[f"{head}.bias"]) > len(names):
        rows[-1] = -1  # "no object"
    for key in (f"{head}.weight", f"{head}.bias"):
        fresh[key][list(rows)] = weights[key][list(rows.values())]
        weights[key] = fresh[key]
    network.load_state_dict({name: weights[name] for name in fresh})
