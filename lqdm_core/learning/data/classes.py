"""A dataset's class names, and what they mean to a model."""

from collections.abc import Iterable, Mapping, Sequence

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import LAYER_FOLDERS, MAX_CLASSES, UNLABELLED

IGNORED = ("__ignore__", "ignored")  # LabelMe's and CVAT's names for what is left unlabelled
JOINERS = dict.fromkeys((0x200C, 0x200D))  # unprintable, but part of Persian words and of emoji


def clean_class_name(name: object) -> str:
    """Returns it on one line, and fit for a terminal."""
    title = "" if name is None else " ".join(str(name).split())
    if not title or not title.translate(JOINERS).isprintable():
        raise LqdmError(f"the class name {title!r} is empty or holds a control character")
    return title


def is_background(name: str) -> bool:
    return name.strip("_").lower() in ("background", "bg")


class ClassList:
    """Gives each name an id as it is met."""

    def __init__(self, names: Sequence[str] = ("background",)) -> None:
        self.names = list(names)
        self._ids = {name.lower(): index for index, name in enumerate(names)}
        self._ids |= dict.fromkeys(IGNORED, UNLABELLED)

    def id_of(self, name: object) -> int:
        title = clean_class_name(name)
        if is_background(title):
            return 0
        if title.lower() not in self._ids:
            if len(self.names) == MAX_CLASSES:
                raise LqdmError(f"'{title}' is over the limit of {MAX_CLASSES} classes")
            self._ids[title.lower()] = len(self.names)
            self.names.append(title)
        return self._ids[title.lower()]


def common_names(lists: Mapping[str, list[str]]) -> list[str] | None:
    """Returns the class names that these files all give, or None if there are no files."""
    if not lists:
        return None
    first, *others = lists
    for other in others:
        if lists[other] != lists[first]:
            raise LqdmError(f"{first} and {other} list different classes: mend or remove one")
    return lists[first]


def to_model(
    theirs: list[str], ours: list[str], rename: Mapping[str, str], used: Iterable[int], named: bool
) -> dict[int, int]:
    """Returns a model's class id for each of a dataset's. `used` are those that label anything."""
    if unknown := rename.keys() - {"*", *theirs}:
        raise LqdmError(f"rename: it has no class {sorted(unknown)}")
    ids = {name.lower(): index for index, name in enumerate(ours)}
    targets = {
        index: rename.get(name, name if name.lower() in ids else rename.get("*", name))
        for index, name in list(enumerate(theirs))[1:]
    }
    mapping = {index: ids[name.lower()] for index, name in targets.items() if name.lower() in ids}
    unmatched = targets.keys() - mapping.keys()
    for index in set(used) & unmatched:
        target = targets[index]
        keeps_name = target == theirs[index]
        is_other_layer = target.lower() in LAYER_FOLDERS and ours[-1].lower() in LAYER_FOLDERS
        if keeps_name and is_other_layer and any(mapping.values()):
            mapping[index] = 0  # one set may label liquid, glass and floor together
        elif keeps_name and not is_other_layer and len(theirs) == len(ours) == 2:
            mapping[index] = 1  # with one class on each side, nothing else can be meant
        elif keeps_name and not named and index < len(ours):
            mapping[index] = index
        else:
            raise LqdmError(
                f"it has the class '{target}', and the model has only {', '.join(ours)}. "
                "Say what it is with rename ('*' stands for the rest)"
            )
    return dict.fromkeys(range(len(theirs)), 0) | mapping | {UNLABELLED: UNLABELLED}
