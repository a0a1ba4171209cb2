"""What is saved of the map, as rows of the store, and how each released format is read."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_plan import FloorPlan
from lqdm_core.mapping.hazards.hazard import Cells, Hazard, State
from lqdm_core.mapping.hazards.site import Pose, Site, SiteInfo, site_name
from lqdm_core.mapping.settings import HAZARD_LAYERS

NPZ_FILE_NAME = "hazard_map.npz"
ClearingBlocks = tuple[Array, Array]  # where Nav2 may hold marks: in odometry, and in the map
HAZARD_FIELDS = [f.name for f in fields(Hazard) if f.name not in ("cells", "_shape")]


class Row(NamedTuple):
    fields: dict[str, Any]  # as JSON holds them
    columns: dict[str, Array]


Rows = dict[str, Row | None]  # None deletes


class Place(NamedTuple):
    """Where the robot last was."""

    site: str  # its key
    boot: str
    stamp: int
    odom_frame: str
    odom_from_floor: Pose
    anchor_from_odom: Pose
    odometer: float = 0.0
    pose_given_at: float = 0.0


@dataclass
class Stored:
    sites: list[Site] = field(default_factory=list)
    place: Place | None = None
    clearing_blocks: ClearingBlocks = (cells.NONE, cells.NONE)
    last_id: int = 0
    reports: dict[str, Any] = field(default_factory=dict)  # as `Reports.saved` gives them
    mountings: dict[str, Any] = field(default_factory=dict)  # self-calibration's, by camera


def hazard_row(hazard: Hazard, site: Site) -> Row:
    """Returns its fields and columns by name, so that a later release can add one or drop one."""
    values = {name: getattr(hazard, name) for name in HAZARD_FIELDS}
    return Row(values | {"site": site.info.key}, hazard.copy().cells._asdict())


def plan_row(plan: FloorPlan) -> Row:
    values = asdict(plan)
    png = values.pop("png")
    return Row(values, {"png": np.frombuffer(png, np.uint8)})


def place_row(place: Place, site_clock: float, clearing_blocks: ClearingBlocks) -> Row:
    in_odom, in_global = clearing_blocks
    values = {"place": place._asdict(), "site_clock": site_clock}
    return Row(values, {"odom": in_odom, "global": in_global})


def from_rows(rows: dict[str, Row], resolution: float | None = None) -> Stored:
    """Returns what the rows hold, with each hazard on a grid of that resolution."""
    sites = _sites(rows)
    for name, row in rows.items():
        if name.startswith(("hazard/", "erased/")) and row.fields["site"] in sites:
            _add_hazard(sites[row.fields["site"]], name, row, resolution)
    stored = Stored(list(sites.values()))
    if place := rows.get("place"):
        stored.place = Place(**_renamed(place.fields["place"]))
        stored.clearing_blocks = place.columns["odom"], place.columns["global"]
        if stored.place.site in sites:
            sites[stored.place.site].info.clock = place.fields["site_clock"]
    stored.reports = rows["changes"].fields if "changes" in rows else {}
    stored.mountings = rows["mountings"].fields if "mountings" in rows else {}
    hazards = [hazard for site in stored.sites for hazard in site.hazards.values()]
    numbers = [number for hazard in hazards for number in (hazard.id, *hazard.reports)]
    stored.last_id = max([stored.reports.get("last_id", 0), *numbers])
    return stored


def _sites(rows: dict[str, Row]) -> dict[str, Site]:
    """Returns each site by its key, with its floor plan and no hazards yet."""
    sites = {}
    for name, row in rows.items():
        if name.startswith("site/"):
            site = Site(SiteInfo(**_renamed(row.fields)))
            if plan := rows.get(f"plan/{site.info.key}"):
                site.plan = FloorPlan(**plan.fields, png=plan.columns["png"].tobytes())
            sites[site.info.key] = site
    return sites


def _add_hazard(site: Site, row_name: str, row: Row, resolution: float | None) -> None:
    is_format_1 = "state" not in row.fields
    hazard = _hazard(_from_format_1(row) if is_format_1 else row)
    hazard = hazard.moved(np.eye(4), resolution)
    site.info.clock = max(site.info.clock, hazard.seen)
    if row_name.startswith("erased/"):
        site.erased[hazard.id] = hazard
    else:
        site.put(hazard, save=is_format_1)


def _hazard(row: Row) -> Hazard:
    """Returns the row's hazard. A field that it lacks has its default, and a column is zero."""
    values = {name: row.fields[name] for name in HAZARD_FIELDS if name in row.fields}
    values["state"] = State(values["state"])
    for name in ("reports", "former_reports"):
        values[name] = tuple(values.get(name, ()))
    count = len(row.columns["keys"])
    columns = {
        name: row.columns.get(name, np.zeros((count, *empty.shape[1:])))
        for name, empty in Cells()._asdict().items()
    }
    return Hazard(cells=Cells(**columns), **values)


def _renamed(values: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields under today's names. Format 1 calls the anchor frame "memory"."""
    return {name.replace("memory_", "anchor_"): value for name, value in values.items()}


def _from_format_1(row: Row) -> Row:
    """Returns the row in today's format. The oldest files have ranges, and no bearings."""
    old, columns = row
    bearings = np.zeros(len(columns["key"]))
    if "sight" in columns:  # it was stored as complex numbers
        bearings = np.angle(columns["sight"]) + columns["heading"]
    nearest = np.nan_to_num(columns["nearest"], posinf=0)
    values = old | {
        "state": State.DISMISSED if old.get("dismissed") else State.ACTIVE,
        "largest_detection": len(nearest) * old["resolution"] ** 2,
        "largest_area": old.get("largest", 0.0),
    }
    return Row(
        values,
        {
            "keys": columns["key"],
            "sight": nearest[:, None] * np.column_stack((np.cos(bearings), np.sin(bearings))),
            "farthest": columns["farthest"],
            "floor_margin": columns["inset"],
            "detail": np.full((len(nearest), 2), np.nan),  # it was measured another way
        },
    )


def read_npz(path: Path, resolution: float | None = None) -> Stored:
    """Returns what a hazard_map.npz holds. Every hazard in it is yet to be saved."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return from_rows(_rows_of_npz(file), resolution)
    except Exception as error:  # a flipped bit makes zipfile and NumPy raise a dozen kinds
        raise LqdmError(f"{path} is damaged: {error!r}") from error


def _rows_of_npz(file: Any) -> dict[str, Row]:
    """Returns rows of format 1. Each sheet is a site, and the first is where the robot last was."""
    header = json.loads(file["header"].tobytes())
    if header["format_version"] != 1:
        raise ValueError(f"format_version is {header['format_version']}")
    rows: dict[str, Row] = {}
    taken_ids = {0}
    for number, sheet in enumerate(header["sheets"]):
        info = _npz_site(sheet)
        rows[f"site/{info.key}"] = Row(asdict(info), {})
        for layer in HAZARD_LAYERS:
            saved_cells = np.sort(file[f"{layer}_{number}"], order="key")
            for indices in _cluster(saved_cells["key"]):
                own_cells = saved_cells[indices]
                free_ids = set(own_cells["hazard"].tolist()) - taken_ids
                hazard_id = min(free_ids, default=max(taken_ids) + 1)
                taken_ids.add(hazard_id)
                identity = {"id": hazard_id, "layer": layer, "site": info.key}
                rows[f"hazard/{hazard_id}"] = _npz_hazard(identity, own_cells, sheet)
        if number == 0:
            rows["place"] = _npz_place(file, sheet, info.key)
    return rows


def _npz_site(sheet: dict[str, Any]) -> SiteInfo:
    anchor_from_global = sheet["memory_from_global"]
    if not anchor_from_global:
        return SiteInfo(sheet["map_frame"])
    checksum = sheet["static_map"]
    name = site_name(checksum)
    return SiteInfo(sheet["global_frame"], anchor_from_global, name, checksum=checksum)


def _npz_hazard(identity: dict[str, Any], own_cells: Array, sheet: dict[str, Any]) -> Row:
    values = {
        "class_name": sheet["class_names"][np.bincount(own_cells["kind"]).argmax()],
        "resolution": sheet["resolution"],
        "seen": -float(own_cells["unseen_for"].min()),
    }
    columns = {name: own_cells[name] for name in ("key", "nearest", "farthest")}
    return Row(identity | values, columns | {"inset": own_cells["footing"]})


def _npz_place(file: Any, sheet: dict[str, Any], site_key: str) -> Row:
    place = Place(
        site=site_key,
        boot=sheet["boot"],
        stamp=sheet["stamp"],
        odom_frame=sheet["map_frame"],
        odom_from_floor=sheet["map_from_floor"],
        anchor_from_odom=sheet["memory_from_map"],
    )
    return place_row(place, 0.0, (file["erase_in_map"], file["erase_in_global"]))


def _cluster(keys: Array) -> list[Array]:
    """Returns the indices of each hazard among a whole site's cells.

    Long gaps along each axis are shortened first, so that a large site needs no large image.
    """
    squeezed = []
    for indices in cells.unpack(keys).T:
        values, inverse = np.unique(indices, return_inverse=True)
        steps = np.diff(values, prepend=values[:1])
        squeezed.append(np.minimum(steps, 3).cumsum()[inverse])  # 3 still parts two hazards
    return cells.connected_parts(cells.pack(*squeezed), gap=1)
