"""LabelMe: a JSON file for each photo, which may hold the photo too."""

import base64
import io
import posixpath
from typing import Any

import numpy as np

from lqdm_core.common.media.photos import read_photo
from lqdm_core.learning.data.files import DatasetFiles, Name, clean_name
from lqdm_core.learning.data.labels import Runs, Shape, box, ellipse, polygon
from lqdm_core.learning.data.layout import Layout, ShapeLayoutBuilder, split_of


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    builder = ShapeLayoutBuilder("labelme", photos)
    texts = files.with_suffix(".json")
    for name, document in builder.parse_each(texts, lambda name: files.json(name, "shapes")):
        if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
            continue
        written = str(document.get("imagePath") or name.name)
        pointed = Name(posixpath.normpath(name.parent / clean_name(written)))
        found = builder.finder.twins(name)
        if len(found) != 1 and pointed != name and pointed in files:
            found = [pointed]
        if len(found) != 1 and document.get("imageData"):
            found = [files.embed(name, "imageData")]
        found = found or builder.finder.named(written, name, split_of(name))
        if entry := builder.add(found, written, name, split_of(name)):
            with entry.parsing("its size"):
                entry.set_size(document.get("imageHeight"), document.get("imageWidth"))
            for number, shape in enumerate(document["shapes"], 1):
                with entry.parsing(f"shape {number}"):
                    entry.add(_shape(shape, builder.classes.id_of(shape["label"])))
    return builder.finish()


def _shape(shape: dict[str, Any], code: int) -> Shape:
    kind = shape.get("shape_type") or "polygon"
    points = np.array(shape["points"], float)
    if kind in ("polygon", "oriented_rectangle") or len(points) == 1:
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
