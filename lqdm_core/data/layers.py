"""Which of a dataset's labels are those of liquid, of glass and of floor."""

from lqdm_core.data.dataset import Dataset, DatasetSource
from lqdm_core.data.files import DatasetFiles
from lqdm_core.models.spec import HEADS


def head_folders(source: DatasetSource) -> tuple[list[str], bool]:
    """Returns the heads that have a folder of masks, and whether there may be other labels too."""
    names = DatasetFiles(source.path.expanduser()).names
    heads = [head for head in HEADS if any(f"{head}_masks" in name.parts for name in names)]
    explained = {"images", "depth", "poses", *(f"{head}_masks" for head in heads)}
    has_other_files = any(explained.isdisjoint(name.parts) for name in names)
    return heads, has_other_files or not heads


def open_layer(source: DatasetSource, split: str, layer: str) -> Dataset:
    """Returns the labels of the layer's own folder if there is one, and else the only labels."""
    if source.mask_folder is None and layer in head_folders(source)[0]:
        source = source.model_copy(update={"mask_folder": f"{layer}_masks"})
    return Dataset(source, split)


def head_named_by(dataset: Dataset) -> str | None:
    """Returns the head that a dataset's labels say they are for, if they say."""
    names = [name.lower() for name in dataset.class_names[1:]]
    for head in HEADS:
        if dataset.source.mask_folder == f"{head}_masks" or names == [head]:
            return head
    return "glass" if names == ["things", "stuff"] else None


def use_head_classes(dataset: Dataset, names: list[str]) -> None:
    """Gives the dataset a head's classes. If it has one, all that is not renamed becomes that."""
    rename = {"*": names[1], **dataset.source.rename} if len(names) == 2 else dataset.source.rename
    dataset.source = dataset.source.model_copy(update={"rename": rename})
    dataset.use_classes(names)
