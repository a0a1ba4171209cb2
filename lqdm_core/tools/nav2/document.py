"""A parameter file that is edited in place, keeping its comments, order and spelling."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarbool import ScalarBoolean

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.ros_parameters import join, leaves, load
from lqdm_core.tools.nav2.robot import NodeParameters

BOOLEAN = "tag:yaml.org,2002:bool"
FLUSH_LIST = re.compile(rb"^( +)\w+:\s*\n\1- ", re.M)  # whose dashes stand under their key


class Document:
    """Several files, joined into one. `changes` lists what was changed, by node and reason."""

    def __init__(self, paths: list[Path]) -> None:
        self._yaml = YAML()
        self._yaml.Constructor = _Constructor
        self._yaml.Representer = _Representer
        self._yaml.preserve_quotes = True
        self._yaml.width = 4096  # so that no line is folded
        if not FLUSH_LIST.search(paths[0].read_bytes()):
            self._yaml.indent(mapping=2, sequence=4, offset=2)
        root, self.repeated_keys = join(node for path in paths for node in self._compose(path))
        self.content = root and self._yaml.constructor.construct_document(root)
        self.changes: dict[tuple[str, str], list[str]] = {}

    def _compose(self, path: Path) -> list[Any]:
        load(path)  # which refuses what ROS would
        try:
            documents = list(self._yaml.compose_all(path.read_text("utf-8-sig")))
        except (YAMLError, UnicodeDecodeError) as error:
            raise LqdmError(f"cannot read {path}: {error}") from error
        for root in documents:
            _give_heading_to_first_key(root)
        return documents

    def text(self) -> str:
        text = io.StringIO()
        self._yaml.dump(self.content, text)
        return text.getvalue()

    def node(self, name: str) -> NodeParameters:
        return NodeParameters(self.content, name)

    def set(self, node: str, name: str, value: Any, why: str) -> None:
        old = self.node(node).get(name)
        if old == value:
            return
        self.changes.setdefault((node, why), []).append(_describe_change(name, old, value))
        holder, key = self._place(node, name)
        if isinstance(value, list) and isinstance(holder.get(key), CommentedSeq):
            _update_list(holder[key], value)
        elif key in holder:
            holder[key] = value
        else:
            _insert(holder, key, _flow_list(value) if isinstance(value, list) else value)

    def add_block(self, node: str, block: str, values: dict[str, Any], why: str) -> None:
        """Sets those of `values`, by dotted name under `block`, that the user has not set."""
        present = self.node(node).values()
        before = self.changes.get((node, why), []).copy()
        for name, value in values.items():
            if name not in present:
                self.set(node, name, value, why)
        if not any(name in present for name in values):
            self.changes[node, why] = [*before, f"{block} is new"]

    def _place(self, node: str, name: str) -> tuple[Any, str]:
        """Returns the mapping that holds a parameter, or is to hold it, and its key there."""
        holder = self.node(node).section
        if not isinstance(holder, CommentedMap):
            holder = CommentedMap()
            self.content[node] = CommentedMap(ros__parameters=holder)
        for found, owner, key in reversed(list(leaves(holder))):  # of two spellings, the last wins
            if found == name:
                return owner, key
        *groups, key = name.split(".")
        for group in groups:
            if not isinstance(holder.get(group), dict):
                _insert(holder, group, CommentedMap())
            holder = holder[group]
        return holder, key


def _describe_change(name: str, old: Any, new: Any) -> str:
    if isinstance(new, list):
        added = ", ".join(item for item in new if item not in (old or ()))
        return f"{name} gains {added}" if old and added else f"{name}: [{', '.join(new)}]"
    return f"{name}: {new}" if old is None else f"{name}: {new}, was {old}"


def _give_heading_to_first_key(root: Any) -> None:
    """Moves a file's opening comment off its root, since joining keeps only the first root."""
    if root.id == "mapping" and root.value and root.comment:
        first_key, _ = root.value[0]
        first_key.comment = first_key.comment or root.comment[:2]
        root.comment = [None, None, *root.comment[2:]]


def _insert(mapping: Any, key: str, value: Any) -> None:
    """Inserts after the last entry with no comment, so that each comment keeps its place."""
    places = [
        index + 1
        for index, (name, old) in enumerate(mapping.items())
        if not (_is_commented(old) or name in mapping.ca.items)
    ]
    mapping.insert(max(places, default=0), key, value)


def _is_commented(value: Any) -> bool:
    if not isinstance(value, CommentedMap | CommentedSeq):
        return False
    children = value.values() if isinstance(value, dict) else value
    return bool(value.ca.items or value.ca.comment or any(map(_is_commented, children)))


def _update_list(old: CommentedSeq, new: list[str]) -> None:
    """Refills the list. Names keep their quotes and comments; new ones are quoted as the first."""
    quoted = type(old[0]) if old else str
    spelt = {name: name for name in old}
    comments = {old[index]: comment for index, comment in old.ca.items.items()}
    del old[:]
    old.extend(spelt.get(name, quoted(name)) for name in new)
    old.ca.items.clear()
    old.ca.items.update({new.index(name): comment for name, comment in comments.items()})


def _flow_list(names: list[str]) -> CommentedSeq:
    sequence = CommentedSeq(names)
    sequence.fa.set_flow_style()
    return sequence


class _SpeltBoolean(ScalarBoolean):
    """Nav2's files have both True and true, and ruamel.yaml would respell the first."""

    spelling: str


class _Constructor(RoundTripConstructor):
    def boolean(self, node: Any) -> _SpeltBoolean:
        value = _SpeltBoolean(bool(self.construct_yaml_bool(node)), anchor=node.anchor)
        value.spelling = node.value
        return value


class _Representer(RoundTripRepresenter):
    def boolean(self, value: _SpeltBoolean) -> Any:
        return self.represent_scalar(BOOLEAN, value.spelling, anchor=value.yaml_anchor())


_Constructor.add_constructor(BOOLEAN, _Constructor.boolean)
_Representer.add_representer(_SpeltBoolean, _Representer.boolean)
