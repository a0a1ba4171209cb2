"""Which site a static map shows."""

from typing import NamedTuple

from lqdm_core.geometry.floor_plan import FloorPlan
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.mapping.site import Site

WALL_SHIFT_M = 0.3  # how far a wall moves between two saves of one map
LOOP_CLOSURE_M = 1.0  # how far SLAM may move one between two messages
MAX_SLAM_PERIOD = 30 * SECOND  # between those
MAX_CHANGED_SHARE = 0.3  # of two plans that resemble each other
MAX_MOVED_WALLS_M = 1.0  # an edit adds walls or removes them. Another storey has them elsewhere


class StaticMap(NamedTuple):
    checksum: str
    plan: FloorPlan
    is_live: bool  # it came so soon after the last that SLAM may have sent both


def site_of(static_map: StaticMap, sites: list[Site], last: Site | None) -> Site | None:
    """Returns the site whose map this is, as it was or as an edit or SLAM has made it."""
    for site in sites:
        if site.info.checksum == static_map.checksum:
            return site
    for site in sorted(sites, key=lambda site: site is not last):
        if not site.plan:
            continue
        is_redrawn = site is last and site.info.is_growing and static_map.is_live
        tolerance = LOOP_CLOSURE_M if is_redrawn else WALL_SHIFT_M
        difference = site.plan.compared_with(static_map.plan, tolerance)
        is_edited = difference.moved_walls_m < MAX_MOVED_WALLS_M
        if difference.share <= MAX_CHANGED_SHARE and (is_redrawn or is_edited):
            return site
    return None


def take_map(site: Site, static_map: StaticMap) -> None:
    old = site.plan
    is_new = site.info.checksum != static_map.checksum
    if is_new and old and old.is_open and static_map.plan.known_area > old.known_area:
        site.info.is_growing = True
    site.plan = static_map.plan
    site.info.checksum = static_map.checksum


def resembles(site: Site, other: Site) -> bool:
    if not (site.plan and other.plan):
        return False
    return site.plan.compared_with(other.plan, WALL_SHIFT_M).share <= MAX_CHANGED_SHARE
