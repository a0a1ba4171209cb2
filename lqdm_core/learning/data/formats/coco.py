"""COCO JSON, as CVAT, Label Studio, Roboflow and people's own scripts write it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.labels import (
    MALFORMED,
    MAX_RELATIVE,
    Polygons,
    Runs,
    Shape,
    box,
    cause_of,
)
from lqdm_core.learning.data.layout import Entry, Layout, ShapeLayoutBuilder, split_named, split_of
from lqdm_core.learning.data.writer import is_uncorrected

Document = dict[str, Any]


def find(files: DatasetFiles, photos: list[Name], corrected_only: bool = False) -> Layout | None:
    """Returns the layout, if any. `corrected_only` passes over our own untouched files."""
    documents = dict(_documents(files))
    builder = ShapeLayoutBuilder("coco", photos)
    builder.layout.sources = set(documents)
    class_names: dict[Name, set[str]] = {}  # of each file that is read
    for name, document in sorted(documents.items(), key=lambda pair: is_uncorrected(pair[1])):
        try:
            own = {str(category["name"]).lower() for category in document["categories"]}
            if is_uncorrected(document) and (
                corrected_only or _corrects(class_names, documents, own)
            ):
                continue
            class_names[name] = own
            _add_file(builder, name, document)
        except (LqdmError, *MALFORMED) as error:
            cause = cause_of(error)
            raise LqdmError(f"{files.describe(name)}: not valid COCO JSON ({cause})") from error
    layout = builder.finish() if class_names else None
    if layout:
        _join_layers(layout, class_names)
        layout.is_model_labelled = all(is_uncorrected(documents[name]) for name in class_names)
    return layout


def _documents(files: DatasetFiles) -> Iterator[tuple[Name, Document]]:
    for name in files.with_suffix(".json"):
        if "keypoints" in name.stem:
            continue
        document = files.json(name, "categories", "annotations")
        if isinstance(document, dict) and "items" not in document:  # Datumaro's own has items
            yield name, document


def parse_annotation(annotation: Document, code: int) -> Shape:
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        counts = _unpack_runs(counts) if isinstance(counts, str) else counts
        height, width = map(int, segmentation["size"])
        return Runs(code, np.array([int(count) for count in counts], np.int64), (height, width))
    if segmentation in (None, [], [[]]):
        if not annotation.get("bbox"):
            raise ValueError("it has neither a segmentation nor a box")
        corner, sides = np.array(annotation["bbox"], float).reshape(2, 2)
        shape = box(code, corner, corner + sides)
    else:
        # One polygon may come with no list round it, flat or as pairs.
        lone = all(np.ndim(part) == 0 or np.shape(part) == (2,) for part in segmentation)
        parts = [segmentation] if lone else segmentation
        parts = [np.array(part, float).reshape(-1, 2) for part in parts]
        shape = Polygons(code, [part for part in parts if len(part) >= 3])
    relative = all(part.max() <= MAX_RELATIVE for part in shape.parts)
    return Polygons(code, shape.parts, relative, shape.is_box)


def _add_file(builder: ShapeLayoutBuilder, name: Name, document: Document) -> None:
    layout = builder.layout
    classes = builder.classes
    finder = builder.finder
    words = re.findall("[a-z]+", name.stem.lower())
    split = next(filter(None, map(split_named, words)), None) or split_of(name)
    annotations = defaultdict(list)
    for annotation in document["annotations"]:
        annotations[_id(annotation["image_id"])].append(annotation)
    used = {_id(annotation.get("category_id")) for annotation in document["annotations"]}
    parents = {category.get("supercategory") for category in document["categories"]}
    categories = {_id(category["id"]): category["name"] for category in document["categories"]}
    images = {_id(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]) or len(categories) < len(document["categories"]):
        raise ValueError("two images or two categories have the same id")
    codes = {
        number: classes.id_of(categories[number] or f"class_{number}")
        for number in sorted(categories, key=lambda number: (len(number), number))
        if number in used or categories[number] not in parents  # Roboflow adds an empty parent
    }
    for number in sorted(annotations.keys() - images.keys()):
        layout.faults.append((split, f"{name}: annotations are of the unknown image id {number}"))
    for number, image in images.items():
        written = str(image["file_name"])
        if entry := builder.add(finder.named(written, name, split), written, name, split):
            entry.is_from_label_studio = "Label Studio" in str(document.get("info"))
            entry.is_from_coco_annotator = "dataset_id" in image and "path" in image
            _read_image(entry, image, annotations[number], codes)


def _read_image(
    entry: Entry, image: Document, annotations: list[Document], codes: dict[str, int]
) -> None:
    with entry.parsing(f"the size of {entry.photo.name}"):
        entry.set_size(image.get("height"), image.get("width"))
    for annotation in annotations:
        with entry.parsing(f"annotation {annotation.get('id')}"):
            category = _id(annotation["category_id"])
            if category not in codes:
                raise ValueError(f"unknown category id {category}")
            entry.add(parse_annotation(annotation, codes[category]))


def _corrects(
    class_names: dict[Name, set[str]], documents: dict[Name, Any], classes: set[str]
) -> bool:
    """Returns whether a corrected file has any of these classes."""
    return any(classes & own and not is_uncorrected(documents[n]) for n, own in class_names.items())


def _join_layers(layout: Layout, class_names: dict[Name, set[str]]) -> None:
    """Joins the entries of files with no class in common. Each must label all the photos."""
    by_photo = defaultdict(list)
    for entry in layout.entries:
        by_photo[entry.photo].append(entry)
    labelled_twice = [entries for entries in by_photo.values() if len(entries) > 1]
    joint = {entry.labels for entries in labelled_twice for entry in entries}
    classes = [title for name in class_names if name in joint for title in class_names[name]]
    if len(set(classes)) < len(classes) or len(joint) < 2:
        return
    layout.entries = []
    for photo, (first, *others) in by_photo.items():
        missing = joint - {entry.labels for entry in (first, *others)}
        if missing and missing != joint:
            layout.leave_out(photo, f"{min(map(str, missing))} does not mention it", first.split)
            continue
        for other in others:
            first.shapes = [*(first.shapes or ()), *(other.shapes or ())]
            first.strays += [f"{stray} of {other.labels}" for stray in other.strays]
            if other.fault and not first.fault:
                first.fault = f"with {other.labels}, {other.fault}"
        layout.entries.append(first)


def _id(value: object) -> str:
    """Returns the same text for 1, 1.0 and "1"."""
    return str(value).strip().removesuffix(".0")


def _unpack_runs(text: str) -> list[int]:
    """Returns a compressed RLE's run lengths. pycocotools fills a cut one with stray memory.

    A character holds five bits, lowest first, and a sixth that says more follow. Numbers are
    signed, and from the fourth on each is the difference from the last but one.
    """
    if not re.fullmatch("([P-o]{0,7}[0-O])*", text):
        raise ValueError("its RLE is cut short or damaged")
    runs: list[int] = []
    for word in re.findall("[P-o]*[0-O]", text):
        groups = [(ord(letter) - ord("0")) % 32 for letter in word]
        if groups[-1] >= 16:  # the sign bit
            groups[-1] -= 32
        number = sum(group * 32**place for place, group in enumerate(groups))
        runs.append(number + (runs[-2] if len(runs) > 2 else 0))
    return runs
