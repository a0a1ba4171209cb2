"""Decides which site the robot is in, from its static map, its localiser and its odometry."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, is_identity, planar_pose, xy_yaw
from lqdm_core.mapping.clean_floor import CleanFloor
from lqdm_core.mapping.drift import JUMP_M, Correction, apart
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.sites.floor_plan import FloorPlan, static_map_checksum
from lqdm_core.sites.site import Site, SiteInfo, site_name
from lqdm_core.sites.stored import Place, Stored
from lqdm_core.sites.tracker import HazardTracker

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# How far a robot may have gone, unwatched, on the same odometry.
UNWATCHED_M_S, UNWATCHED_FOR_S, SAVE_AFTER_M = 1.5, 30.0, 0.5
# How much of a map SLAM may redraw: between two messages of one run, and else.
SLAM_PERIOD, REDRAWN_LIVE, REDRAWN_LATER = 30 * SECOND, 0.3, 0.05


class Sites:
    def __init__(self, hazard_map: HazardMap, stored: Stored, on_wall_time: bool) -> None:
        self._map, self._on_wall_time = hazard_map, on_wall_time
        hazard_map.class_names, hazard_map.clock = stored.class_names, stored.clock
        self.boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self.all = [*stored.sites, Site(SiteInfo(hazard_map.settings.map_frame))]
        self.tracker = HazardTracker(hazard_map, self.all[-1])
        self.tracker.changes.resume(stored.changes)
        numbers = (
            n for site in stored.sites for r in site.records.values() for n in (r.id, *r.reports)
        )
        self.tracker.last_id = max([stored.changes.get("last_id", 0), *numbers])
        self._last_place = stored.place
        self._same_odometry: Site | None = None
        self._mapped: Site | None = None  # that of the newest static map
        self._mapped_at = 0
        self.has_pose = False

    @property
    def current(self) -> Site:
        return self.tracker.site

    @property
    def waiting(self) -> int:
        """Cells that stay off the map until the robot is known to be in their site."""
        return sum(site.cell_count for site in self.all if site is not self.current)

    @property
    def place(self) -> Place | None:
        drift = self._map.drift
        if drift.odom_from_floor is None:
            return None
        poses = xy_yaw(drift.odom_from_floor), xy_yaw(drift.memory_from_odom)
        frame = self._map.settings.map_frame
        return Place(self.current.info.key, self.boot, drift.stamp, frame, *poses)

    def add_static_map(self, message: Any, now: int) -> None:
        checksum, frame = static_map_checksum(message), self._map.settings.global_frame
        known = [site for site in self.all if site.info.frame == frame]
        site = next((site for site in known if site.info.checksum == checksum), None)
        if not (site and site.plan):
            if not (plan := FloorPlan.of(message)):
                return
            site = site or self._grown_into(plan, known, now)
            if not site:
                self.all.append(site := Site(SiteInfo(frame, name=site_name(checksum))))
            site.plan, site.info.checksum = plan, checksum
        self._mapped, self._mapped_at = site, now

    def follow(self, stamp: int, odom_from_floor: Array, global_from_odom: Array | None) -> None:
        if not self.has_pose:
            self.has_pose = True
            self._resume(stamp, odom_from_floor)
        if correction := self._map.follow(stamp, odom_from_floor, global_from_odom):
            self.tracker.relocate(correction.since)
        if (tie := self._map.drift.memory_from_global) is not None:
            info = self.current.info
            if not info.memory_from_global:
                info.frame, info.memory_from_global = self._map.settings.global_frame, xy_yaw(tie)
            site = self._mapped or self._site_with_no_map(global_from_odom)
            if site and site is not self.current:
                self._enter(site, tie)
        self.tracker.others_wait = not self.current.info.checksum and self.waiting > 0
        self.tracker.follow()

    def start_again(self) -> None:
        """A simulation or a bag has started again, and its frames with it."""
        self.tracker.regroup()
        self.tracker.end(self.current, self.current.live_ids, "expired")
        self.tracker.leave()
        self.all.append(Site(SiteInfo(self._map.settings.map_frame)))
        self.tracker.enter(self.all[-1])

    def _grown_into(self, plan: FloorPlan, known: list[Site], now: int) -> Site | None:
        """The site whose map SLAM has made into this one. Any other change is another site."""
        for site in sorted(known, key=lambda site: site is not self._mapped):
            if not (old := site.plan):
                continue
            is_live = site is self._mapped and abs(now - self._mapped_at) < SLAM_PERIOD
            grows = site.info.is_growing or (plan.known_area > old.known_area and old.is_open)
            if grows and old.contradicted_by(plan) <= (REDRAWN_LIVE if is_live else REDRAWN_LATER):
                site.info.is_growing = True
                return site
        return None

    def _site_with_no_map(self, global_from_odom: Array | None) -> Site | None:
        """With no map to go by, an identity is no localisation: it is how SLAM starts."""
        settings = self._map.settings
        if global_from_odom is None or self.current.info.checksum:
            return None
        located = settings.map_frame == settings.global_frame or not is_identity(global_from_odom)
        for site in self.all:
            info = site.info
            is_alike = info.memory_from_global and info.frame == settings.global_frame
            if is_alike and not info.checksum and (located or site is self._same_odometry):
                return site
        return None

    def _enter(self, site: Site, tie: Array) -> None:
        """The memory frame becomes the site's own, so that what it holds is never resampled."""
        hazard_map, tracker, old = self._map, self.tracker, self.current
        site.info.memory_from_global = site.info.memory_from_global or xy_yaw(tie)
        new_tie = planar_pose(*site.info.memory_from_global)
        shift, brought = new_tie @ invert(tie), []
        if old.info.checksum:
            tracker.leave()
            hazard_map.clean_floor = CleanFloor()
        else:  # all that was seen before the site was known belongs to it
            tracker.regroup()
            tracker.load(old.live_ids)
            brought = list(old.records.values())
            self.all.remove(old)
            if not is_identity(shift):
                hazard_map.move(Correction(-np.inf, shift))
        hazard_map.drift.memory_from_global = new_tie
        hazard_map.drift.memory_from_odom = shift @ hazard_map.drift.memory_from_odom
        tracker.enter(site)
        for record in brought:
            seen = record.seen - old.info.clock + site.info.clock
            site.put(replace(record.moved(shift), seen=seen))
        tracker.loaded = {record.id for record in brought if not record.dismissed}

    def _resume(self, stamp: int, pose: Array) -> None:
        """If odometry has run on since the last run, it says where the last site is."""
        place, start = self._last_place, self.current
        site = next((site for site in self.all if place and site.info.key == place.site), None)
        if place and site and place.boot == self.boot:
            gap, tie = (stamp - place.stamp) / SECOND, site.info.memory_from_global
            if gap < -UNWATCHED_FOR_S and not self._on_wall_time:  # a simulation started again
                self.tracker.end(site, site.live_ids, "expired")
            elif self._continues(place, abs(gap), pose):
                self._same_odometry = site
                # At its origin, odometry may have started again. Then the localiser decides.
                if not (tie and apart(planar_pose(*place.odom_from_floor), np.eye(4)) < JUMP_M):
                    self._map.drift.memory_from_odom = planar_pose(*place.memory_from_odom)
                    self._map.drift.memory_from_global = planar_pose(*tie) if tie else None
                    self.all.remove(start)
                    self.tracker.enter(site)
        for lost in [s for s in self.all if not (s.info.checksum or s is self.current)]:
            if not (lost.info.memory_from_global and lost.records):
                self.tracker.end(lost, lost.records, "expired")
                self.all.remove(lost)

    def _continues(self, place: Place, gap: float, pose: Array) -> bool:
        """An odometry that started again is near its origin."""
        if place.odom_frame != self._map.settings.map_frame:
            return False
        driven = math.dist(place.odom_from_floor[:2], pose[:2, 3])
        reach = SAVE_AFTER_M + (UNWATCHED_M_S * gap if gap < UNWATCHED_FOR_S else 0)
        from_saved = apart(planar_pose(*place.odom_from_floor), pose)
        return driven <= reach and from_saved <= apart(np.eye(4), pose) + 0.05
