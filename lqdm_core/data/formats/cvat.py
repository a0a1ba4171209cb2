"""CVAT's own XML: "CVAT for images"."""

from xml.etree.ElementTree import Element

import numpy as np

from lqdm_core.data.classes import ClassList
from lqdm_core.data.files import DatasetFiles, Name
from lqdm_core.data.layout import Entry, Layout, PhotoFinder, add_drawn, split_named, split_of
from lqdm_core.data.shapes import Runs, Shape, box, ellipse, polygon
from lqdm_core.errors import LqdmError


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    layout, classes, finder = Layout("cvat"), ClassList(), PhotoFinder(photos)
    for name in files.with_suffix(".xml"):
        root = files.xml(name, "annotations")
        if root is None:
            continue
        if root.find("track") is not None:
            raise LqdmError(f"{files.label(name)} holds tracks: export as 'CVAT for images'")
        layout.sources.add(name)
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") != "tag":
                classes.id_of(label.findtext("name"))
        for image in root.iterfind("image"):
            subset, written = image.get("subset", ""), image.get("name", "")
            split = split_named(subset) or split_named(name.stem) or split_of(name)
            found = finder.named(f"{subset}/{written}" if subset else written, name, split)
            if entry := add_drawn(layout, found, written, name, split):
                _read_image(layout, entry, image, classes)
    if not layout.sources:
        return None
    layout.leave_out_unlabelled(photos)
    layout.class_names = classes.names
    return layout


def _read_image(layout: Layout, entry: Entry, image: Element, classes: ClassList) -> None:
    entry.shapes = []
    with entry.parsing(entry.photo.name):
        entry.set_size(image.get("height"), image.get("width"))
        for element in sorted(image, key=lambda element: int(element.get("z_order", 0))):
            if element.tag == "tag":
                reason = f"its tag '{element.get('label')}' has no area, so only shapes are read"
                layout.leave_out(entry.photo, reason, entry.split)
            else:
                entry.shapes.append(_shape(element, classes.id_of(element.attrib["label"])))


def _shape(element: Element, code: int) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    if element.tag == "polygon":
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
