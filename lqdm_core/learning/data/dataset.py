"""One split of a dataset, checked from end to end before anything uses it."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.validation import Strict
from lqdm_core.learning.data import classes
from lqdm_core.learning.data import labels as masks
from lqdm_core.learning.data.files import DatasetFiles, clean_name
from lqdm_core.learning.data.formats.masks import (
    COLOUR_NAME,
    decode,
    foreground_codes,
    named_colours,
)
from lqdm_core.learning.data.labels import without_outlined_boxes
from lqdm_core.learning.data.layout import SPLITS, Entry, Format
from lqdm_core.learning.data.reader import BadLabelsError, EntryReader, paint
from lqdm_core.learning.data.recognise import find_layout
from lqdm_core.segmentation.models.spec import HEADS, numbered_classes

LOST_BRUSHES = (
    "Label Studio's COCO and YOLO exports drop brush strokes: export as 'Brush labels to COCO'."
)
TURNED_IN_DOUBT = (
    "EXIF turns these photos, and their labels are taken to lie on them as viewers show them. If "
    "your tool showed them unturned, remove their orientation tags:"
)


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


class Dataset:
    def __init__(self, source: DatasetSource, default_split: str) -> None:
        self.source = source
        self.files = DatasetFiles(source.path.expanduser())
        layout = find_layout(self.files, source.format, source.mask_folder)
        self.layout = layout
        self.split = self._choose_split(source.split, default_split)
        self.left_out = [why for split, why in layout.left_out if self._concerns(split)]
        if self.split != "all":
            strays = (entry.photo for entry in layout.entries if entry.split is None)
            self.left_out += [f"{photo}: is in no split" for photo in strays]
        self._has_merged_classes = False
        self._unused_classes: list[str] = []
        self._hard = _read_names(source.hard_list) if source.hard_list else None
        self._reader = EntryReader(self.files, layout)
        for entry in layout.entries:
            if entry.shapes:
                entry.shapes = without_outlined_boxes(entry.shapes)

        faults = [why for split, why in layout.faults if self._concerns(split)]
        found = self._scan([e for e in layout.entries if self.split in ("all", e.split)], faults)
        self.class_names, self._table = self._decode_codes([set(counts) for _, counts in found])
        self.entries: list[Entry] = []
        self._pixels: Counter[int] = Counter()  # by code
        self._keep_usable(found, faults)
        if not (layout.faults or layout.is_model_labelled):
            self._refuse_lost_shapes()
        self._boxed = [e.photo for e in self.entries if any(s.is_box for s in e.shapes or ())]

    @property
    def has_boxes(self) -> bool:
        return bool(self._boxed)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Sample:
        entry = self.entries[index]
        rgb, codes, regions = self._reader.read(entry)
        kept = None
        if regions is not None:
            # A class that is background to this model, as floor is to liquid, hides no other.
            regions = [(code, mask) for code, mask in regions if self._table[code] or not code]
            codes = paint(regions, rgb.shape[:2])
            kept = [mask for code, mask in regions if self._table[code] not in (0, UNLABELLED)]
        labels = masks.recode(codes, self._table)
        return Sample(str(entry.photo), rgb, labels, kept, self._group(entry))

    def use_classes(self, names: list[str]) -> None:
        """Makes it give its labels as ids into a model's `names`."""
        rename = {k: v for k, v in self.source.rename.items() if not re.fullmatch(COLOUR_NAME, k)}
        has_names = self.layout.class_names is not None
        if not has_names and self.layout.format == "yolo" and len(names) == 2:
            # Unnamed kinds of the one thing that the model finds.
            self._has_merged_classes = len(self.class_names) > 2 and "*" not in rename
            rename = {"*": names[1], **rename}
        used = {self._table[code] for code in self._pixels}
        named = has_names and self.layout.format != "ade20k"
        try:
            mapping = classes.to_model(self.class_names, names, rename, used, named)
        except LqdmError as error:
            raise LqdmError(f"{self.source.path}: {error}") from error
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
        if bare := [entry for entry in self.entries if entry.labels is None]:
            text += f", {len(bare)} with no labels (all background)"
        text += f"\n  pixels: {listed}"
        if self._boxed:
            text += f"\n  {len(self._boxed)} photos have boxes, such as {self._boxed[0]}"
        if unused := self._unused_classes:
            text += f"\n  warning: no shape is of the class {', '.join(unused)}. {LOST_BRUSHES}"
        if turned := sorted(map(str, self._reader.turned_in_doubt)):
            text += f"\n  warning: {TURNED_IN_DOUBT}{_bullets(turned)}"
        if self._has_merged_classes:
            text += f"\n  its classes have no names, so all count as {self.class_names[1]}"
        if self.left_out:
            text += f"\n  left out:{_bullets(self.left_out)}"
        return printable(text)

    def _keep_usable(self, found: list[tuple[Entry, dict[int, int]]], faults: list[str]) -> None:
        """Keeps the entries whose codes are all known. Any fault stops it, unless it may skip."""
        remedy = ""
        for entry, counts in found:
            if unknown := sorted(counts.keys() - self._table.keys()):
                listed = ", ".join(map(masks.describe_code, unknown[:4]))
                faults.append(f"{self._reader.where(entry)}: unknown {listed}")
                remedy = _colour_remedy(unknown[0]) if entry.shapes is None else ""
            else:
                self.entries.append(entry)
                self._pixels.update(counts)
        if faults and not self.source.skip_bad_labels:
            raise LqdmError(
                f"{len(faults)} photos have bad labels. Mend them, or leave them out with "
                f"skip_bad_labels:{_bullets(faults)}{remedy}"
            )
        self.left_out += faults
        if not self.entries:
            raise LqdmError(f"no usable photos in {self.source.path}{_bullets(self.left_out)}")

    def _refuse_lost_shapes(self) -> None:
        """Refuses an export that dropped its labels, which would pass for a set of dry photos."""
        entries = self.layout.entries
        names = self.layout.class_names or []
        if any(entry.shapes is None or entry.fault for entry in entries):
            return
        used = {shape.code for entry in entries for shape in entry.shapes or ()}
        self._unused_classes = [name for code, name in enumerate(names) if code not in {0, *used}]
        if self._unused_classes and not used:
            raise LqdmError(
                f"{self.source.path} names the classes {', '.join(names[1:])}, and has no shape at "
                f"all. {LOST_BRUSHES} If all its photos are dry, set format to dry"
                + _bullets([line for entry in entries for line in self._stray_clicks(entry)])
            )

    def _stray_clicks(self, entry: Entry) -> list[str]:
        where = self._reader.where(entry)
        return [f"{where}, {part}: a stray click on {entry.photo.name}" for part in entry.strays]

    def _concerns(self, split: str | None) -> bool:
        return split is None or self.split in ("all", split)

    def _choose_split(self, asked: str | None, default: str) -> str:
        present = {entry.split for entry in self.layout.entries}
        needs_no_choice = asked is None and present == {None}
        if asked == "all" or needs_no_choice or not present:
            return "all"
        split = SPLITS.get(asked or default, asked or default)
        if split not in present:
            has = ", ".join(sorted(name for name in present if name)) or "none"
            reasons = [
                why for own, why in self.layout.left_out + self.layout.faults if own == split
            ]
            raise LqdmError(
                f"{self.source.path} has no '{split}' split (it has: {has}; 'all' takes all)"
                + _bullets(reasons)
            )
        return split

    def _scan(self, entries: list[Entry], faults: list[str]) -> list[tuple[Entry, dict[int, int]]]:
        """Returns each readable entry's pixels per code. Those with bad labels go to `faults`."""
        found = []
        title = printable(f"checking {self.source.path.name}")
        for entry in tqdm(entries, title, leave=False, disable=None):
            try:
                _, codes, regions = self._reader.read(entry)
            except BadLabelsError as error:
                faults.append(str(error))
            except LqdmError as error:
                self.left_out.append(str(error))
            else:
                hidden = {code: 0 for code, _ in regions or ()}
                found.append((entry, hidden | masks.count_codes(codes)))
                if empty := len([mask for _, mask in regions or () if not mask.any()]):
                    self.left_out.append(f"{entry.photo}: {empty} of its shapes cover no pixel")
                self.left_out += self._stray_clicks(entry)
        return found

    def _decode_codes(self, used: list[set[int]]) -> tuple[list[str], dict[int, int]]:
        """Returns the class names and each code's class id, given the codes of each photo."""
        layout = self.layout
        names = layout.class_names
        if names and layout.codes:
            return self._with_colours(names, layout.codes)
        if any(entry.shapes is not None for entry in layout.entries):
            codes = [shape.code for entry in layout.entries for shape in entry.shapes or ()]
            names = names or numbered_classes(max([1, *codes]) + 1)
            return names, {code: code for code in (*range(len(names)), UNLABELLED)}
        return self._decode_mask_codes(used)

    def _decode_mask_codes(self, used: list[set[int]]) -> tuple[list[str], dict[int, int]]:
        """Returns the same, for masks whose format does not fix their codes."""
        layout = self.layout
        names = layout.class_names
        if names and not classes.is_background(self.source.rename.get(names[0], names[0])):
            raise LqdmError(
                f"{self.source.path}: its first class is '{names[0]}', and id 0 is background. "
                "Put background first in its list or, if that is what it is, rename it so"
            )
        if foreground_codes(used) == {255}:
            # That is white on black, unless another split shows that it means unlabelled.
            for entry in layout.entries:
                if self.split not in ("all", entry.split):
                    with suppress(LqdmError):  # whoever reads that split is told
                        used.append(set(masks.count_codes(self._reader.mask(entry))) & {1, 255})
        colours = named_colours(self.source.rename).keys()
        used = [codes - colours for codes in used]
        if colours and not names and not foreground_codes(used):
            names = ["background"]  # the colours name all the rest
            layout.class_names = names
        try:
            return self._with_colours(*decode(names, used))
        except LqdmError as error:
            raise LqdmError(f"{self.source.path}: {error}") from error

    def _with_colours(
        self, names: list[str], table: dict[int, int]
    ) -> tuple[list[str], dict[int, int]]:
        """Returns the names and the table, with the classes that `rename` gives to colours."""
        found = classes.ClassList(names)
        colours = named_colours(self.source.rename)
        return found.names, table | {code: found.id_of(name) for code, name in colours.items()}

    def _group(self, entry: Entry) -> str | None:
        if self._hard is not None:
            return "hard" if {entry.photo.name, entry.photo.stem} & self._hard else "easy"
        return next((part for part in entry.photo.parts if part in ("easy", "hard")), None)


def _colour_remedy(code: int) -> str:
    if code >= masks.COLOUR:
        colour = f"#{code - masks.COLOUR:06x}"
    elif code <= 255:
        colour = f"#{code:02x}{code:02x}{code:02x}"  # a grey level
    else:
        return ""
    return f"\nIf a colour is a class, name it with rename, as in --rename '{colour}=liquid'"


def _read_names(path: Path) -> set[str]:
    try:
        return {clean_name(line.strip()).name for line in path.read_text("utf-8-sig").splitlines()}
    except (OSError, UnicodeDecodeError) as error:
        raise LqdmError(f"cannot read {path}: {error}") from error


def _bullets(lines: list[str], limit: int = 30) -> str:
    more = [f"and {len(lines) - limit} more"] if len(lines) > limit else []
    return "".join(f"\n    {line}" for line in lines[:limit] + more)


def head_folders(source: DatasetSource) -> tuple[list[str], bool]:
    """Returns the heads that have a folder of masks, and whether there may be other labels too."""
    names = DatasetFiles(source.path.expanduser()).names
    heads = [head for head in HEADS if any(f"{head}_masks" in name.parts for name in names)]
    explained = {"images", "depth", "poses", *(f"{head}_masks" for head in heads)}
    has_other_files = any(explained.isdisjoint(name.parts) for name in names)
    return heads, has_other_files or not heads


def open_layer(source: DatasetSource, split: str, layer: str) -> Dataset:
    """Returns the labels of the layer's own folder if there is one, and else the only labels."""
    if source.mask_folder is None and layer in head_folders(source)[0]:
        source = source.model_copy(update={"mask_folder": f"{layer}_masks"})
    return Dataset(source, split)


def head_named_by(dataset: Dataset) -> str | None:
    """Returns the head that a dataset's labels say they are for, if they say."""
    names = [name.lower() for name in dataset.class_names[1:]]
    for head in HEADS:
        if dataset.source.mask_folder == f"{head}_masks" or names == [head]:
            return head
    return "glass" if names == ["things", "stuff"] else None


def use_head_classes(dataset: Dataset, names: list[str]) -> None:
    """Gives the dataset a head's classes. If it has one, all that is not renamed becomes that."""
    rename = {"*": names[1], **dataset.source.rename} if len(names) == 2 else dataset.source.rename
    dataset.source = dataset.source.model_copy(update={"rename": rename})
    dataset.use_classes(names)
