"""Decides which site the robot is in: by the `site` parameter, its static map or its odometry."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.floor_plan import FloorPlan, static_map_checksum
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, is_identity, planar_pose, xy_yaw
from lqdm_core.mapping import doubt
from lqdm_core.mapping.anchor import JUMP_M, Anchor, apart
from lqdm_core.mapping.clean_floor import CleanFloor
from lqdm_core.mapping.hazard import State
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.reports import Reason
from lqdm_core.mapping.site import Site, SiteInfo, site_name
from lqdm_core.mapping.wet_trail import WetTrail
from lqdm_core.sites import static_maps
from lqdm_core.sites.formats import Place, Stored
from lqdm_core.sites.static_maps import SLAM_PERIOD, StaticMap

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# How far a robot may have gone, unwatched, on the same odometry.
UNWATCHED_M_S = 1.5
UNWATCHED_FOR_S = 30.0
SAVE_AFTER_M = 0.5
SETTLED_AFTER_M = 1.0  # by then, a new name and its static map have both come


class Sites:
    def __init__(self, hazard_map: HazardMap, stored: Stored, on_wall_time: bool) -> None:
        self._map = hazard_map
        self._on_wall_time = on_wall_time
        self._boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.all = [*stored.sites, hazard_map.site]
        self._last_place = stored.place
        self._same_odometry: Site | None = None
        self._static_map: StaticMap | None = None
        self._static_map_at = 0
        self._changed_at = 0.0  # on the odometer: when the static map or the site last changed
        self._mapped: Site | None = None  # that of the newest static map
        self._resembling: list[Site] = []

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
            self._map.site.info.key,
            self._boot,
            anchor.stamp,
            self._map.settings.map_frame,
            xy_yaw(anchor.odom_from_floor),
            xy_yaw(anchor.anchor_from_odom),
            anchor.odometer,
            self._map.pose_given_at,
        )

    def add_static_map(self, message: Any, now: int) -> None:
        checksum = static_map_checksum(message)
        is_live = abs(now - self._static_map_at) < SLAM_PERIOD
        self._static_map_at = now
        is_new = not self._static_map or self._static_map.checksum != checksum
        if is_new and (plan := FloorPlan.of(message)):
            self._static_map = StaticMap(checksum, plan, is_live)
            if not is_live:
                self._changed_at = self._map.anchor.odometer
            if not self._map.settings.site:
                self._site_of_the_map()

    def choose(self, global_from_odom: Array | None) -> None:
        """Enters the site that the robot is now known to be in."""
        settings = self._map.settings
        tie = self._map.anchor.anchor_from_global
        info = self._map.site.info
        if tie is not None and not info.anchor_from_global:
            info.frame = settings.global_frame
            info.anchor_from_global = xy_yaw(tie)
            self._map.pose_given_at = self._map.anchor.odometer
        site: Site | None
        if settings.site:
            site = self._named_site(settings.site)
        elif tie is not None:
            site = self._site_of_the_map() or self._site_with_no_map(global_from_odom)
        else:
            return
        # With no localiser, the robot has no place in a site that had one.
        has_place = site and (tie is not None or not site.info.anchor_from_global)
        if site and has_place and site is not self._map.site:
            self._enter(site)

    def start_again(self) -> None:
        """A simulation or a bag has started again, and its frames with it."""
        self._forget(self._map.site, keep=State.DISMISSED)
        self._map.anchor = Anchor()
        self._map.site = Site(SiteInfo(self._map.settings.map_frame))
        self._map.doubt_pose()
        self.all.append(self._map.site)
        self._last_place = None

    def resume(self, stamp: int, odom_from_floor: Array) -> None:
        """If odometry has run on since the last run, it says where the last site is."""
        place = self._last_place
        site = next((site for site in self.all if place and site.info.key == place.site), None)
        if place and site and place.boot == self._boot:
            gap = (stamp - place.stamp) / SECOND
            if gap < -UNWATCHED_FOR_S and not self._on_wall_time:  # a simulation started again
                self._forget(site, keep=State.DISMISSED)
            elif self._continues(place, abs(gap), odom_from_floor):
                self._carry_on(site, place)
        for other in [other for other in self.all if other is not self._map.site]:
            is_on_this_odometry = other.info.is_named and self._same_odometry
            has_frame = other.info.anchor_from_global or other.info.checksum or is_on_this_odometry
            if not (has_frame and (other.is_known or other.hazards)):
                self._forget(other)
                self.all.remove(other)

    def _carry_on(self, site: Site, place: Place) -> None:
        self._same_odometry = site
        tie = site.info.anchor_from_global
        anchor = self._map.anchor
        anchor.anchor_from_odom = planar_pose(*place.anchor_from_odom)
        anchor.anchor_from_global = planar_pose(*tie) if tie else None
        anchor.odometer = anchor.corrected_at = place.odometer
        self.all.remove(self._map.site)
        self._map.site = site
        self._map.doubt_pose()
        self._map.pose_given_at = place.pose_given_at

    def _continues(self, place: Place, gap: float, pose: Array) -> bool:
        """An odometry that started again is near its origin."""
        if place.odom_frame != self._map.settings.map_frame:
            return False
        driven = math.dist(place.odom_from_floor[:2], pose[:2, 3])
        reach = SAVE_AFTER_M + (UNWATCHED_M_S * gap if gap < UNWATCHED_FOR_S else 0)
        from_saved = apart(planar_pose(*place.odom_from_floor), pose)
        return driven <= reach and from_saved <= apart(np.eye(4), pose) + JUMP_M

    def _forget(self, site: Site, keep: State | None = None) -> None:
        site.erased = {}
        for hazard in list(site.hazards.values()):
            if hazard.state is not keep:
                self._map.end(hazard, Reason.FORGOTTEN, site)

    def _site_of_the_map(self) -> Site | None:
        """Returns the site of the newest static map, which may be a new one."""
        static_map = self._static_map
        if not static_map or (self._mapped and self._mapped.plan is static_map.plan):
            return self._mapped
        frame = self._map.settings.global_frame
        in_frame = [site for site in self.all if site.info.frame == frame]
        site = static_maps.site_of(static_map, in_frame, self._mapped)
        if not site:
            site = Site(SiteInfo(frame, name=site_name(static_map.checksum)))
            self.all.append(site)
        static_maps.take_map(site, static_map)
        self._mapped = site
        return site

    def _named_site(self, name: str) -> Site:
        """A name that has no map yet takes over the unnamed site whose map is on /map."""
        site = next((s for s in self.all if s.info.is_named and s.info.name == name), None)
        static_map = self._static_map
        if static_map and not (site and site.plan):
            unnamed = [other for other in self.all if not other.info.is_named]
            if same := static_maps.site_of(static_map, unnamed, self._mapped):
                if site:  # it only stood in until the map came, like a site that is not known
                    site.info.is_named = False
                site = same
                site.info.name = name
                site.info.is_named = True
        if not site:
            site = Site(SiteInfo(self._map.settings.map_frame, name=name, is_named=True))
            self.all.append(site)
        # A name and a map never change at one instant, so for a moment they may not go together.
        has_settled = self._map.anchor.odometer - self._changed_at > SETTLED_AFTER_M
        if static_map and (not site.plan or (has_settled and site is self._map.site)):
            static_maps.take_map(site, static_map)
        return site

    def _site_with_no_map(self, global_from_odom: Array | None) -> Site | None:
        """With no map to go by, an identity is no localisation: it is how SLAM starts."""
        settings = self._map.settings
        if global_from_odom is None or self._map.site.is_known:
            return None
        located = settings.map_frame == settings.global_frame or not is_identity(global_from_odom)
        for site in self.all:
            is_alike = site.info.anchor_from_global and site.info.frame == settings.global_frame
            if is_alike and not site.is_known and (located or site is self._same_odometry):
                return site
        return None

    def _enter(self, site: Site) -> None:
        """The anchor frame becomes the site's own, so that what it holds is never resampled."""
        hazard_map = self._map
        anchor = hazard_map.anchor
        old = hazard_map.site
        is_first_visit = not site.info.anchor_from_global
        if is_first_visit:
            site.info.frame = old.info.frame
            site.info.anchor_from_global = old.info.anchor_from_global
        shift = invert(site.frame_from_anchor) @ old.frame_from_anchor
        for hazard in site.hazards.values():
            hazard.odometer = -math.inf
        self._resembling = [s for s in self.all if s is not site and static_maps.resembles(s, site)]
        if old.is_known:
            doubt.leave_site(hazard_map)
            hazard_map.clean_floor = CleanFloor()
            if is_first_visit and old in self._resembling and not site.info.is_named:
                doubt.copy_to_site(hazard_map, site)
        hazard_map.site = site
        hazard_map.wet_trail = WetTrail()
        hazard_map.clean_floor.move(shift)
        anchor.anchor_from_odom = shift @ anchor.anchor_from_odom
        if anchor.anchor_from_global is not None:
            anchor.anchor_from_global = invert(site.frame_from_anchor)
        self._changed_at = anchor.odometer
        hazard_map.doubt_pose()
        if not old.is_known:  # all that was seen before the site was known belongs to it
            self.all.remove(old)
            for hazard in old.hazards.values():
                moved = hazard.moved(shift)
                moved.seen += site.info.clock - old.info.clock
                moved.cells.looked[:] = moved.seen
                site.put(moved)
