"""Reads hazard_map.npz, format 1, in which earlier releases saved the map."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.mapping.layer import CELL, CONFIRMED
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.sites.hazards import HazardRecord, connected_parts
from lqdm_core.sites.site import Site, SiteInfo, site_name
from lqdm_core.sites.stored import Place, Stored

FILE_NAME = "hazard_map.npz"
COLUMNS = {"footing": "inset", "kind": "class_id", "lead": "class_votes"} | {
    name: name for name in ("farthest", "nearest", "hazard", "guessed")
}


def migrate(path: Path, resolution: float | None = None) -> Stored:
    try:
        with np.load(path, allow_pickle=False) as file:
            return _read(file, resolution)
    except Exception as error:  # a flipped bit makes zipfile and NumPy raise a dozen kinds
        raise LqdmError(f"{path} is damaged: {error!r}") from error


def _read(file: Any, resolution: float | None) -> Stored:
    """Each of its sheets is a site, and the first is where the robot last was."""
    header = json.loads(file["header"].tobytes())
    if header["format_version"] != 1:
        raise ValueError(f"format_version is {header['format_version']}")
    stored, taken = Stored(clearing_blocks=(file["erase_in_map"], file["erase_in_global"])), {0}
    for number, sheet in enumerate(header["sheets"]):
        tie = sheet["memory_from_global"]
        checksum = sheet["static_map"] if tie else None
        frame = sheet["global_frame" if tie else "map_frame"]
        site = Site(SiteInfo(frame, tie, site_name(checksum), checksum))
        for layer in HAZARD_LAYERS:
            saved = np.sort(file[f"{layer}_{number}"], order="key")
            table = _cells(saved, stored.class_ids(sheet["class_names"]))
            for rows in connected_parts(saved["key"]):
                own = table[rows]
                hazard = min(set(own["hazard"].tolist()) - taken, default=max(taken) + 1)
                taken.add(hazard)
                name = stored.class_names[np.bincount(own["class_id"]).argmax()]
                where = sheet["resolution"], saved["key"][rows], own
                record = HazardRecord(
                    hazard, layer, name, *where, float(own["seen"].max()), sheet["stamp"]
                )
                site.put(record.moved(np.eye(4), resolution))
        stored.sites.append(site)
        names = "boot", "stamp", "map_frame", "map_from_floor", "memory_from_map"
        stored.place = stored.place or Place(site.info.key, *(sheet[name] for name in names))
    return stored


def _cells(saved: Array, class_ids: Array) -> Array:
    table = np.zeros(len(saved), CELL)
    for old, new in COLUMNS.items():
        table[new] = saved[old]
    table["class_id"], table["evidence"] = class_ids[table["class_id"]], CONFIRMED
    table["seen"] = -saved["unseen_for"]
    return table
