"""The hazard map on disk: a NumPy .npz with a JSON header. Loading runs no pickle.

A file holds *sheets*. Each is the confirmed cells of one run, and where its frame lay. The first
is the newest; any others are from maps that the robot has not been localised in since.
"""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, ValidationError

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.geometry import cells
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.validation import Strict, explain

SAVED_CELL = np.dtype(
    [
        ("key", "<i8"),
        ("unseen_for", "<f4"),
        ("farthest", "<f4"),
        ("nearest", "<f4"),
        ("footing", "<f4"),
        ("hazard", "<i4"),
        ("kind", "<u2"),
        ("lead", "i1"),
        ("guessed", "?"),
    ]
)
Pose = tuple[float, float, float]  # x, y and yaw


class Place(Strict):
    boot: str
    stamp: int
    map_frame: str
    global_frame: str
    static_map: str | None  # a checksum
    map_from_floor: Pose
    memory_from_map: Pose
    memory_from_global: Pose | None
    resolution: float = Field(ge=0.01, le=0.5)
    class_names: list[str]


class _Header(Strict):
    format: Literal["lqdm_ros.hazard_map"] = "lqdm_ros.hazard_map"
    format_version: Literal[1] = 1
    sheets: list[Place]


@dataclass
class Sheet:
    place: Place
    layers: dict[str, Array]  # of SAVED_CELL


@dataclass
class SavedMap:
    sheets: list[Sheet] = field(default_factory=list)
    # The blocks where Nav2 may still hold marks, in the map frame and in the global frame.
    erase_in_map: Array = field(default_factory=cells.NONE.copy)
    erase_in_global: Array = field(default_factory=cells.NONE.copy)


def save_map(path: Path, saved: SavedMap) -> None:
    header = _Header(sheets=[sheet.place for sheet in saved.sheets]).model_dump_json()
    arrays = {
        "header": np.frombuffer(header.encode(), np.uint8),
        "erase_in_map": saved.erase_in_map,
        "erase_in_global": saved.erase_in_global,
    }
    for number, sheet in enumerate(saved.sheets):
        arrays |= {f"{layer}_{number}": table for layer, table in sheet.layers.items()}
    with atomic_path(path, path.with_name(".partial")) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load_map(path: Path) -> SavedMap:
    try:
        with np.load(path, allow_pickle=False) as file:
            places = _Header.model_validate_json(file["header"].tobytes()).sheets
            sheets = [
                Sheet(place, {layer: file[f"{layer}_{number}"] for layer in HAZARD_LAYERS})
                for number, place in enumerate(places)
            ]
            erasers = [file[f"erase_in_{frame}"].astype(np.int64) for frame in ("map", "global")]
    except ValidationError as error:
        raise LqdmError(f"{path} is not a map that this release reads: {explain(error)}") from error
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError) as error:
        raise LqdmError(f"{path} is damaged: {error}") from error
    for sheet in sheets:
        for table in sheet.layers.values():
            if table.dtype != SAVED_CELL or (table["kind"] >= len(sheet.place.class_names)).any():
                raise LqdmError(f"{path} is damaged: its cells do not fit its header")
    return SavedMap(sheets, *erasers)
