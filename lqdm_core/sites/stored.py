"""Sites, hazards and the robot's last place, as rows of the store."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.layer import CELL
from lqdm_core.sites.floor_plan import FloorPlan
from lqdm_core.sites.hazards import HazardRecord
from lqdm_core.sites.site import Pose, Site, SiteInfo
from lqdm_core.sites.store import Row

ClearingBlocks = tuple[Array, Array]  # where Nav2 may hold marks: in odometry, and in the map
RECORD_FIELDS = [f.name for f in fields(HazardRecord) if f.name not in ("keys", "cells")]


class Place(NamedTuple):
    """Where the robot last was."""

    site: str  # its key
    boot: str
    stamp: int
    odom_frame: str
    odom_from_floor: Pose
    memory_from_odom: Pose


@dataclass
class Stored:
    sites: list[Site] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # of every cell's class_id
    clock: float = 0.0
    place: Place | None = None
    clearing_blocks: ClearingBlocks = (cells.NONE, cells.NONE)
    changes: dict[str, Any] = field(default_factory=dict)

    def class_ids(self, names: list[str]) -> Array:
        self.class_names += [name for name in names if name not in self.class_names]
        return np.array([self.class_names.index(name) for name in names], np.uint16)


def place_row(
    place: Place, site_clock: float, clock: float, clearing_blocks: ClearingBlocks
) -> Row:
    values = {"place": place._asdict(), "site_clock": site_clock, "clock": clock}
    return Row(values, dict(zip(("odom", "global"), clearing_blocks, strict=True)))


def plan_row(plan: FloorPlan) -> Row:
    values = asdict(plan)
    return Row(values, {"png": np.frombuffer(values.pop("png"), np.uint8)})


def hazard_row(record: HazardRecord, site: str, class_names: list[str]) -> Row:
    """Columns go by name, so that a later release can add one or drop one."""
    values = {name: getattr(record, name) for name in RECORD_FIELDS}
    columns = {"key": record.keys} | {name: record.cells[name] for name in CELL.names or ()}
    return Row(values | {"site": site, "class_names": class_names}, columns)


def from_rows(rows: dict[str, Row], resolution: float | None = None) -> Stored:
    """Hazards of another `resolution` are brought to it."""
    stored, sites = Stored(), dict[str, Site]()
    for name, (values, _) in rows.items():
        if name.startswith("site/"):
            site = sites[values["key"]] = Site(SiteInfo(**values))
            if plan := rows.get(f"plan/{site.info.key}"):
                site.plan = FloorPlan(**plan.fields, png=plan.columns["png"].tobytes())
    for name, (values, columns) in rows.items():
        if name.startswith("hazard/") and values["site"] in sites:
            table = np.zeros(len(columns["key"]), CELL)
            for column in columns.keys() & (CELL.names or ()):
                table[column] = columns[column]
            table["class_id"] = stored.class_ids(values["class_names"])[table["class_id"]]
            own = {key: values[key] for key in RECORD_FIELDS if key in values}
            own |= {"keys": columns["key"].copy(), "cells": table, "reports": tuple(own["reports"])}
            record = HazardRecord(**own)
            site = sites[values["site"]]
            site.put(record.moved(np.eye(4), resolution), save=False)
            site.info.clock = max(site.info.clock, record.seen)
            stored.clock = max(stored.clock, float(table["looked"].max()))
    if row := rows.get("place"):
        stored.place, stored.clock = Place(**row.fields["place"]), row.fields["clock"]
        stored.clearing_blocks = row.columns["odom"], row.columns["global"]
        if stored.place.site in sites:
            sites[stored.place.site].info.clock = row.fields["site_clock"]
    stored.sites = list(sites.values())
    stored.changes = rows["changes"].fields if "changes" in rows else {}
    return stored
