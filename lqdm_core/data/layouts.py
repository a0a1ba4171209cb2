"""Recognises how a dataset is laid out, and pairs its photos with their labels."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from lqdm_core.data.files import DatasetFiles, Name, clean_name
from lqdm_core.data.labels import colour_code
from lqdm_core.errors import LqdmError
from lqdm_core.limits import UNLABELLED
from lqdm_core.media.photos import PHOTO_SUFFIXES
from lqdm_core.models.class_names import ADE20K_CLASSES, LQDS_CLASSES, TRANS10K_CLASSES

Format = Literal["auto", "lqds", "ade20k", "trans10k", "masks", "yolo", "coco", "dry"]
MASK_FOLDERS = ("masks", "annotations", "labels")
SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass
class Entry:
    photo: Name
    labels: Name | None  # a mask, a YOLO file, or the COCO file
    split: str | None
    coco: dict[str, Any] | None = None  # width, height, annotations and codes


@dataclass
class Layout:
    format: Format
    entries: list[Entry]
    class_names: list[str] | None = None  # None: as many as the labels use
    codes: dict[int, int] | None = None  # label code to class id, where the format fixes it
    unpaired: list[tuple[str | None, str]] = field(default_factory=list)  # split and reason


def split_of(name: Name) -> str | None:
    for part in reversed(name.parent.parts):
        if split := SPLITS.get(re.sub(r"\d+$", "", part.lower())):
            return split
    return None


def find_layout(files: DatasetFiles, format: Format, mask_folder: str | None) -> Layout:
    photos = [name for name in files.names if name.suffix.lower() in PHOTO_SUFFIXES]
    if not photos:
        raise LqdmError(f"no photos in {files.root}")
    finders = {
        "coco": lambda: _coco(files, photos),
        "masks": lambda: _masks(files, photos, format, mask_folder),
        "yolo": lambda: _yolo(files, photos),
    }
    if format not in ("auto", "dry"):
        layout = finders.get(format, finders["masks"])()
        if layout is None:
            raise LqdmError(f"{files.root} is not laid out as '{format}': no labels were found")
        return layout
    for finder in finders.values() if format == "auto" else ():
        if layout := finder():
            return layout
    label_like = [
        name
        for name in files.names
        if name.suffix.lower() in (".xml", ".json", ".txt")
        or re.search("mask|label|annot", str(name.parent).lower())
    ]
    if format == "auto" and (mask_folder or len(label_like) > len(photos) / 4):
        raise LqdmError(
            f"{files.root} seems to hold labels, but not in a known layout (images/ beside "
            f"{mask_folder or 'masks'}/ or labels/, or COCO JSON). For dry photos, set format: dry"
        )
    return Layout("dry", [Entry(photo, None, split_of(photo)) for photo in photos], ["background"])


def _key(name: Name) -> str:
    return str(name.with_suffix("")).lower()


def _beside(photo: Name, folder: str) -> str | None:
    """The key of the photo's twin: the last `images` in its path becomes `folder`."""
    parts = _key(photo).split("/")
    if "images" not in parts[:-1]:
        return None
    parts[len(parts) - 2 - parts[-2::-1].index("images")] = folder.lower()
    return "/".join(parts)


def _pair(photos: list[Name], labels: list[Name], twins: list[tuple[str, str]]) -> Layout:
    """`twins` are the (folder, stem suffix) forms under which a photo's labels may be named."""
    by_key = {_key(name): name for name in labels}
    claims: dict[Name, list[Name]] = defaultdict(list)
    layout = Layout("masks", [])
    for photo in photos:
        keys = (f"{_beside(photo, folder)}{suffix}" for folder, suffix in twins)
        found = next((by_key[key] for key in keys if key in by_key), None)
        if found:
            claims[found].append(photo)
        elif _beside(photo, "images"):
            layout.entries.append(Entry(photo, None, split_of(photo)))
    for label, owners in claims.items():
        if len(owners) == 1:
            layout.entries.append(Entry(owners[0], label, split_of(owners[0])))
        else:
            reason = f"{' and '.join(map(str, owners))}: both would take the labels {label}"
            layout.unpaired.append((split_of(label), reason))
    layout.entries.sort(key=lambda entry: entry.photo)
    return layout


def _masks(
    files: DatasetFiles, photos: list[Name], format: Format, mask_folder: str | None
) -> Layout | None:
    folders = (mask_folder,) if mask_folder else MASK_FOLDERS
    lossless = [name for name in photos if name.suffix.lower() not in (".jpg", ".jpeg")]
    layout = _pair(photos, lossless, [(f, suffix) for f in folders for suffix in ("", "_mask")])
    bare = [entry for entry in layout.entries if entry.labels is None]
    layout.unpaired += [(entry.split, f"{entry.photo}: has no PNG mask") for entry in bare]
    layout.entries = [entry for entry in layout.entries if entry.labels]
    if not layout.entries:
        return None
    mask = layout.entries[0].labels or Name()
    listing = next((p / "classes.txt" for p in mask.parents if p / "classes.txt" in files), None)
    if format == "auto":
        format = "masks" if listing else _published_set(files, layout.entries)
    layout.format = format
    if format == "lqds":
        layout.class_names = LQDS_CLASSES
    elif format == "ade20k":
        layout.class_names = _ade20k_names(files)
        layout.codes = {0: UNLABELLED} | {code: code - 1 for code in range(1, 151)}
    elif format == "trans10k":
        layout.class_names = TRANS10K_CLASSES
        layout.codes = {0: 0, 85: 1, colour_code(255, 0, 0): 1, 255: 2}
    elif listing:
        layout.class_names = _lines(files, listing)
    return layout


def _published_set(files: DatasetFiles, entries: list[Entry]) -> Format:
    mask = entries[0].labels or Name()
    parts = {files.root.stem, *mask.parts}
    if "ADEChallengeData2016" in parts:
        return "ade20k"
    if "Liquid" in parts and "annotations" in parts:
        return "lqds"
    graded = any({"easy", "hard"} & set(entry.photo.parts) for entry in entries)
    return "trans10k" if graded and mask.stem.endswith("_mask") else "masks"


def _ade20k_names(files: DatasetFiles) -> list[str]:
    for name in files.names:
        if name.name == "objectInfo150.txt":
            rows = _lines(files, name)[1:]
            names = [row.split("\t")[-1].strip() for row in rows]
            if len(set(names)) == len(ADE20K_CLASSES):
                return names
    return ADE20K_CLASSES


def _lines(files: DatasetFiles, name: Name) -> list[str]:
    return [line.strip() for line in files.text(name).splitlines() if line.strip()]


def _yolo(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    texts = [name for name in files.names if name.suffix.lower() == ".txt"]
    layout = _pair(photos, texts, [("labels", "")])  # with no file, a photo is background
    if not any(entry.labels for entry in layout.entries):
        return None
    layout.format = "yolo"
    names = next(_yolo_names(files), None)
    layout.class_names = ["background", *names] if names else None
    return layout


def _yolo_names(files: DatasetFiles) -> Iterator[list[str]]:
    for name in sorted(files.names, key=lambda name: len(name.parts)):
        if name.name.lower() == "classes.txt":
            yield _lines(files, name)
        elif name.suffix.lower() in (".yaml", ".yml"):
            try:
                # Read as text, so that a class named "no" or "1.10" keeps its name.
                content = yaml.load(files.text(name), yaml.BaseLoader)
                names = content.get("names") if isinstance(content, dict) else None
                if isinstance(names, dict):
                    names = [names[str(index)] for index in range(len(names))]
            except (yaml.YAMLError, KeyError) as error:
                raise LqdmError(f"{files.label(name)}: cannot read its names ({error})") from error
            if isinstance(names, list):
                yield [str(entry) for entry in names]


def _coco(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    by_name = defaultdict(list)
    for photo in photos:
        by_name[photo.name.lower()].append(photo)
    documents = [
        (name, text)
        for name in files.names
        if name.suffix.lower() == ".json"
        and b'"categories"' in files.read(name)
        and "keypoints" not in name.stem
        and '"annotations"' in (text := files.text(name))
    ]
    if not documents:
        return None
    layout = Layout("coco", [])
    names = layout.class_names = ["background"]
    for name, text in documents:
        try:
            _add_coco_file(layout, names, name, json.loads(text), by_name)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise LqdmError(f"{files.label(name)}: not valid COCO JSON ({error!r})") from error
    return layout


def _add_coco_file(
    layout: Layout, names: list[str], name: Name, coco: Any, by_name: dict[str, list[Name]]
) -> None:
    annotations = defaultdict(list)
    for annotation in coco["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    used = {annotation["category_id"] for annotation in coco["annotations"]}
    parents = {category.get("supercategory") for category in coco["categories"]}
    codes = {}
    for category in sorted(coco["categories"], key=lambda category: category["id"]):
        title = " ".join(str(category["name"] or f"class_{category['id']}").split())
        if category["id"] in used or title not in parents:  # Roboflow adds an empty parent class
            names += [] if title in names else [title]
            codes[category["id"]] = names.index(title)
    words = re.findall("[a-z]+", name.stem.lower())
    split = next((SPLITS[word] for word in words if word in SPLITS), None) or split_of(name)
    for image in coco["images"]:
        wanted = clean_name(image["file_name"])
        found = by_name.get(wanted.name.lower(), [])
        if len(found) > 1:
            found = [p for p in found if p.parts[-len(wanted.parts) :] == wanted.parts] or found
            found = [p for p in found if split_of(p) == split] or found
        if len(found) == 1:
            size = {side: int(image[side]) for side in ("width", "height") if side in image}
            record = {**size, "annotations": annotations[image["id"]], "codes": codes}
            layout.entries.append(Entry(found[0], name, split or split_of(found[0]), record))
        else:
            layout.unpaired.append((split, f"{wanted}: {len(found)} photos match it in {name}"))
