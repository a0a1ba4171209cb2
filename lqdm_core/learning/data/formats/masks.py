"""A mask image for each photo: our own layout, Roboflow's, and the papers' datasets."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import MAX_CLASSES, UNLABELLED
from lqdm_core.common.media.drawing import PALETTE
from lqdm_core.learning.data.classes import clean_class_name, common_names, is_background
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.labels import VOID, colour_code, is_lossless
from lqdm_core.learning.data.layout import (
    Entry,
    Format,
    Layout,
    Twins,
    key,
    lies_under,
    pair,
    sibling,
)
from lqdm_core.segmentation.models import spec as known

MASK_FOLDERS = ("masks", "annotations", "labels")
COLOUR_NAME = "#[0-9a-fA-F]{6}"
LISTINGS = ("classes.txt", "_classes.csv")
KIND_WORDS = {"image", "img", "rgb", "jpg", "jpeg", "png", "mask", "label", "gt", "seg"}
MAX_ID_GAP = 16  # with no list to check against, an id further past the others is a stray


def find(
    files: DatasetFiles, photos: list[Name], format: Format, mask_folder: str | None
) -> Layout | None:
    layout = _pair_masks(photos, mask_folder)
    if layout is None:
        return None
    listings = {_listing(files, entry.labels or Name()) for entry in layout.entries} - {None}
    if format == "auto":
        format = "masks" if listings else _published_set(files, layout.entries)
    layout.format = format
    if format == "lqds":
        layout.class_names = known.LQDS_CLASSES
        count = len(known.LQDS_CLASSES)  # its authors ignore higher ids
        layout.codes = {code: code if code < count else UNLABELLED for code in range(256)}
    elif format == "ade20k":
        layout.class_names = _ade20k_names(files)
        layout.codes = {0: UNLABELLED} | {code: code - 1 for code in range(1, 151)}
    elif format == "trans10k":
        layout.class_names = known.TRANS10K_CLASSES
        layout.codes = {0: 0, 85: 1, colour_code(255, 0, 0): 1, 255: 2}
    else:
        lists = {files.describe(n): read_listing(files, n) for n in sorted(filter(None, listings))}
        layout.class_names = common_names(lists)
    return layout


def _pair_masks(photos: list[Name], mask_folder: str | None) -> Layout | None:
    """Returns the photos with their masks, or None if no photo has one."""
    folders = (mask_folder,) if mask_folder else MASK_FOLDERS

    def in_mask_folder(name: Name) -> bool:
        return any(lies_under(name, folder) for folder in folders)

    def twins(photo: Name) -> list[str]:
        stems = filter(None, (sibling(photo, folder.strip("/")) for folder in folders))
        return [stem + end for stem in stems for end in ("", "_mask")] + [f"{key(photo)}_mask"]

    # A folder on the way to images/ may have a mask folder's name too.
    inputs = {photo for photo in photos if lies_under(photo, "images")}
    by_folder = [name for name in photos if name not in inputs and in_mask_folder(name)]
    by_ending = [] if mask_folder else [name for name in photos if key(name).endswith("_mask")]
    masks = sorted(filter(is_lossless, {*by_folder, *by_ending}))
    mixed_folders = {mask.parent for mask in by_ending if not in_mask_folder(mask)}
    inputs |= {photo for photo in photos if photo.parent in mixed_folders}
    inputs -= set(masks)
    for naming in (None, _without_kind, _numbers):  # each only if none pair by the one before
        layout = Layout("masks")
        named = _renamed_twins(masks, twins, naming) if naming else twins
        for photo in pair(layout, sorted(inputs), masks, named):
            layout.leave_out(photo, "has no PNG mask")
        if layout.entries:
            return layout
    return None


def named_colours(rename: dict[str, str]) -> dict[int, str]:
    """Returns the class of each code that `rename` gives as #rrggbb. A grey is its level too."""
    named = {}
    for colour, name in rename.items():
        if re.fullmatch(COLOUR_NAME, colour):
            red, green, blue = bytes.fromhex(colour[1:])
            named[colour_code(red, green, blue)] = name
            if red == green == blue:
                named[red] = name
    return named


def foreground_codes(masks: list[set[int]]) -> set[int]:
    """Returns the codes in any of the masks, but for background and unlabelled."""
    return set().union(*masks) - {0, VOID}


def decode(names: list[str] | None, masks: list[set[int]]) -> tuple[list[str], dict[int, int]]:
    """Returns the class names and each code's class id, given the codes that each mask holds."""
    marks = foreground_codes(masks)
    is_bright_on_black = len(marks) == 1 and max(marks) >= 128
    if is_bright_on_black and (names is None or len(names) == 2):
        table = {0: 0, max(marks): 1, VOID: UNLABELLED}
        return names or known.numbered_classes(2), table
    if marks == {1, 255} and names is None and not any(marks <= codes for codes in masks):
        raise LqdmError(
            "some masks mark with 1 and others with 255. Make them alike or, if 255 means "
            "unlabelled, add a classes.txt"
        )
    colours = {colour_code(*rgb): index for index, rgb in enumerate(PALETTE[:-1].tolist())}
    count = len(names) if names else _count_classes({colours.get(code, code) for code in marks})
    table = {index: index for index in range(count)} | dict.fromkeys((255, VOID), UNLABELLED)
    table |= {code: index for code, index in colours.items() if index < count}
    return names or known.numbered_classes(count), table


def _count_classes(class_ids: set[int]) -> int:
    """Returns how many classes the ids suggest, with background. Stray values do not count."""
    count = 2
    for class_id in sorted(class_ids):
        if count <= class_id <= min(count + MAX_ID_GAP, MAX_CLASSES - 1):
            count = class_id + 1
    return count


def read_listing(files: DatasetFiles, name: Name) -> list[str]:
    """Returns the class names, in the order of their pixel values."""
    lines = files.lines(name)
    try:
        if name.suffix == ".csv":  # Roboflow's: a header, then "value, name"
            rows = {int(row[0]): row[1] for row in csv.reader(lines[1:]) if any(row)}
            lines = [rows[value] for value in range(len(rows))]
        names = [clean_class_name(line) for line in lines]
    except (LqdmError, ValueError, LookupError, csv.Error) as error:
        raise LqdmError(f"{files.describe(name)}: cannot read its classes ({error})") from error
    if len(names) == 1 and not is_background(names[0]):
        return ["background", *names]
    if not 0 < len(names) <= MAX_CLASSES:
        raise LqdmError(f"{files.describe(name)}: must list from 1 to {MAX_CLASSES} classes")
    return names


def _renamed_twins(masks: list[Name], twins: Twins, naming: Callable[[str], object]) -> Twins:
    """Finds a photo's mask in the same folders as `twins`, if only one has the same `naming`."""

    def identity(path: str) -> tuple[str, object]:
        folder, _, stem = path.rpartition("/")
        return folder, naming(stem)

    found = defaultdict(list)
    for mask in masks:
        found[identity(key(mask))].append(key(mask))
    only = {name: keys[0] for name, keys in found.items() if len(keys) == 1 and name[1]}
    return lambda photo: [only.get(identity(twin), "") for twin in twins(photo)]


def _without_kind(stem: str) -> tuple[str, ...]:
    """Returns the same words for wet1, wet1_gt, mask_wet1 and wet1.jpg."""
    return tuple(word for word in re.findall(r"[^\W\d_]+|\d+", stem) if word not in KIND_WORDS)


def _numbers(stem: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", stem)))


def _listing(files: DatasetFiles, mask: Name) -> Name | None:
    nearest_first = (folder / name for folder in mask.parents for name in LISTINGS)
    return next((name for name in nearest_first if name in files), None)


def _published_set(files: DatasetFiles, entries: list[Entry]) -> Format:
    mask = entries[0].labels or Name()
    parts = {files.root.stem, *mask.parts}
    if "ADEChallengeData2016" in parts:
        return "ade20k"
    if {"Liquid", "annotations"} <= parts and parts & {"training", "validation"}:
        return "lqds"
    graded = any({"easy", "hard"} & set(entry.photo.parts) for entry in entries)
    return "trans10k" if graded and mask.stem.endswith("_mask") else "masks"


def _ade20k_names(files: DatasetFiles) -> list[str]:
    for name in files.names:
        if name.name == "objectInfo150.txt":
            names = [clean_class_name(row.split("\t")[-1]) for row in files.lines(name)[1:]]
            if len(set(names)) == len(known.ADE20K_CLASSES):
                return names
    return known.ADE20K_CLASSES
