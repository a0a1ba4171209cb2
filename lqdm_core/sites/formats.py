"""What is saved of the map, as rows of the store, and how each released format is read."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_plan import FloorPlan
from lqdm_core.mapping.hazard import Cells, Hazard, State
from lqdm_core.mapping.site import Pose, Site, SiteInfo, site_name
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.sites.store import Row

NPZ_FILE_NAME = "hazard_map.npz"
ClearingBlocks = tuple[Array, Array]  # where Nav2 may hold marks: in odometry, and in the map
HAZARD_FIELDS = [f.name for f in fields(Hazard) if f.name not in ("cells", "_shape")]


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
    mountings: dict[str, Any] = field(
        default_factory=dict
    )  # by camera: what self-calibration found


def hazard_row(hazard: Hazard, site: Site) -> Row:
    """Fields and columns go by name, so that a later release can add one or drop one."""
    values = {name: getattr(hazard, name) for name in HAZARD_FIELDS}
    return Row(values | {"site": site.info.key}, hazard.copy().cells._asdict())


def plan_row(plan: FloorPlan) -> Row:
    values = asdict(plan)
    return Row(values, {"png": np.frombuffer(values.pop("png"), np.uint8)})


def from_rows(rows: dict[str, Row], resolution: float | None = None) -> Stored:
    """Returns what the rows hold, with each hazard on a grid of that resolution."""
    sites: dict[str, Site] = {}
    for name, (values, _) in rows.items():
        if name.startswith("site/"):
            site = sites[values["key"]] = Site(SiteInfo(**_renamed(values)))
            if plan := rows.get(f"plan/{site.info.key}"):
                site.plan = FloorPlan(**plan.fields, png=plan.columns["png"].tobytes())
    for name, row in rows.items():
        if name.startswith(("hazard/", "erased/")) and row.fields["site"] in sites:
            site = sites[row.fields["site"]]
            is_format_1 = "state" not in row.fields
            hazard = _hazard(_from_format_1(row) if is_format_1 else row)
            hazard = hazard.moved(np.eye(4), resolution)
            site.info.clock = max(site.info.clock, hazard.seen)
            if name.startswith("erased/"):
                site.erased[hazard.id] = hazard
            else:
                site.put(hazard, save=is_format_1)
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


def _hazard(row: Row) -> Hazard:
    values = {name: row.fields[name] for name in HAZARD_FIELDS if name in row.fields}
    values["state"] = State(values["state"])
    values |= {name: tuple(values.get(name, ())) for name in ("reports", "former_reports")}
    count = len(row.columns["keys"])
    blank = {name: np.zeros((count, *empty.shape[1:])) for name, empty in Cells()._asdict().items()}
    columns = {name: row.columns.get(name, blank[name]) for name in Cells._fields}
    return Hazard(cells=Cells(**columns), **values)


def _renamed(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 calls the anchor frame "memory"."""
    return {name.replace("memory_", "anchor_"): value for name, value in values.items()}


def _from_format_1(row: Row) -> Row:
    """Returns the row in today's format. The oldest files have ranges, and no bearings."""
    old, columns = row
    bearings = np.zeros(len(columns["key"]))
    if "sight" in columns:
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
    """Each of its sheets is a site, and the first is where the robot last was."""
    header = json.loads(file["header"].tobytes())
    if header["format_version"] != 1:
        raise ValueError(f"format_version is {header['format_version']}")
    rows: dict[str, Row] = {}
    taken = {0}
    for number, sheet in enumerate(header["sheets"]):
        tie = sheet["memory_from_global"]
        checksum = sheet["static_map"] if tie else None
        frame = sheet["global_frame" if tie else "map_frame"]
        info = SiteInfo(frame, tie, site_name(checksum), checksum=checksum)
        rows[f"site/{info.key}"] = Row(asdict(info), {})
        for layer in HAZARD_LAYERS:
            saved = np.sort(file[f"{layer}_{number}"], order="key")
            for part in (saved[indices] for indices in _hazards_of(saved["key"])):
                own_id = min(set(part["hazard"].tolist()) - taken, default=max(taken) + 1)
                taken.add(own_id)
                values = {"id": own_id, "layer": layer, "site": info.key, "reports": ()}
                values["class_name"] = sheet["class_names"][np.bincount(part["kind"]).argmax()]
                values["resolution"] = sheet["resolution"]
                values["seen"] = -float(part["unseen_for"].min())
                columns = {name: part[name] for name in ("key", "nearest", "farthest")}
                rows[f"hazard/{own_id}"] = Row(values, columns | {"inset": part["footing"]})
        names = "boot", "stamp", "map_frame", "map_from_floor", "memory_from_map"
        place = Place(info.key, *(sheet[name] for name in names))
        blocks = {"odom": file["erase_in_map"], "global": file["erase_in_global"]}
        rows.setdefault("place", Row({"place": place._asdict(), "site_clock": 0.0}, blocks))
    return rows


def _hazards_of(keys: Array) -> list[Array]:
    """Returns the rows of each hazard among a whole site's cells, which may be far apart."""
    squeezed = []
    for indices in cells.unpack(keys).T:
        values, inverse = np.unique(indices, return_inverse=True)
        squeezed.append(np.minimum(np.diff(values, prepend=values[:1]), 3).cumsum()[inverse])
    return cells.connected_parts(cells.pack(*squeezed), gap=1)
