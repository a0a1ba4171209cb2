"""Labelling tools' own formats, which are not read, and the export to use instead."""

import re

from lqdm_core.data.files import DatasetFiles
from lqdm_core.errors import LqdmError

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
