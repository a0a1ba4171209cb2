"""Pascal VOC: masks in SegmentationClass/, as CVAT and LabelMe export them, or XML per photo."""

import re
from xml.etree.ElementTree import Element

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.learning.data.classes import ClassList
from lqdm_core.learning.data.files import DatasetFiles, Name, clean_name
from lqdm_core.learning.data.formats.masks import read_listing
from lqdm_core.learning.data.labels import VOID, Shape, box, colour_code, is_lossless, polygon
from lqdm_core.learning.data.layout import (
    Layout,
    ShapeLayoutBuilder,
    key,
    lies_under,
    pair,
    sibling,
    split_named,
    split_of,
)

PHOTOS = "jpegimages"
MASKS = "segmentationclass"
LABELMAP_LINE = re.compile(r"(.*?): *(\d+, *\d+, *\d+)? *(?::[^:]*:[^:]*)?")
VOID_COLOUR = colour_code(224, 224, 192)


def find(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    masks = [name for name in photos if lies_under(name, MASKS) and is_lossless(name)]
    layout = _from_masks(files, photos, masks) if masks else _from_xml(files, photos)
    if layout:
        _split_by_lists(files, layout, "segmentation" if masks else "main")
    return layout


def _from_masks(files: DatasetFiles, photos: list[Name], masks: list[Name]) -> Layout:
    inputs = [photo for photo in photos if lies_under(photo, PHOTOS)]
    if not inputs:
        raise LqdmError(
            f"{files.root} has masks in SegmentationClass/ and no photos in JPEGImages/: "
            "put them there, or export with 'Save images'"
        )
    layout = Layout("voc")
    for photo in pair(layout, inputs, masks, lambda photo: [sibling(photo, MASKS, PHOTOS) or ""]):
        layout.leave_out(photo, "has no PNG mask")
    names = ("labelmap.txt", "class_names.txt", "classes.txt")
    lists = [name for name in files.names if name.name in names]
    if len({files.read(name) for name in lists if name.name == lists[0].name}) > 1:
        raise LqdmError(f"{files.root} holds exports whose classes differ: give each on its own")
    labelmap = next((name for name in lists if name.name == "labelmap.txt"), None)
    if labelmap:
        _read_labelmap(files, labelmap, layout)
    elif lists:
        layout.class_names = read_listing(files, lists[0])
    return layout


def _read_labelmap(files: DatasetFiles, name: Name, layout: Layout) -> None:
    """Sets the layout's classes and codes from lines of name:red,green,blue:parts:actions."""
    classes = ClassList()
    ids = []
    colours: dict[int, int] = {}
    for line in (line for line in files.lines(name) if not line.startswith("#")):
        try:
            match = LABELMAP_LINE.fullmatch(line)
            if not match:
                raise ValueError("expected name:red,green,blue::")
            title, colour = match.groups()
            ids.append(classes.id_of(title))
            if colour:
                code = colour_code(*map(int, colour.split(",")))
                if colours.setdefault(code, ids[-1]) != ids[-1]:
                    raise ValueError("another class has that colour")
        except (LqdmError, ValueError) as error:
            raise LqdmError(f"{files.describe(name)}: cannot use {line!r} ({error})") from error
    if 0 in ids:  # index 0 is background, wherever it is listed
        ids.remove(0)
    layout.class_names = classes.names
    layout.codes = dict.fromkeys((255, VOID, VOID_COLOUR), UNLABELLED)
    indices = dict(enumerate([0, *ids]))
    layout.codes |= indices | (colours or {_usual_colour(i): indices[i] for i in indices})


def _usual_colour(index: int) -> int:
    """Returns VOC's colour: the index's bits, dealt to red, green and blue from their top down."""
    rgb = [0, 0, 0]
    for bit in range(9):
        turn, channel = divmod(bit, 3)
        if index & (1 << bit):
            rgb[channel] += 128 >> turn
    return colour_code(*rgb)


def _from_xml(files: DatasetFiles, photos: list[Name]) -> Layout | None:
    builder = ShapeLayoutBuilder("voc", photos)
    finder = builder.finder
    texts = files.with_suffix(".xml")
    for name, root in builder.parse_each(texts, lambda name: files.xml(name, "annotation")):
        if root is None or not len(root):
            continue
        written = root.findtext("filename") or name.name
        found = finder.twins(name)
        if len(found) != 1:
            twin = sibling(name, PHOTOS, "annotations")
            found = finder.twins(Name(f"{twin}.xml")) or finder.named(written, name, split_of(name))
        if entry := builder.add(found, written, name, split_of(name)):
            entry.is_from_label_studio = root.findtext("owner/name") == "Label Studio"
            with entry.parsing("its size"):
                entry.set_size(root.findtext("size/height"), root.findtext("size/width"))
            for number, element in enumerate(root.iterfind("object"), 1):
                with entry.parsing(f"object {number}"):
                    if element.findtext("deleted") != "1":
                        code = builder.classes.id_of(element.findtext("name", ""))
                        entry.add(_shape(element, code))
    return builder.finish()


def _shape(element: Element, code: int) -> Shape:
    outline = element.find("polygon")
    bounds = element.find("bndbox")
    if outline is not None:  # Roboflow's x1, y1, x2; or LabelMe's pt, each with x and y
        return polygon(code, [part.text for part in outline.iter() if part.tag[0] in "xy"])
    if bounds is None:
        raise ValueError("it has neither a polygon nor a box")
    sides = {side.tag: side.text for side in bounds}
    return box(code, (sides["xmin"], sides["ymin"]), (sides["xmax"], sides["ymax"]))


def _split_by_lists(files: DatasetFiles, layout: Layout, task: str) -> None:
    """Gives each entry the split whose ImageSets/TASK/SPLIT.txt lists it."""
    splits = {}
    for name in files.with_suffix(".txt"):
        split = split_named(name.stem)
        if split and lies_under(name, f"imagesets/{task}"):
            for line in files.lines(name):
                splits[str(name.parents[2] / PHOTOS / clean_name(line)).lower()] = split
    for entry in layout.entries:
        entry.split = splits.get(key(entry.photo), entry.split)
