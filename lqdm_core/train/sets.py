"""A recipe's datasets, each with labels for some of a model's masks."""

from collections.abc import Collection

import numpy as np

from lqdm_core.data import layers
from lqdm_core.data.dataset import Dataset, Sample
from lqdm_core.errors import LqdmError
from lqdm_core.models.spec import LIQUID, ModelSpec
from lqdm_core.train.recipe import LayeredSource, Recipe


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
        """The masks that this photo has labels for, and the photo with those labels stacked."""
        photo = self.photos[index]
        found = {m: self.by_mask[m][rows[photo]] for m, rows in self._rows.items() if photo in rows}
        labels = np.stack([sample.labels for sample in found.values()])
        return list(found), next(iter(found.values()))._replace(labels=labels)

    def read(self, index: int) -> bytes:
        return self._any.files.read(self.photos[index])

    def use_classes(self, spec: ModelSpec) -> None:
        for mask, dataset in self.by_mask.items():
            if mask == LIQUID:
                dataset.use_classes(spec.class_names)
            else:
                layers.use_head_classes(dataset, spec.head_classes[mask])

    def summary(self) -> str:
        return "\n".join(dataset.summary() for dataset in self.by_mask.values())


def _open(source: LayeredSource, split: str, heads: Collection[str]) -> dict[str, Dataset]:
    folders, has_others = layers.head_folders(source)
    if source.layers:
        masks = {layer if layer in heads else LIQUID: layer for layer in source.layers}
        if len(masks) < len(set(source.layers)):
            raise LqdmError(f"{source.path}: layers names several, and this model has one mask")
        if source.format != "dry" and len(set(source.layers) - set(folders)) > 1:
            raise LqdmError(
                f"{source.path} has one set of labels, which cannot serve all of "
                f"{', '.join(source.layers)}: glass_masks/ and floor_masks/ hold further ones"
            )
        return {mask: layers.open_layer(source, split, layer) for mask, layer in masks.items()}
    folders = [] if source.mask_folder else [head for head in folders if head in heads]
    found = {head: layers.open_layer(source, split, head) for head in folders}
    if has_others or not found:
        dataset = Dataset(source, split)
        head = layers.head_named_by(dataset)
        found = {head if head and head in heads else LIQUID: dataset, **found}
    return found


def open_sets(recipe: Recipe, heads: Collection[str]) -> tuple[list[MaskSets], list[MaskSets]]:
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
    """Those that the sets give the model's own mask, background first."""
    datasets = [found.by_mask[LIQUID] for found in sets if LIQUID in found.by_mask]
    names = [datasets[0].class_names[0]] if datasets else []
    for dataset in datasets:
        rename = dataset.source.rename
        if dataset.layout.format != "dry":
            names += [rename.get(name, rename.get("*", name)) for name in dataset.class_names[1:]]
    return list(dict.fromkeys(names))
