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
from lqdm_core.models.spec import Marking, ModelSpec
from lqdm_core.validation import explain

FORMAT = "lqdm_ros.model"
FORMAT_VERSION = 3  # each only adds to the one before
SECOND = "second."  # begins the names of a second look's tensors
STARTERS = {
    name: Path(__file__).parents[1] / "weights" / f"{name}.safetensors"
    for name in ("starter", "starter_small", "starter_large")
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
    """The metadata that a safetensors or ONNX file carries."""
    usual_area = Marking().core_area
    fields = spec.model_dump(mode="json")
    if spec.second_look or any(rule.core_area != usual_area for rule in spec.marking.values()):
        version = FORMAT_VERSION
    else:  # it needs nothing that version 3 adds, so robots on 0.3.0 can open it too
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
    """Its description, and the open safetensors file."""
    try:
        with plainly_named(path) as plain, safe_open(plain, framework) as file:
            yield read_description(file.metadata() or {}, path), file
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise LqdmError(
            f"{path} is damaged or is not a model file ({error}). "
            "An authors' checkpoint goes through `lqdm import` first"
        ) from error
