"""Where a model file is, and what it says about itself. None of this needs torch."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from lqdm_core.errors import LqdmError
from lqdm_core.files import plainly_named
from lqdm_core.models.spec import Kinds, Marking, ModelSpec
from lqdm_core.validation import explain

FORMAT = "lqdm_ros.model"
FORMAT_VERSION = 4  # each only adds to the one before
SECOND = "second."  # begins the names of a second look's tensors
WEIGHTS = Path(__file__).parents[1] / "weights"
STARTERS = {
    "starter": WEIGHTS / "starter.safetensors",
    "starter_kinds": WEIGHTS / "starter_kinds.json",
    "starter_small": WEIGHTS / "starter_small.safetensors",
    "starter_large": WEIGHTS / "starter_large.safetensors",
}


def model_path(model: str | Path) -> Path:
    path = STARTERS.get(model) if isinstance(model, str) else None
    path = path or Path(model).expanduser()
    if not path.is_file():
        raise LqdmError(
            f"no model file at '{path}' (give the path of one, or {' or '.join(STARTERS)})"
        )
    return path


def describe(spec: ModelSpec) -> dict[str, str]:
    """Returns a file's metadata, in the oldest format that holds it, for older robots to open."""
    usual_area = Marking().core_area
    fields = spec.model_dump(mode="json")
    if spec.second_look and spec.second_look.kinds:
        version = FORMAT_VERSION
    elif spec.second_look or any(rule.core_area != usual_area for rule in spec.marking.values()):
        version = 3
        (fields["second_look"] or {}).pop("kinds", None)
    else:
        version = 2
        del fields["second_look"]
        for rule in fields["marking"].values():
            del rule["core_area"]
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return {"format": FORMAT, "format_version": str(version), "spec": text}


def names_of_look(names: Iterable[str], look: int) -> dict[str, str]:
    """Maps the names of one look's tensors, 0 being the first, to their names in the file."""
    return {
        name.removeprefix(SECOND): name for name in names if name.startswith(SECOND) == bool(look)
    }


def read_description(metadata: Mapping[str, str], path: Path) -> ModelSpec:
    if metadata.get("format") != FORMAT:
        raise LqdmError(f"{path} is not an lqdm_ros model file: it does not describe itself")
    version = metadata.get("format_version", "")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise LqdmError(f"{path} has format version {version!r}: upgrade lqdm_ros to open it")
    try:
        return ModelSpec.model_validate_json(metadata.get("spec", ""))
    except ValidationError as error:
        raise LqdmError(f"{path} has a damaged description: {explain(error)}") from error


@contextmanager
def open_model(path: Path, framework: str = "numpy") -> Iterator[tuple[ModelSpec, Any]]:
    """Yields its description, and the open safetensors file.

    A .json file holds only a head for kinds, and stands for the starter with that head.
    """
    is_kinds = path.suffix.lower() == ".json"
    weights = STARTERS["starter"] if is_kinds else path
    try:
        with plainly_named(weights) as plain, safe_open(plain, framework) as file:
            spec = read_description(file.metadata() or {}, weights)
            if is_kinds and spec.second_look:
                spec.second_look.kinds = _read_kinds(path)
            yield spec, file
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise LqdmError(
            f"{path} is damaged or is not a model file ({error}). "
            "An authors' checkpoint goes through `lqdm import` first"
        ) from error


def _read_kinds(path: Path) -> Kinds:
    try:
        return Kinds.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise LqdmError(f"{path} is damaged or is not a model file: {explain(error)}") from error
