"""A model's masks with their photos, as a dataset to correct and train on."""

from collections.abc import Mapping

from lqdm_core.arrays import Array
from lqdm_core.data.coco_writer import CocoWriter
from lqdm_core.files import Write
from lqdm_core.media.drawing import palette_png
from lqdm_core.media.photos import jpeg

LAYER_FOLDERS = {"liquid": "masks", "glass": "glass_masks", "floor": "floor_masks"}
NOTE_FILE = "MODEL_LABELLED.txt"
PLACES = ("images", "annotations", NOTE_FILE, *LAYER_FOLDERS.values())  # all that it writes
NOTE = """Model-labelled: these labels were made by a model, and no person has checked them.
Correct them before you train on them: either paint the masks, whose pixel values are class ids in
the order of classes.txt, or import images/ and a file of annotations/ into CVAT or Label Studio.
"""


class DatasetWriter:
    """Writes images/, each layer's masks and, when closed, each layer's COCO file.

    `write` is `files.writer_into(folder)`, or anything like it. `class_names` is by layer.
    """

    def __init__(self, write: Write, class_names: Mapping[str, list[str]]) -> None:
        self._write = write
        self._class_names = class_names
        self._coco = {layer: CocoWriter(names) for layer, names in class_names.items()}
        self.count = 0

    def add(self, name: str, rgb: Array, masks: Mapping[str, Array]) -> None:
        """Writes a photo and its masks, by layer. `name` has no suffix, and may hold folders."""
        if not self.count:
            self._write(NOTE_FILE, NOTE.encode())
            for layer, names in self._class_names.items():
                self._write(f"{LAYER_FOLDERS[layer]}/classes.txt", "\n".join([*names, ""]).encode())
        self._write(f"images/{name}.jpg", jpeg(rgb, 95))
        write_masks(self._write, name, masks)
        for layer, labels in masks.items():
            self._coco[layer].add(f"{name}.jpg", labels)
        self.count += 1

    def close(self) -> None:
        if not self.count:
            return
        for layer, coco in self._coco.items():
            self._write(f"annotations/instances_{layer}.json", coco.text().encode())


def write_masks(write: Write, name: str, masks: Mapping[str, Array]) -> None:
    """Writes each as a palette PNG of class ids, in its layer's folder."""
    for layer, labels in masks.items():
        write(f"{LAYER_FOLDERS[layer]}/{name}.png", palette_png(labels))
