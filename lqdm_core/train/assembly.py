"""From a recipe to checked datasets and a network that is ready to train."""

from lqdm_core.data.dataset import Dataset, DatasetSource
from lqdm_core.errors import LqdmError
from lqdm_core.models.lqdm import Lqdm
from lqdm_core.models.model_file import Network, build_network, in_first_blocks, load_model
from lqdm_core.models.spec import ModelSpec
from lqdm_core.train.recipe import Recipe


def open_datasets(recipe: Recipe) -> tuple[list[Dataset], list[Dataset]]:
    def opened(source: DatasetSource, split: str) -> Dataset:
        path = recipe.data.root.expanduser() / source.path.expanduser()
        return Dataset(source.model_copy(update={"path": path}), split)

    train = [opened(source, "train") for source in recipe.data.train]
    val = [opened(source, "val") for source in recipe.data.val]
    for dataset in train:
        path = dataset.source.path
        if dataset.has_boxes:
            raise LqdmError(f"{path} has YOLO boxes, and training needs polygons or masks")
        if dataset.layout.format == "dry" and dataset.source.format != "dry":
            raise LqdmError(f"no labels were found in {path}. For dry photos, set format: dry")
        for other in val:
            overlap = "all" in (dataset.split, other.split) or dataset.split == other.split
            if other.source.path == path and overlap:
                raise LqdmError(
                    f"{path} would be validated on its own training photos: give it train and "
                    "val folders, or set data.val=[]"
                )
    return train, val


def dataset_classes(sets: list[Dataset]) -> list[str]:
    names = [sets[0].class_names[0]]
    for dataset in sets:
        rename = dataset.source.rename
        names += [rename.get(name, rename.get("*", name)) for name in dataset.class_names[1:]]
    if len(set(names)) < 2:
        raise LqdmError("the training sets hold nothing but background")
    return list(dict.fromkeys(names))


def make_network(recipe: Recipe, class_names: list[str]) -> tuple[ModelSpec, Network, int]:
    """The model's description, the network, and how many of its blocks are frozen."""
    base, donor = load_model(recipe.init) if recipe.init else (None, None)
    architecture = base.architecture if base else recipe.model
    preprocessing = recipe.preprocessing or (base.preprocessing if base else None)
    assert architecture and preprocessing  # the recipe has checked
    from_hub = base.hub_blocks if base else (recipe.frozen_blocks or 0) * recipe.pretrained
    frozen = from_hub if recipe.frozen_blocks is None else recipe.frozen_blocks
    spec = ModelSpec(
        architecture=architecture,
        class_names=class_names,
        preprocessing=preprocessing,
        hub_blocks=min(frozen, from_hub),
        credits=[*(base.credits if base else []), *recipe.credits],
    )
    network = build_network(spec, pretrained=recipe.pretrained and donor is None)
    if base and donor:
        _inherit(network, class_names, donor, base.class_names)

    most = network.shared_blocks if isinstance(network, Lqdm) else 0
    if frozen > most:
        raise LqdmError(f"frozen_blocks is {frozen}, and this model has {most} shared ViT blocks")
    if recipe.data.cache and not frozen:
        raise LqdmError("data.cache holds the outputs of frozen blocks: set frozen_blocks")
    if isinstance(network, Lqdm) and any(side % network.stride for side in preprocessing.size):
        raise LqdmError(f"preprocessing.size must be a multiple of the patch, {network.stride}")
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(not in_first_blocks(name, frozen))
    return spec, network.train(), frozen


def _inherit(network: Network, names: list[str], donor: Network, donor_names: list[str]) -> None:
    """Take the donor's weights. A class keeps its row of the classifier if the donor knew it."""
    weights, fresh = donor.state_dict(), network.state_dict()
    rows = {row: donor_names.index(name) for row, name in enumerate(names) if name in donor_names}
    if len(names) == len(donor_names) == 2:
        rows = {0: 0, 1: 1}
    head = "classify.2"
    if isinstance(network, Lqdm):
        head, rows[-1] = "class_head", -1  # "no object"
    for key in (f"{head}.weight", f"{head}.bias"):
        fresh[key][list(rows)] = weights[key][list(rows.values())]
        weights[key] = fresh[key]
    network.load_state_dict(weights)
