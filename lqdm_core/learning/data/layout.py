"""What every format is read into, and the ways in which labels find their photos."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeVar
from urllib.parse import unquote

from lqdm_core.common.errors import LqdmError
from lqdm_core.learning.data.classes import ClassList
from lqdm_core.learning.data.files import Name, clean_name
from lqdm_core.learning.data.labels import MALFORMED, Shape, cause_of, is_stray_click

T = TypeVar("T")
Twins = Callable[[Name], list[str]]  # the keys that a photo's label file may have, best first
Format = Literal[
    "auto", "masks", "yolo", "coco", "labelme", "cvat", "voc", "dry", "lqds", "ade20k", "trans10k"
]
SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
SPLITS = {name: name for name in SPLIT_ALIASES.values()} | SPLIT_ALIASES


class StrayClickError(Exception):
    """This shape encloses nothing. The photo's other labels are good."""


@dataclass
class Entry:
    photo: Name
    labels: Name | None  # the file that holds them
    split: str | None
    shapes: list[Shape] | None = None  # None where `labels` is a mask
    size: tuple[int, int] | None = None  # the height and width that the shapes were drawn on
    fault: str | None = None  # why its labels cannot be used
    # Label Studio scales the points of the upright photo by the size of the stored one.
    is_from_label_studio: bool = False
    is_from_coco_annotator: bool = False  # which shows the stored pixels, however they lie
    strays: list[str] = field(default_factory=list)  # the parts that were dropped as stray clicks

    @contextmanager
    def parsing(self, part: str) -> Iterator[None]:
        """Turns what is wrong with this part of its labels into the entry's fault."""
        try:
            yield
        except StrayClickError:
            self.strays.append(part)
        except (LqdmError, *MALFORMED) as error:
            self.fault = self.fault or f"{part}: {cause_of(error)}"

    def add(self, shape: Shape) -> None:
        """Adds a shape, unless it is a stray click. Call it while `parsing`."""
        if is_stray_click(shape):
            raise StrayClickError
        self.shapes = [*(self.shapes or ()), shape]

    def set_size(self, height: str | float | None, width: str | float | None) -> None:
        size = int(float(height or 0)), int(float(width or 0))
        self.size = size if min(size) > 0 else None  # tools write 0 or null when they do not know


@dataclass
class Layout:
    format: Format
    entries: list[Entry] = field(default_factory=list)
    class_names: list[str] | None = None  # None: as many as the labels use
    codes: dict[int, int] | None = None  # label code to class id, where the format fixes it
    is_model_labelled: bool = False  # by us, and untouched since
    sources: set[Name] = field(default_factory=set)  # files read, beside the entries' own
    # Each of these is a split (None for all of them) and a reason.
    left_out: list[tuple[str | None, str]] = field(default_factory=list)
    faults: list[tuple[str | None, str]] = field(default_factory=list)

    def leave_out(self, name: Name, reason: str, split: str | None = None) -> None:
        self.left_out.append((split or split_of(name), f"{name}: {reason}"))
        self.sources.add(name)


def split_named(word: str) -> str | None:
    return SPLITS.get(re.sub(r"\d+$", "", word.lower()))


def split_of(name: Name) -> str | None:
    return next(filter(None, map(split_named, reversed(name.parent.parts))), None)


def key(name: Name) -> str:
    return str(name.with_suffix("")).lower()


def sibling(photo: Name, folder: str, instead_of: str = "images") -> str | None:
    """Returns the key of the photo's twin: the last `images` in its path becomes `folder`."""
    before, found, after = f"/{key(photo)}".rpartition(f"/{instead_of}/")
    return f"{before}/{folder.lower()}/{after}".removeprefix("/") if found else None


def lies_under(name: Name, folder: str) -> bool:
    """Returns whether a folder on its path has that name, in any letter case."""
    return f"/{folder.lower().strip('/')}/" in f"/{key(name)}"


def pair(layout: Layout, photos: list[Name], labels: list[Name], twins: Twins) -> list[Name]:
    """Gives each photo the first label file that has one of its `twins` for a key.

    Label files that are left over are named. Returns the photos that have none.
    """
    by_key = {key(name): name for name in labels}
    claims: dict[Name | None, list[Name]] = defaultdict(list)
    for photo in photos:
        best = next((by_key[twin] for twin in twins(photo) if twin in by_key), None)
        claims[best].append(photo)
    for label in labels:
        owners = claims[label]
        if len(owners) == 1:
            layout.entries.append(Entry(owners[0], label, split_of(owners[0])))
        elif owners:
            layout.leave_out(label, f"{' and '.join(map(str, owners))} would both take it")
        else:
            layout.leave_out(label, "no photo goes with these labels")
    return claims[None]


class PhotoFinder:
    """Label files name photos by paths that held on the machine where they were made."""

    def __init__(self, photos: list[Name]) -> None:
        self._by_name = defaultdict(list)
        self._by_key = defaultdict(list)
        for photo in photos:
            for tail in {photo.name, "/".join(photo.parts[-2:])}:
                self._by_name[tail.lower()].append(photo)
            self._by_key[key(photo)].append(photo)

    def twins(self, labels: Name) -> list[Name]:
        """Returns the photos whose names differ from this one in suffix alone."""
        return self._by_key.get(key(labels), [])

    def named(self, written: str, labels: Name, split: str | None) -> list[Name]:
        """Returns the photos that best fit a path written in `labels`. Only one is an answer."""
        wanted = clean_name(written)
        found = self._ending_as(wanted)
        if not found:  # Label Studio may give an address
            wanted = clean_name(unquote(written.rpartition("?d=")[2]))
            found = self._ending_as(wanted)
        fits = {
            photo: (
                _shared(photo.parts[::-1], wanted.parts[::-1]),
                split_of(photo) == split,
                _shared(photo.parts, labels.parts),
                "images" in photo.parts,
            )
            for photo in found
            if split is None or split_of(photo) in (None, split)
        }
        best = max(fits.values(), default=None)
        return [photo for photo, fit in fits.items() if fit == best]

    def _ending_as(self, wanted: Name) -> list[Name]:
        """Returns the photos with its folder and name, or else with its name."""
        unhashed = re.sub(r"^[0-9a-f]{8}(-|__)", "", wanted.name)  # Label Studio adds a hash
        for tail in ("/".join(wanted.parts[-2:]), wanted.name, unhashed):
            if found := self._by_name.get(tail.lower()):
                return found
        return []


class ShapeLayoutBuilder:
    """Collects the photos and classes of a format whose labels are shapes."""

    def __init__(self, format: Format, photos: list[Name]) -> None:
        self.layout = Layout(format)
        self.classes = ClassList()
        self.finder = PhotoFinder(photos)
        self._photos = photos

    def add(self, found: list[Name], written: str, labels: Name, split: str | None) -> Entry | None:
        """Returns a new entry with no shapes yet, if just one photo was `found` for the labels."""
        if len(found) != 1:
            count = "several photos fit" if found else "no photo goes with"
            self.layout.leave_out(labels, f"{count} its labels of {written}", split)
            return None
        self.layout.entries.append(Entry(found[0], labels, split or split_of(found[0]), shapes=[]))
        return self.layout.entries[-1]

    def parse_each(self, names: list[Name], parse: Callable[[Name], T]) -> Iterator[tuple[Name, T]]:
        """Yields each photo's own label file, parsed. One that fails is only that photo's fault."""
        for name in names:
            try:
                yield name, parse(name)
            except LqdmError as error:
                self.layout.faults.append((split_of(name), str(error)))
                self.layout.sources.add(name)

    def finish(self) -> Layout | None:
        layout = self.layout
        if not (layout.entries or layout.sources):
            return None
        # No one may have looked at these, so they do not count as dry.
        for photo in sorted(set(self._photos) - {entry.photo for entry in layout.entries}):
            layout.leave_out(photo, "no labels mention it")
        layout.class_names = self.classes.names
        return layout


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """Returns how many parts they begin with in common."""
    same = [a == b for a, b in zip(one, other, strict=False)]
    return [*same, False].index(False)
