"""One entry's photo and labels, brought to the same size and the same way up."""

import io
from dataclasses import replace

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import check_image_size
from lqdm_core.common.media.photos import ORIENTATIONS, read_stored, upright
from lqdm_core.learning.data import labels as masks
from lqdm_core.learning.data.files import DatasetFiles, Name
from lqdm_core.learning.data.labels import Polygons, Shape
from lqdm_core.learning.data.layout import Entry, Layout

PAPER_FORMATS = ("lqds", "ade20k", "trans10k")
UPRIGHT_FORMATS = ("labelme", "cvat")  # the formats of tools that obey the EXIF orientation
Regions = list[tuple[int, Array]]  # each shape's code and boolean mask, from the bottom up


class BadLabelsError(LqdmError):
    """The photo is fine, and its labels are not."""


class EntryReader:
    def __init__(self, files: DatasetFiles, layout: Layout) -> None:
        self.files = files
        self.layout = layout
        listed = (layout.codes or {}) if layout.format == "voc" else {}
        self._colours = [code for code in listed if code >= masks.COLOUR]
        self.turned_in_doubt: set[Name] = set()  # photos whose labels would fit either way up

    def read(self, entry: Entry) -> tuple[Array, Array, Regions | None]:
        """Returns the photo, its H x W codes and, unless they come from a mask, its regions."""
        data = self.files.read(entry.photo)
        name = self.files.describe(entry.photo)
        stored, orientation = read_stored(io.BytesIO(data), name)
        try:
            mask = self.mask(entry) if entry.shapes is None else None
        except LqdmError as error:
            raise BadLabelsError(str(error)) from error
        if entry.fault:
            raise BadLabelsError(f"{self.where(entry)}, {entry.fault}")
        size = entry.size if mask is None else mask.shape
        rgb = upright(stored, orientation)
        if not self._lies_on_stored_pixels(entry, size, stored, orientation):
            return rgb, *self._labels(entry, mask, rgb.shape[:2])
        codes, regions = self._labels(entry, mask, stored.shape[:2])
        if self.layout.format in PAPER_FORMATS:  # their loaders ignore the orientation
            return stored, codes, regions
        if regions:
            regions = [(code, upright(region, orientation)) for code, region in regions]
        return rgb, upright(codes, orientation), regions

    def _lies_on_stored_pixels(
        self, entry: Entry, size: tuple[int, ...] | None, stored: Array, orientation: int
    ) -> bool:
        """Returns whether the labels ignore the EXIF turn, by their size or their tool's habit."""
        if orientation not in ORIENTATIONS or entry.is_from_label_studio:
            return False
        if size:
            fits_stored = masks.same_shape(size, stored.shape[:2])
            fits_sideways = masks.same_shape(size, stored.shape[1::-1])
            quarter_turns, _ = ORIENTATIONS[orientation]
            if quarter_turns % 2 and fits_stored != fits_sideways:
                return fits_stored
        if entry.is_from_coco_annotator or self.layout.format in PAPER_FORMATS:
            return True
        if entry.labels and self.layout.format not in UPRIGHT_FORMATS:
            self.turned_in_doubt.add(entry.photo)
        return False

    def _labels(
        self, entry: Entry, mask: Array | None, full: tuple[int, ...]
    ) -> tuple[Array, Regions | None]:
        """Returns its codes and regions, at the height and width `full`."""
        size = (entry.size or full) if mask is None else mask.shape
        shapes = entry.shapes or []
        if entry.is_from_label_studio and _is_sideways(size, full):
            shapes = [_relative(shape, size) for shape in shapes]
            size = full
        height, width = full
        if mask is not None and self.layout.format == "lqds":
            return masks.resized(mask, full, offset=0), None  # as its authors' loader does
        if not masks.same_shape(size, full):
            raise BadLabelsError(
                f"{self.where(entry)}: labels are {size[1]} x {size[0]}, "
                f"and the photo {entry.photo.name} is {width} x {height}"
            )
        if mask is not None:
            return masks.resized(mask, full), None
        try:
            check_image_size(size[1], size[0])
            regions = [(s.code, masks.resized(s.raster(*size), full)) for s in shapes]
        except (LqdmError, ValueError) as error:
            raise BadLabelsError(f"{self.where(entry)}, {entry.photo.name}: {error}") from error
        if self.layout.format == "coco":  # it has no order, so small shapes go on top
            regions.sort(key=lambda region: -np.count_nonzero(region[1]))
        return paint(regions, full), regions

    def mask(self, entry: Entry) -> Array:
        data = self.files.read(entry.labels or entry.photo)
        where = self.where(entry)
        if self.layout.format == "lqds":
            return masks.read_first_channel(data, where)
        return masks.read_mask_codes(data, where, self._colours)

    def where(self, entry: Entry) -> str:
        return self.files.describe(entry.labels or entry.photo)


def _is_sideways(size: tuple[int, ...], full: tuple[int, ...]) -> bool:
    return masks.same_shape(size, full[::-1]) and not masks.same_shape(size, full)


def _relative(shape: Shape, size: tuple[int, ...]) -> Shape:
    if not isinstance(shape, Polygons) or shape.relative:
        return shape
    return replace(shape, parts=[part / size[::-1] for part in shape.parts], relative=True)


def paint(regions: Regions, size: tuple[int, ...]) -> Array:
    """Returns H x W codes, with later regions on top."""
    codes = np.zeros(size, np.uint8)
    for code, mask in regions:
        codes[mask] = code
    return codes
