"""YOLO: a text file for each photo, with a box or a polygon on each line."""

from dataclasses import replace

import numpy as np
import yaml

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import MAX_CLASSES
from lqdm_core.learning.data.classes import ClassList, common_names, is_background
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.labels import MAX_RELATIVE, Polygons
from lqdm_core.learning.data.layout import Entry, Layout, key, lies_under, pair, sibling, split_of

LISTINGS = ("classes.txt", "obj.names", "_darknet.labels")
UNIT_BOX = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    texts = [n for n in files.with_suffix(".txt") if n.name.lower() not in LISTINGS]
    keys = {key(photo) for photo in photos}
    homes = {name.parent for name in texts if key(name) in keys}  # Darknet keeps the two together
    texts = [name for name in texts if name.parent in homes or lies_under(name, "labels")]
    inputs = [photo for photo in photos if photo.parent in homes or lies_under(photo, "images")]
    layout = Layout("yolo")
    bare = pair(layout, inputs, texts, lambda photo: [sibling(photo, "labels") or "", key(photo)])
    if not layout.entries:
        return None
    names = _names(files, {folder for name in texts for folder in name.parents})
    _read_shapes(files, layout, names)
    layout.entries += [Entry(photo, None, split_of(photo), shapes=[]) for photo in bare]
    return layout


def parse_line(line: str) -> Polygons:
    """Returns the line's box or polygon, whose code is YOLO's class id."""
    try:
        class_id, *rest = (float(word) for word in line.split())
    except ValueError as error:
        raise LqdmError("expected numbers separated by spaces") from error
    if not (class_id.is_integer() and 0 <= class_id < MAX_CLASSES - 1):
        raise LqdmError(f"unknown class id {line.split()[0]}")
    if len(rest) < 4 or len(rest) % 2:
        raise LqdmError("expected a box (4 numbers) or a polygon (3 or more x y pairs)")
    points = np.reshape(rest, (-1, 2))
    if not ((points >= -0.1) & (points <= MAX_RELATIVE)).all():
        raise LqdmError("coordinates must run from 0 to 1, not in pixels")
    is_box = len(rest) == 4
    if is_box:
        centre, size = points
        points = centre + size * UNIT_BOX
    return Polygons(int(class_id), [points], relative=True, is_box=is_box)


def _read_shapes(files: DatasetFiles, layout: Layout, names: list[str] | None) -> None:
    classes = ClassList()
    used = set()
    codes = [classes.id_of(name) for name in names] if names else range(1, MAX_CLASSES)
    for entry in layout.entries:
        entry.shapes = []
        lines = []
        with entry.parsing("its text"):
            lines = files.text(entry.labels or Name()).splitlines()
        for number, line in enumerate(lines, 1):
            with entry.parsing(f"line {number}"):
                if line.strip():
                    shape = parse_line(line)
                    if shape.code >= len(codes):
                        raise LqdmError(f"unknown class id {shape.code}")
                    used.add(shape.code)
                    entry.add(replace(shape, code=codes[shape.code]))
    if names and _is_off_by_one(names, used):
        raise LqdmError(
            f"{files.root}: its labels use class 0, which its list of classes calls "
            f"'{names[0]}'. YOLO has no background class: take that name off the list or, if "
            "those shapes do mark background, delete them"
        )
    layout.class_names = classes.names if names else None


def _is_off_by_one(names: list[str], used: set[int]) -> bool:
    """Returns whether the list starts with a background that the labels' ids do not count."""
    last_id = max(len(names) - 1, 1)
    return is_background(names[0]) and 0 in used and max(used) < last_id


def _names(files: DatasetFiles, above_labels: set[Name]) -> list[str] | None:
    """Returns the class names from the lists above the labels, or else from any list."""
    lists = {name: files.lines(name) for name in files.names if name.name.lower() in LISTINGS}
    for name in files.with_suffix(".yaml", ".yml"):
        try:
            # Read as text, so that a class named "no" or "1.10" keeps its name.
            content = yaml.load(files.text(name), yaml.BaseLoader)
            names = content.get("names") if isinstance(content, dict) else None
            if isinstance(names, dict):
                names = [names[str(index)] for index in range(len(names))]
        except (yaml.YAMLError, KeyError) as error:
            raise LqdmError(f"{files.describe(name)}: cannot read its names ({error})") from error
        if isinstance(names, list):
            lists[name] = [str(entry) for entry in names]
    near = [name for name in lists if name.parent in above_labels] or list(lists)
    return common_names({files.describe(name): lists[name] for name in near})
