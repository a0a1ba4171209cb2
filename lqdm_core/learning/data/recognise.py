"""Decides which format a dataset is in. Where there is doubt, it asks."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import LAYER_FOLDERS
from lqdm_core.common.media.photos import PHOTO_SUFFIXES
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.formats import coco, cvat, labelme, masks, voc, yolo
from lqdm_core.learning.data.labels import is_lossless, read_mask_codes
from lqdm_core.learning.data.layout import Entry, Format, Layout, split_of

FINDERS = {"yolo": yolo, "coco": coco, "labelme": labelme, "cvat": cvat, "voc": voc}
DATA_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".csv", ".tsv", ".tfrecord"}
DATA_SUFFIXES |= {".npy", ".npz", ".mat", ".h5", ".pkl", ".parquet", ".xcf", ".psd"}
LABEL_WORDS = re.compile(
    r"(?<![a-z])(masks?|labels?|labelmap|classes|ann|annot[a-z]*|gt|ground.?truth)(?![a-z])"
)
MAX_MASK_COLOURS = 32  # no photo has so few

# Labelling tools' own formats, which are not read, and the export to use instead.
BRUSH_EXPORT = "Label Studio", "'Brush labels to COCO'"
# By a key that only that tool's JSON has.
EXPORTS = {
    "brushlabels": BRUSH_EXPORT,
    "from_name": ("Label Studio", "'COCO with Images'"),
    "polygonlabels": ("Label Studio", "'COCO with Images'"),
    "classTitle": ("Supervisely", "COCO, with its 'Export to COCO' app"),
    "shape_attributes": ("the VGG Image Annotator", "COCO"),
    "data_row": ("Labelbox", "COCO, or as PNG masks"),
    "slot_names": ("V7 Darwin", "COCO"),
    "label_id": ("Datumaro", "COCO"),
}
BRUSH_FILE = re.compile(r"task-\d+-annotation-\d+-by-")


def refuse_known_export(files: DatasetFiles) -> None:
    for name in files.names:
        found = BRUSH_EXPORT if BRUSH_FILE.match(name.name) else None
        if name.suffix.lower() in (".json", ".ndjson", ".jsonl"):
            text = files.read(name)
            keys = (key for key in EXPORTS if f'"{key}"'.encode() in text)
            found = EXPORTS.get(next(keys, ""))
        if found:
            tool, export = found
            raise LqdmError(
                f"{files.describe(name)} is in a format of {tool} that is not read: "
                f"export it as {export}"
            )


def find_layout(files: DatasetFiles, format: Format, mask_folder: str | None) -> Layout:
    photos = [name for name in files.names if name.suffix.lower() in PHOTO_SUFFIXES]
    found = [] if format == "dry" else _readings(files, photos, format, mask_folder)
    if len(found) > 1:
        kinds = " and ".join(layout.format for layout in found)
        raise LqdmError(f"{files.root} holds labels as {kinds}: say which to read, with format")
    if found:
        _account_for_the_rest(files, found[0])
        return found[0]
    if format == "auto":
        refuse_known_export(files)
    if not photos:
        raise LqdmError(f"no photos in {files.root}")
    if format not in ("auto", "dry"):
        raise LqdmError(f"{files.root} is not laid out as '{format}': no labels were found")
    if format == "auto" and mask_folder:
        raise LqdmError(f"{files.root} has no PNG masks in {mask_folder}/ that fit its images/")
    sign = next(_signs_of_labels(files, photos), None) if format == "auto" else None
    if sign:
        raise LqdmError(
            f"{files.root} seems to hold labels, such as {sign}, but not in a known layout: see "
            "docs/datasets.md. Name another folder of masks with mask_folder. If all its images "
            "are dry photos, set format to dry"
        )
    entries = [Entry(photo, None, split_of(photo), shapes=[]) for photo in photos]
    return Layout("dry", entries, ["background"])


def _readings(
    files: DatasetFiles, photos: list[Name], format: Format, mask_folder: str | None
) -> list[Layout]:
    """Returns a layout for each format that the files can be read as."""
    if format in FINDERS:
        layout = FINDERS[format].find(files, photos)
        return [layout] if layout else []
    painted = masks.find(files, photos, format, mask_folder)
    # A layer's folder may be asked of any dataset. Any other name must be there.
    must_be_masks = mask_folder and (painted or mask_folder not in LAYER_FOLDERS.values())
    if format != "auto" or must_be_masks:
        return [painted] if painted else []
    drawn = [finder.find(files, photos) for finder in FINDERS.values() if finder is not coco]
    drawn.append(coco.find(files, photos, corrected_only=bool(painted)))
    return list(filter(None, [painted, *drawn]))


def _account_for_the_rest(files: DatasetFiles, layout: Layout) -> None:
    """Names the label files that were not read, and what two sets of labels both claim."""
    layout.entries.sort(key=lambda entry: entry.photo)
    for one, other in pairwise(layout.entries):
        if one.photo == other.photo:
            raise LqdmError(
                f"{files.describe(one.photo)} is labelled twice, "
                f"in {one.labels} and {other.labels}: keep one"
            )
    if all(entry.shapes is None for entry in layout.entries):
        return  # every photo has its own mask, so none passes for dry
    read = layout.sources | {entry.labels for entry in layout.entries}
    for name in files.names:
        if name.suffix.lower() in DATA_SUFFIXES and name not in read:
            layout.leave_out(name, f"not read, as it holds no {layout.format} labels")
    # A photo with no label file is dry, unless a stray file has its name.
    images = {entry.photo for entry in layout.entries}
    strays = {
        stem: name
        for name in files.names
        if name not in images and name not in (read - layout.sources)
        for stem in _stems(name)
    }
    for entry in layout.entries:
        stray = strays.get(entry.photo.stem.lower())
        if entry.labels is None and stray:
            layout.leave_out(entry.photo, f"has no labels of its own, and {stray} may be them")
            images.remove(entry.photo)
    layout.entries = [entry for entry in layout.entries if entry.photo in images]


def _stems(name: Name) -> list[str]:
    """Returns the stems of the photos that it could be named after, as a.jpg.txt or a_mask.png."""
    whole = name.name.lower()
    return [whole[: match.start()] for match in re.finditer(r"[._ -](?=[a-z])", whole)]


def _signs_of_labels(files: DatasetFiles, photos: list[Name]) -> Iterator[Name]:
    """Yields the files that suggest that the photos are labelled, in a way that is not read."""
    stems = {photo.stem.lower() for photo in photos}
    images = set(photos)
    for name in files.names:
        suffix = name.suffix.lower()
        is_named_after_photo = not stems.isdisjoint(_stems(name))
        if suffix in DATA_SUFFIXES or LABEL_WORDS.search(str(name.parent).lower()):
            yield name
        elif name in images:
            if is_named_after_photo and LABEL_WORDS.search(name.stem.lower()):
                yield name
        elif LABEL_WORDS.search(name.name.lower()) or (
            suffix == ".txt" and (is_named_after_photo or _lists_photos(files.read(name)))
        ):
            yield name
    flat = [name for name in photos if is_lossless(name) and _is_flat(files, name)]
    if len(flat) < len(photos):
        yield from flat


def _lists_photos(text: bytes) -> bool:
    """Returns whether a line gives a photo's name and then numbers."""
    return bool(re.search(rb"(?i)\.(jpe?g|png)\W+\d", text))


def _is_flat(files: DatasetFiles, name: Name) -> bool:
    """Returns whether it has only a few colours, as a mask has."""
    try:
        codes = read_mask_codes(files.read(name), str(name))
    except LqdmError:
        return False  # the check of every photo names it
    return 1 < len(np.unique(codes[::2, ::2])) <= MAX_MASK_COLOURS
