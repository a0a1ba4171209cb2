"""Decides which site the robot is in: by the `site` parameter, its static map or its odometry."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.floor_plan import FloorPlan, static_map_checksum
from lqdm_core.geometry.poses import invert, is_identity, planar_pose, xy_yaw
from lqdm_core.mapping.hazards import doubt
from lqdm_core.mapping.hazards.anchor import JUMP_M, Anchor, apart
from lqdm_core.mapping.hazards.floor import CleanFloor, WetTrail
from lqdm_core.mapping.hazards.hazard import State
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.hazards.reports import Reason
from lqdm_core.mapping.hazards.site import Site, SiteInfo, site_name
from lqdm_core.mapping.sites.formats import Place, Stored

WALL_SHIFT_M = 0.3  # how far a wall moves between two saves of one map
LOOP_CLOSURE_M = 1.0  # how far SLAM may move one between two messages
MAX_SLAM_PERIOD = 30 * SECOND  # between those
MAX_CHANGED_SHARE = 0.3  # of two plans that resemble each other
MAX_MOVED_WALLS_M = 1.0  # an edit adds walls or removes them. Another storey has them elsewhere

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# A robot may have driven on while the node was down: this fast, for this long.
MAX_UNWATCHED_SPEED = 1.5
MAX_UNWATCHED_S = 30.0
SAVE_AFTER_M = 0.5  # the saved place lags the robot by at most this much
SETTLED_AFTER_M = 1.0  # by then, a new name and its static map have both come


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


class Sites:
    def __init__(self, hazard_map: HazardMap, stored: Stored, on_wall_time: bool) -> None:
        self._map = hazard_map
        self._on_wall_time = on_wall_time
        self._boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.all = [*stored.sites, hazard_map.site]
        self._last_place = stored.place
        self._resumed: Site | None = None  # the last run's site, if its odometry has run on
        self._static_map: StaticMap | None = None
        self._static_map_at = 0
        self._changed_at = 0.0  # on the odometer: when the static map or the site last changed
        self._static_map_site: Site | None = None
        self._resembling: list[Site] = []  # those whose maps are like this site's

    @property
    def waiting(self) -> int:
        """The cells that stay off the map until the robot is known to be in their site."""
        return sum(site.cell_count for site in self.all if site is not self._map.site)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{len(site.active)} hazards are left behind in '{site.info.name}', whose map "
            "resembles this one: set the parameter site to tell an edit from another storey"
            for site in self._resembling
            if site.cell_count and not site.info.is_named
        ]

    @property
    def place(self) -> Place | None:
        anchor = self._map.anchor
        if not anchor.has_pose:
            return self._last_place
        return Place(
            site=self._map.site.info.key,
            boot=self._boot,
            stamp=anchor.stamp,
            odom_frame=self._map.settings.map_frame,
            odom_from_floor=xy_yaw(anchor.odom_from_floor),
            anchor_from_odom=xy_yaw(anchor.anchor_from_odom),
            odometer=anchor.odometer,
            pose_given_at=self._map.pose_given_at,
        )

    def add_static_map(self, message: Any, now: int) -> None:
        checksum = static_map_checksum(message)
        is_live = abs(now - self._static_map_at) < MAX_SLAM_PERIOD
        self._static_map_at = now
        if self._static_map and self._static_map.checksum == checksum:
            return
        plan = FloorPlan.of(message)
        if not plan:
            return
        self._static_map = StaticMap(checksum, plan, is_live)
        if not is_live:
            self._changed_at = self._map.anchor.odometer
        if not self._map.settings.site:
            self._site_of_the_map()

    def choose(self, global_from_odom: Array | None) -> None:
        """Enters the site that the robot is now known to be in."""
        settings = self._map.settings
        anchor_from_global = self._map.anchor.anchor_from_global
        is_localised = anchor_from_global is not None
        info = self._map.site.info
        if anchor_from_global is not None and not info.anchor_from_global:
            info.frame = settings.global_frame
            info.anchor_from_global = xy_yaw(anchor_from_global)
            self._map.pose_given_at = self._map.anchor.odometer
        site = None
        if settings.site:
            site = self._named_site(settings.site)
        elif is_localised:
            site = self._site_of_the_map() or self._site_with_no_map(global_from_odom)
        if not site or site is self._map.site:
            return
        # With no localiser, the robot has no place in a site that had one.
        if is_localised or not site.info.anchor_from_global:
            self._enter(site)

    def start_again(self) -> None:
        """Begins a new site, as a simulation or a bag has started again, and its frames with it."""
        self._forget(self._map.site, keep=State.DISMISSED)
        self._map.anchor = Anchor()
        self._map.site = Site(SiteInfo(self._map.settings.map_frame))
        self._map.doubt_pose()
        self.all.append(self._map.site)
        self._last_place = None

    def resume(self, stamp: int, odom_from_floor: Array) -> None:
        """Goes on in the last run's site if odometry has run on. Call it with the first pose."""
        place = self._last_place
        if place and place.boot == self._boot:
            site = next((site for site in self.all if site.info.key == place.site), None)
            gap_s = (stamp - place.stamp) / SECOND
            has_simulation_restarted = gap_s < -MAX_UNWATCHED_S and not self._on_wall_time
            if site and has_simulation_restarted:
                self._forget(site, keep=State.DISMISSED)
            elif site and self._has_odometry_run_on(place, abs(gap_s), odom_from_floor):
                self._carry_on(site, place)
        for other in list(self.all):
            if other is not self._map.site and not self._is_worth_keeping(other):
                self._forget(other)
                self.all.remove(other)

    def _is_worth_keeping(self, site: Site) -> bool:
        """Returns whether the robot could ever be placed in it again, and learn anything by it."""
        is_on_this_odometry = site.info.is_named and self._resumed
        has_frame = site.info.anchor_from_global or site.info.checksum or is_on_this_odometry
        return bool(has_frame and (site.is_known or site.hazards))

    def _carry_on(self, site: Site, place: Place) -> None:
        self._resumed = site
        anchor_from_global = site.info.anchor_from_global
        anchor = self._map.anchor
        anchor.anchor_from_odom = planar_pose(*place.anchor_from_odom)
        anchor.anchor_from_global = planar_pose(*anchor_from_global) if anchor_from_global else None
        anchor.odometer = place.odometer
        anchor.corrected_at = place.odometer
        self.all.remove(self._map.site)
        self._map.site = site
        self._map.doubt_pose()
        self._map.pose_given_at = place.pose_given_at

    def _has_odometry_run_on(self, place: Place, gap_s: float, odom_from_floor: Array) -> bool:
        """Returns whether the pose follows from the saved one, and not from a new origin."""
        if place.odom_frame != self._map.settings.map_frame:
            return False
        reach = SAVE_AFTER_M
        if gap_s < MAX_UNWATCHED_S:
            reach += MAX_UNWATCHED_SPEED * gap_s
        driven = math.dist(place.odom_from_floor[:2], odom_from_floor[:2, 3])
        from_saved = apart(planar_pose(*place.odom_from_floor), odom_from_floor)
        from_origin = apart(np.eye(4), odom_from_floor)
        return driven <= reach and from_saved <= from_origin + JUMP_M

    def _forget(self, site: Site, keep: State | None = None) -> None:
        site.erased = {}
        for hazard in list(site.hazards.values()):
            if hazard.state is not keep:
                self._map.end(hazard, Reason.FORGOTTEN, site)

    def _site_of_the_map(self) -> Site | None:
        """Returns the site of the newest static map, which may be a new one."""
        static_map = self._static_map
        last = self._static_map_site
        if not static_map or (last and last.plan is static_map.plan):
            return last
        frame = self._map.settings.global_frame
        in_frame = [site for site in self.all if site.info.frame == frame]
        site = site_of(static_map, in_frame, last)
        if not site:
            site = Site(SiteInfo(frame, name=site_name(static_map.checksum)))
            self.all.append(site)
        take_map(site, static_map)
        self._static_map_site = site
        return site

    def _named_site(self, name: str) -> Site:
        """Returns the site of that name. A name with no map yet takes over the site on /map."""
        named = (site for site in self.all if site.info.is_named and site.info.name == name)
        site = next(named, None)
        static_map = self._static_map
        if static_map and not (site and site.plan):
            unnamed = [other for other in self.all if not other.info.is_named]
            if taken_over := site_of(static_map, unnamed, self._static_map_site):
                if site:  # it only stood in until the map came, like a site that is not known
                    site.info.is_named = False
                site = taken_over
                site.info.name = name
                site.info.is_named = True
        if not site:
            site = Site(SiteInfo(self._map.settings.map_frame, name=name, is_named=True))
            self.all.append(site)
        # A name and a map never change at one instant, so for a moment they may not go together.
        driven = self._map.anchor.odometer - self._changed_at
        has_settled = site is self._map.site and driven > SETTLED_AFTER_M
        if static_map and (has_settled or not site.plan):
            take_map(site, static_map)
        return site

    def _site_with_no_map(self, global_from_odom: Array | None) -> Site | None:
        """Returns a saved site that has neither a map nor a name, if the robot is placed in it."""
        settings = self._map.settings
        if global_from_odom is None or self._map.site.is_known:
            return None
        # With no map to go by, an identity is no localisation: it is how SLAM starts.
        is_odometry_global = settings.map_frame == settings.global_frame
        is_localised = is_odometry_global or not is_identity(global_from_odom)
        for site in self.all:
            was_localised = site.info.anchor_from_global is not None
            is_in_this_frame = was_localised and site.info.frame == settings.global_frame
            is_placed = is_localised or site is self._resumed
            if is_in_this_frame and is_placed and not site.is_known:
                return site
        return None

    def _enter(self, site: Site) -> None:
        """Makes the site's own frame the anchor frame, so that what it holds is never resampled."""
        hazard_map = self._map
        anchor = hazard_map.anchor
        old = hazard_map.site
        is_first_visit = not site.info.anchor_from_global
        if is_first_visit:
            site.info.frame = old.info.frame
            site.info.anchor_from_global = old.info.anchor_from_global
        new_from_old = invert(site.frame_from_anchor) @ old.frame_from_anchor
        for hazard in site.hazards.values():
            hazard.odometer = -math.inf
        others = [other for other in self.all if other is not site]
        self._resembling = [other for other in others if resembles(other, site)]
        if old.is_known:
            doubt.leave_site(hazard_map)
            hazard_map.clean_floor = CleanFloor()
            may_be_an_edit = is_first_visit and old in self._resembling and not site.info.is_named
            if may_be_an_edit:
                doubt.copy_to_site(hazard_map, site)
        hazard_map.site = site
        hazard_map.wet_trail = WetTrail()
        hazard_map.clean_floor.move(new_from_old)
        anchor.anchor_from_odom = new_from_old @ anchor.anchor_from_odom
        if anchor.anchor_from_global is not None:
            anchor.anchor_from_global = invert(site.frame_from_anchor)
        self._changed_at = anchor.odometer
        hazard_map.doubt_pose()
        if not old.is_known:  # all that was seen before the site was known belongs to it
            self._merge(old, site, new_from_old)

    def _merge(self, old: Site, site: Site, new_from_old: Array) -> None:
        self.all.remove(old)
        for hazard in old.hazards.values():
            moved = hazard.moved(new_from_old)
            moved.seen += site.info.clock - old.info.clock
            moved.cells.looked[:] = moved.seen
            site.put(moved)
