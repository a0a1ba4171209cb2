"""Reads ROS parameter files as ROS does. It needs only PyYAML, since `ros2 launch` uses it too."""

from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

import yaml

from lqdm_core.common.errors import LqdmError

LAYOUT = (
    "parameters go under a node's name, such as '/**/hazard_node:', and then 'ros__parameters:', "
    "with two underscores"
)


def load(path: Path) -> Any:
    """Returns the file's nested mappings, once their layout is known to be ROS's."""
    try:
        with path.open("rb") as file:
            root, _ = join(yaml.compose_all(file, yaml.SafeLoader))
        content = root and yaml.SafeLoader("").construct_document(root)
        list(sections(content))  # which refuses any other layout
    except (yaml.YAMLError, LqdmError) as error:
        raise LqdmError(f"cannot read {path}: {error}") from error
    return content


def join(documents: Iterable[Any]) -> tuple[Any, list[str]]:
    """Returns one YAML node for all the documents' nodes, and the keys that were repeated.

    As in ROS, repeated blocks add up, and of repeated values the last counts. The nodes may be
    PyYAML's or ruamel.yaml's.
    """
    root = None
    for document in documents:
        if document.value:
            root = _overlaid(root, document)
    if root is None:
        return None, []
    return root, list(dict.fromkeys(_join_repeats(root, "")))


def _overlaid(earlier: Any, later: Any) -> Any:
    """Returns a node with the entries of both mappings, or else the later value."""
    if not (earlier and earlier.id == later.id == "mapping"):
        return later
    both = copy(earlier)  # an alias may share the original
    both.value = earlier.value + later.value
    return both


def _join_repeats(node: Any, path: str) -> Iterator[str]:
    """Joins the values of repeated keys, in place, and yields each such key's path."""
    if node.id != "mapping":
        return
    kept: dict[str, tuple[Any, Any]] = {}
    for key, value in node.value:
        name = str(key.value)
        if name in kept:
            yield f"{path}{name}"
            key, earlier = kept[name]
            value = _overlaid(earlier, value)
        kept[name] = key, value
    node.value = list(kept.values())
    for name, (_, value) in kept.items():
        yield from _join_repeats(value, f"{path}{name}/")


def sections(content: Any, node: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each node's name, as in /robot1/amcl or /**, and its ros__parameters."""
    if not isinstance(content, dict | None):
        where = (
            f"'{node[1:]}' is outside any ros__parameters" if node else "it is no parameter file"
        )
        raise LqdmError(f"{where}: {LAYOUT}")
    for key, child in (content or {}).items():
        if key != "ros__parameters":
            yield from sections(child, f"{node}/{str(key).strip('/')}")
        elif not node:
            raise LqdmError(f"ros__parameters has no node's name above it: {LAYOUT}")
        elif isinstance(child, dict | None):
            yield node, {} if child is None else child
        else:
            raise LqdmError(f"'{child}' is not 'name: value', with a space after the colon")


def leaves(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yields each parameter's dotted name, the mapping that holds it, and its key there."""
    for key, value in section.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", section, key


def flat(section: dict[str, Any]) -> dict[str, Any]:
    """Returns the values by dotted name, which is how ROS reads nested keys."""
    return {name: holder[key] for name, holder, key in leaves(section)}
