"""CVAT's own XML: "CVAT for images"."""

from xml.etree.ElementTree import Element

import numpy as np

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.labels import Runs, Shape, box, ellipse, polygon
from lqdm_core.learning.data.layout import Entry, Layout, ShapeLayoutBuilder, split_named, split_of


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    builder = ShapeLayoutBuilder("cvat", photos)
    for name in files.with_suffix(".xml"):
        root = files.xml(name, "annotations")
        if root is None:
            continue
        if root.find("track") is not None:
            raise LqdmError(f"{files.describe(name)} holds tracks: export as 'CVAT for images'")
        builder.layout.sources.add(name)
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") != "tag":
                builder.classes.id_of(label.findtext("name"))
        for image in root.iterfind("image"):
            subset = image.get("subset", "")
            written = image.get("name", "")
            split = split_named(subset) or split_named(name.stem) or split_of(name)
            found = builder.finder.named(f"{subset}/{written}" if subset else written, name, split)
            if entry := builder.add(found, written, name, split):
                _read_image(builder, entry, image)
    return builder.finish()


def _read_image(builder: ShapeLayoutBuilder, entry: Entry, image: Element) -> None:
    with entry.parsing(entry.photo.name):
        entry.set_size(image.get("height"), image.get("width"))
        for element in sorted(image, key=lambda element: int(element.get("z_order", 0))):
            if element.tag == "tag":
                reason = f"its tag '{element.get('label')}' has no area, so only shapes are read"
                builder.layout.leave_out(entry.photo, reason, entry.split)
                continue
            with entry.parsing(f"a {element.tag} shape of {entry.photo.name}"):
                entry.add(_shape(element, builder.classes.id_of(element.attrib["label"])))


def _shape(element: Element, code: int) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    is_one_point = ";" not in element.get("points", ";")
    if element.tag == "polygon" or is_one_point:
        return polygon(code, element.attrib["points"].replace(";", ",").split(","))
    if element.tag == "box":
        return box(code, numbers("xtl", "ytl"), numbers("xbr", "ybr"), degrees)
    if element.tag == "ellipse":
        return ellipse(code, numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    if element.tag == "mask":
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        counts = np.array([int(count) for count in element.attrib["rle"].split(",")], np.int64)
        return Runs(code, counts, (height, width), (top, left))
    raise ValueError(f"a {element.tag} has no area: draw a polygon or a mask")
