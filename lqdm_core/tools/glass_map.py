"""A saved site's glass, in map_server's files."""

import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.common.limits import MAX_MAP_CELLS
from lqdm_core.geometry.floor_plan import FREE, WALL
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.mapping.costmap.grids import on_other_grid, uniform
from lqdm_core.mapping.hazards.hazard import Shape
from lqdm_core.mapping.hazards.site import Site
from lqdm_core.mapping.sites import store
from lqdm_core.mapping.sites.formats import NPZ_FILE_NAME, Stored, from_rows, read_npz

BORDER_M = 1.0  # round the glass, if no static map gives the size
HEADING = "# Glass, written by lqdm glass-map\n"


def find_sites(folder: Path | None, name: str | None) -> tuple[Site, list[str]]:
    """Returns the site of that name, or else the robot's last, and the names of the others."""
    stored = _read(folder or store.node_folder(""))
    sites = [site for site in stored.sites if site.info.anchor_from_global]
    if not sites:
        raise LqdmError("the robot has never been localised, so its glass has no place in a map")
    if name:
        chosen = [site for site in sites if site.info.name == name]
    elif len(sites) == 1:
        chosen = sites
    else:
        chosen = [site for site in sites if stored.place and site.info.key == stored.place.site]
    if not chosen:
        names = ", ".join(f"'{site.info.name}'" for site in sites)
        raise LqdmError(f"choose a --site that the saved map has: {names}")
    return chosen[0], [other.info.name for other in sites if other is not chosen[0]]


def _read(root: Path) -> Stored:
    for name in (store.FILE_NAME, NPZ_FILE_NAME):
        found = [root / name] if (root / name).is_file() else sorted(root.rglob(name))
        if len(found) > 1:
            folders = ", ".join(str(path.parent) for path in found)
            raise LqdmError(f"several robots have saved a map: give one of {folders}")
        if found and name == NPZ_FILE_NAME:
            return read_npz(found[0])
        if found:
            return from_rows(dict(store.read_rows(found[0])))
    raise LqdmError(f"there is no {store.FILE_NAME} under {root}: give the hazard node's folder")


def write_glass_map(site: Site, out: Path) -> tuple[int, list[Path]]:
    """Writes the mask, and returns the number of panes and the two files."""
    panes = [hazard.shape for hazard in site.active if hazard.layer == "glass"]
    origin, (height, width), cell = _geometry(site, panes)
    if height * width > MAX_MAP_CELLS:
        raise LqdmError(f"the mask would be over the limit of {MAX_MAP_CELLS:,} cells")
    shades = np.full((height, width), FREE, np.uint8)
    grid_from_anchor = planar_pose(*-origin) @ site.frame_from_anchor
    for pane in panes:
        costs = uniform(pane.keys, 1)
        marks = on_other_grid(costs, pane.resolution, grid_from_anchor, (height, width), cell)
        shades.flat[marks.keys] = WALL

    yaml_file, pgm_file = _file_names(out)
    if (yaml_file.exists() or pgm_file.exists()) and not _is_ours(yaml_file):
        raise LqdmError(f"{yaml_file} or {pgm_file.name} is not a glass map: choose another --out")
    description = {
        "image": pgm_file.name,
        "mode": "trinary",
        "resolution": cell,
        "origin": [*origin.tolist(), 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.25,
    }
    with atomic_path(pgm_file) as pgm_scratch, atomic_path(yaml_file) as yaml_scratch:
        Image.fromarray(shades[::-1]).save(pgm_scratch, "PPM")
        yaml_scratch.write_text(HEADING + yaml.safe_dump(description, sort_keys=False))
    return len(panes), [yaml_file, pgm_file]


def _geometry(site: Site, panes: list[Shape]) -> tuple[Array, tuple[int, int], float]:
    """Returns the origin, shape and cell size: the static map's, which KeepoutFilter needs."""
    if plan := site.plan:
        cell = float(f"{plan.resolution:.7g}")  # it came as a float32
        return np.array(plan.origin), (plan.height, plan.width), cell
    if not panes:
        raise LqdmError(f"the site '{site.info.name}' has neither glass nor a static map")
    print("warning: the site has no static map to size the mask by", file=sys.stderr)
    points = move_xy(site.frame_from_anchor, np.vstack([pane.points for pane in panes]))
    origin = np.floor(points.min(axis=0) - BORDER_M)
    cell = panes[0].resolution
    width, height = np.ceil((points.max(axis=0) + BORDER_M - origin) / cell).astype(int)
    return origin, (height, width), cell


def _file_names(out: Path) -> tuple[Path, Path]:
    """Returns the YAML and the PGM. `out` may name either, or have no ending."""
    suffix = out.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return out, out.with_suffix(".pgm")
    stem = out.stem if suffix == ".pgm" else out.name
    return out.with_name(f"{stem}.yaml"), out.with_name(f"{stem}.pgm")


def _is_ours(yaml_file: Path) -> bool:
    """Returns whether this command wrote it. The site's own static map may lie in that folder."""
    return yaml_file.is_file() and yaml_file.read_bytes().startswith(HEADING.encode())
