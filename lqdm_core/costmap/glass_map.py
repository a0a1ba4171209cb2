"""A saved site's glass, in map_server's files."""

import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from lqdm_core.costmap.grids import on_other_grid, uniform
from lqdm_core.errors import LqdmError, printable
from lqdm_core.files import atomic_path
from lqdm_core.geometry.floor_plan import FREE, WALL
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.limits import MAX_MAP_CELLS
from lqdm_core.mapping.site import Site
from lqdm_core.sites import store
from lqdm_core.sites.formats import NPZ_FILE_NAME, Stored, from_rows, read_npz

BORDER_M = 1.0
HEADING = "# Glass, written by lqdm glass-map\n"


def find_sites(folder: Path | None, name: str | None) -> tuple[Site, list[str]]:
    """The site of that name, or else the robot's last, and the names of the others."""
    stored = _read(folder or store.node_folder(""))
    sites = [site for site in stored.sites if site.info.anchor_from_global]
    last = stored.place and stored.place.site
    chosen = [s for s in sites if (s.info.name == name if name else s.info.key == last)]
    if not sites:
        raise LqdmError("the robot has never been localised, so its glass has no place in a map")
    if not chosen and (name or len(sites) > 1):
        names = ", ".join(f"'{site.info.name}'" for site in sites)
        raise LqdmError(f"choose a --site that the saved map has: {names}")
    site = (chosen or sites)[0]
    return site, [other.info.name for other in sites if other is not site]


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
    """With the static map's geometry, which Nav2's KeepoutFilter needs. Returns what it wrote."""
    panes = [hazard.shape for hazard in site.active if hazard.layer == "glass"]
    if plan := site.plan:
        origin, shape = np.array(plan.origin), (plan.height, plan.width)
        cell = float(f"{plan.resolution:.7g}")  # it came as a float32
    elif panes:
        points = move_xy(site.frame_from_anchor, np.vstack([pane.points for pane in panes]))
        origin, cell = np.floor(points.min(axis=0) - BORDER_M), panes[0].resolution
        shape = tuple(np.ceil((points.max(axis=0) + BORDER_M - origin) / cell).astype(int)[::-1])
        print(printable("warning: the site has no static map to size the mask by"), file=sys.stderr)
    else:
        raise LqdmError(f"the site '{site.info.name}' has neither glass nor a static map")
    if shape[0] * shape[1] > MAX_MAP_CELLS:
        raise LqdmError(f"the mask would be over the limit of {MAX_MAP_CELLS:,} cells")
    shades = np.full(shape, FREE, np.uint8)
    grid_from_anchor = planar_pose(*-origin) @ site.frame_from_anchor
    for pane in panes:
        costs = uniform(pane.keys, 1)
        shades.flat[on_other_grid(costs, pane.resolution, grid_from_anchor, shape, cell).keys] = (
            WALL
        )

    stem = out.stem if out.suffix.lower() in (".yaml", ".yml", ".pgm") else out.name
    described = out if out.suffix.lower() in (".yaml", ".yml") else out.with_name(f"{stem}.yaml")
    picture = out.with_name(f"{stem}.pgm")
    description = {"image": picture.name, "mode": "trinary", "resolution": cell}
    description |= {"origin": [*origin.tolist(), 0.0], "negate": 0}
    description |= {"occupied_thresh": 0.65, "free_thresh": 0.25}
    if (described.exists() or picture.exists()) and not _is_ours(described):
        raise LqdmError(f"{described} or {picture.name} is not a glass map: choose another --out")
    with atomic_path(picture) as first, atomic_path(described) as second:
        Image.fromarray(shades[::-1]).save(first, "PPM")
        second.write_text(HEADING + yaml.safe_dump(description, sort_keys=False))
    return len(panes), [described, picture]


def _is_ours(described: Path) -> bool:
    """The site's own static map is likely to lie in the same folder."""
    return described.is_file() and described.read_bytes().startswith(HEADING.encode())
