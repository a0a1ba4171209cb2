"""One split of a dataset, checked from end to end before anything uses it."""

import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.data import labels as label_formats
from lqdm_core.data.files import DatasetFiles, clean_name
from lqdm_core.data.layouts import SPLITS, Entry, Format, find_layout
from lqdm_core.errors import LqdmError
from lqdm_core.limits import MAX_CLASSES, UNLABELLED
from lqdm_core.media.drawing import PALETTE
from lqdm_core.media.photos import read_photo
from lqdm_core.models.class_names import numbered_classes
from lqdm_core.validation import Strict


class DatasetSource(Strict):
    path: Path
    split: str | None = None  # "all" takes every photo
    format: Format = "auto"
    mask_folder: str | None = None
    rename: dict[str, str] = {}  # its class to the model's; "*" stands for the rest
    hard_list: Path | None = None  # names of the hard photos, one per line
    skip_bad_labels: bool = False


class Sample(NamedTuple):
    name: str
    rgb: Array
    labels: Array  # H x W uint8
    regions: list[Array] | None = None  # each polygon or box on its own, where there are any
    group: str | None = None  # "easy" or "hard"


class BadLabelsError(LqdmError):
    """The photo is fine, and its labels are not."""


class Dataset:
    def __init__(self, source: DatasetSource, default_split: str) -> None:
        self.source = source
        self.files = DatasetFiles(source.path.expanduser())
        self.layout = find_layout(self.files, source.format, source.mask_folder)
        self.split = self._choose_split(source.split, default_split)
        self.left_out = [why for split, why in self.layout.unpaired if self.split in ("all", split)]
        self.has_boxes = False
        self._merged = False
        self._hard = _read_names(source.hard_list) if source.hard_list else None

        found, faults = self._scan(
            [e for e in self.layout.entries if self.split in ("all", e.split)]
        )
        used = {code for _, counts in found for code in counts}
        self.class_names, self._table = self._decode_codes(used)
        self.entries: list[Entry] = []
        self._pixels: Counter[int] = Counter()
        for entry, counts in found:
            if unknown := sorted(counts.keys() - self._table.keys()):
                listed = ", ".join(map(label_formats.describe_code, unknown[:4]))
                faults.append(f"{self._where(entry)}: unknown {listed}")
            else:
                self.entries.append(entry)
                self._pixels.update(counts)
        if faults and not source.skip_bad_labels:
            raise LqdmError(
                f"{len(faults)} photos have bad labels. Mend them, or leave them out with "
                f"skip_bad_labels:{_bullets(faults)}"
            )
        self.left_out += faults
        if not self.entries:
            raise LqdmError(f"no usable photos in {source.path}{_bullets(self.left_out)}")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Sample:
        entry = self.entries[index]
        rgb, codes, regions = self._read(entry)
        labels = label_formats.recode(codes, self._table)
        kept = None if regions is None else [m for code, m in regions if self._table[code]]
        return Sample(str(entry.photo), rgb, labels, kept, self._group(entry))

    def use_classes(self, names: list[str]) -> None:
        """From now on, give labels as ids into a model's `names`."""
        rename = self.source.rename
        if strangers := rename.keys() - {"*", *self.class_names}:
            raise LqdmError(f"rename: {self.source.path} has no class {sorted(strangers)}")
        ids = {name.lower(): index for index, name in enumerate(names)}
        # With one class on each side, or no names to go by, ids are all that can be meant.
        nameless = self.layout.class_names is None or self.layout.format == "ade20k"
        by_id = len(self.class_names) == len(names) == 2 or nameless
        mapping = {0: 0, UNLABELLED: UNLABELLED}
        for index, name in list(enumerate(self.class_names))[1:]:
            target = rename.get(name, name if name.lower() in ids else rename.get("*", name))
            if target.lower() in ids:
                mapping[index] = ids[target.lower()]
            elif by_id and target == name and index < len(names):
                mapping[index] = index
            elif nameless and target == name and len(names) == 2 and self.layout.format == "yolo":
                mapping[index] = 1  # unnamed kinds of the one thing that the model finds
                self._merged = True
            else:
                raise LqdmError(
                    f"{self.source.path} has the class '{target}', and the model has only "
                    f"{', '.join(names)}. Say what it is with rename ('*' stands for the rest)"
                )
        self._table = {code: mapping[class_id] for code, class_id in self._table.items()}
        self.class_names = names

    def summary(self) -> str:
        shares: Counter[int] = Counter()
        for code, count in self._pixels.items():
            shares[self._table[code]] += count
        names = dict(enumerate(self.class_names)) | {UNLABELLED: "unlabelled"}
        listed = ", ".join(
            f"{names[i]} {n / shares.total():.1%}" for i, n in sorted(shares.items())
        )
        text = f"{self.source.path} [{self.split}]: {len(self)} photos, {self.layout.format} layout"
        if bare := sum(entry.labels is None for entry in self.entries):
            text += f", {bare} with no labels (all background)"
        text += f"\n  pixels: {listed}"
        if self._merged:
            text += f"\n  its classes have no names, so all count as {self.class_names[1]}"
        return text + (f"\n  left out:{_bullets(self.left_out)}" if self.left_out else "")

    def _choose_split(self, asked: str | None, default: str) -> str:
        present = {entry.split for entry in self.layout.entries}
        if asked == "all" or (asked is None and present <= {None}):
            return "all"
        split = SPLITS.get(asked or default, asked or default)
        if split not in present:
            has = ", ".join(sorted(name for name in present if name)) or "none"
            raise LqdmError(
                f"{self.source.path} has no '{split}' split (it has: {has}; 'all' takes all)"
            )
        return split

    def _scan(self, entries: list[Entry]) -> tuple[list[tuple[Entry, dict[int, int]]], list[str]]:
        """Each readable entry's pixels per code, and the faults of those with bad labels."""
        found, faults = [], []
        for entry in tqdm(entries, f"checking {self.source.path.name}", leave=False, disable=None):
            try:
                _, codes, regions = self._read(entry)
            except BadLabelsError as error:
                faults.append(str(error))
            except LqdmError as error:
                self.left_out.append(str(error))
            else:
                small = codes.max() < 256
                values, counts = (
                    (np.arange(256), np.bincount(codes.ravel(), minlength=256))
                    if small
                    else np.unique(codes, return_counts=True)
                )
                pixels = {code: 0 for code, _ in regions or ()}
                pixels.update(
                    zip(values[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True)
                )
                found.append((entry, dict(list(pixels.items())[:300])))
        return found, faults

    def _decode_codes(self, used: set[int]) -> tuple[list[str], dict[int, int]]:
        """The class names, and the class id of each code."""
        names = self.layout.class_names
        if names and self.layout.codes:
            return names, self.layout.codes
        marks = used - {0}
        is_masks = self.layout.format == "masks"
        if is_masks and len(marks) == 1 and len(names or "..") == 2 and max(marks) >= 128:
            return names or numbered_classes(2), {0: 0, max(marks): 1}  # white or a colour on black
        colours = {label_formats.colour_code(*rgb): i for i, rgb in enumerate(PALETTE.tolist())}
        ids = {colours.get(code, code) if code >= 256 else code for code in used}
        # With no list to check against, a gap in the ids is a sign of stray values.
        count = len(names) if names else _count_before_gap(ids, 0 if is_masks else MAX_CLASSES)
        table = {index: index for index in (*range(count), UNLABELLED)}
        table |= {code: i for code, i in colours.items() if code >= 256 and i < count}
        return names or numbered_classes(count), table

    def _read(self, entry: Entry) -> tuple[Array, Array, list[tuple[int, Array]] | None]:
        data, name = self.files.read(entry.photo), self.files.label(entry.photo)
        # The papers' loaders ignore EXIF rotation, so their masks fit the photo as stored.
        upright = self.layout.format not in ("lqds", "ade20k", "trans10k")
        rgb = read_photo(io.BytesIO(data), name, upright)
        try:
            codes, regions = self._read_labels(entry, *rgb.shape[:2])
        except LqdmError as error:
            raise BadLabelsError(str(error)) from error
        if codes.shape == rgb.shape[1::-1] != rgb.shape[:2]:
            rgb = read_photo(io.BytesIO(data), name, not upright)
        if codes.shape != rgb.shape[:2]:
            raise BadLabelsError(
                f"{self._where(entry)}: labels are {codes.shape[1]} x {codes.shape[0]}, "
                f"and the photo {entry.photo.name} is {rgb.shape[1]} x {rgb.shape[0]}"
            )
        return rgb, codes, regions

    def _read_labels(
        self, entry: Entry, height: int, width: int
    ) -> tuple[Array, list[tuple[int, Array]] | None]:
        where = self._where(entry)
        if entry.labels is None:
            regions = []
        elif entry.coco is not None:
            stated = (entry.coco.get("height", height), entry.coco.get("width", width))
            if stated not in ((height, width), (width, height)):
                raise LqdmError(f"{where}: gives {entry.photo.name} the wrong size, {stated[::-1]}")
            height, width = stated
            annotations, table = entry.coco["annotations"], entry.coco["codes"]
            regions = label_formats.coco_regions(annotations, table, height, width, where)
        elif self.layout.format == "yolo":
            shapes = label_formats.parse_yolo(self.files.text(entry.labels), where)
            self.has_boxes |= any(shape.is_box for shape in shapes)
            regions = [(shape.code, shape.raster(height, width)) for shape in shapes]
        else:
            return label_formats.read_mask_codes(self.files.read(entry.labels), where), None
        codes = np.zeros(
            (height, width), np.uint8 if len(self.layout.class_names or ()) < 256 else int
        )
        for code, region in regions:
            codes[region] = code
        return codes, regions

    def _where(self, entry: Entry) -> str:
        return self.files.label(entry.labels or entry.photo)

    def _group(self, entry: Entry) -> str | None:
        if self._hard is not None:
            return "hard" if {entry.photo.name, entry.photo.stem} & self._hard else "easy"
        return next((part for part in entry.photo.parts if part in ("easy", "hard")), None)


def _count_before_gap(ids: set[int], gap: int) -> int:
    count = 1
    for class_id in sorted(ids):
        if count <= class_id <= min(count + max(gap, 16), MAX_CLASSES - 1):
            count = class_id + 1
    return max(count, 2)


def _read_names(path: Path) -> set[str]:
    try:
        return {clean_name(line.strip()).name for line in path.read_text("utf-8-sig").splitlines()}
    except (OSError, UnicodeDecodeError) as error:
        raise LqdmError(f"cannot read {path}: {error}") from error


def _bullets(lines: list[str], most: int = 30) -> str:
    more = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n    {line}" for line in lines[:most] + more)
