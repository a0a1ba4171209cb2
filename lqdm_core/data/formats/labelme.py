"""LabelMe: a JSON file for each photo, which may hold the photo too."""

import base64
import io
import posixpath
from typing import Any

import numpy as np

from lqdm_core.data.classes import ClassList
from lqdm_core.data.files import DatasetFiles, Name, clean_name
from lqdm_core.data.layout import Layout, PhotoFinder, add_drawn, split_of
from lqdm_core.data.shapes import Runs, Shape, box, ellipse, polygon
from lqdm_core.errors import LqdmError
from lqdm_core.media.photos import read_photo


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    layout, classes, finder = Layout("labelme"), ClassList(), PhotoFinder(photos)
    for name in files.with_suffix(".json"):
        try:
            document = files.json(name, "shapes")
        except LqdmError as error:
            layout.faults.append((split_of(name), str(error)))
            layout.sources.add(name)
            continue
        if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
            continue
        written = str(document.get("imagePath") or name.name)
        pointed = Name(posixpath.normpath(name.parent / clean_name(written)))
        found = finder.twins(name)
        if len(found) != 1 and pointed != name and pointed in files:
            found = [pointed]
        if len(found) != 1 and document.get("imageData"):
            found = [files.embed(name, "imageData")]
        found = found or finder.named(written, name, split_of(name))
        if entry := add_drawn(layout, found, written, name, split_of(name)):
            entry.shapes = []
            with entry.parsing("its size"):
                entry.set_size(document.get("imageHeight"), document.get("imageWidth"))
            for number, shape in enumerate(document["shapes"], 1):
                with entry.parsing(f"shape {number}"):
                    entry.shapes.append(_shape(shape, classes.id_of(shape["label"])))
    if not (layout.entries or layout.sources):
        return None
    layout.leave_out_unlabelled(photos)
    layout.class_names = classes.names
    return layout


def _shape(shape: dict[str, Any], code: int) -> Shape:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
    if kind in ("polygon", "oriented_rectangle"):
        return polygon(code, points)
    if kind == "rectangle":
        return box(code, points.min(axis=0), points.max(axis=0))
    if kind == "circle":
        return ellipse(code, points[0], np.linalg.norm(points[1] - points[0]))
    if kind == "mask":
        window = read_photo(io.BytesIO(base64.b64decode(shape["mask"])), "its mask").any(axis=2)
        changes = np.flatnonzero(np.diff(window.ravel(), prepend=False))
        counts = np.diff([0, *changes, window.size])
        return Runs(code, counts, window.shape, (int(points[0, 1]), int(points[0, 0])))
    raise ValueError(f"a {kind} has no area: draw a polygon")
