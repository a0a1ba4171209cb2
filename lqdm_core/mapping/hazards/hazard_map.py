"""The hazards of the current site: how one is added, how it shrinks, and how it ends."""

import math
from dataclasses import replace

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.grid import LETHAL
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.hazards.anchor import Anchor
from lqdm_core.mapping.hazards.floor import CleanFloor, WetTrail
from lqdm_core.mapping.hazards.hazard import Cells, Hazard, State
from lqdm_core.mapping.hazards.reports import Reason, Reports
from lqdm_core.mapping.hazards.site import Site, SiteInfo
from lqdm_core.mapping.settings import HAZARD_LAYERS, MapSettings

GAP_M = {"liquid": 0.05, "glass": 0.15}  # no wider gap splits a hazard. Glass masks have holes
MIN_PANE_M = 0.3  # on real drives, phantom glass comes as specks under this
FADING_AFTER_S = 1.5  # of clean looks at a cell: half of what clears it by default
PROVISIONAL_FOR_M = 5.0  # a pose that was only just given may be wrong, until the robot has driven
USUAL_ROBOT = Footprint(0.25)
DEEP_UNDER_M = 0.1  # inside the footprint: more than a mark beside the robot is misplaced by
BARS_THE_WAY_M = 0.5  # outside the footprint: the guard has stopped the robot by then
MAX_EXPIRED_AT_ONCE = 25  # more would hold up the cloud


class HazardMap:
    """Places are in the anchor frame."""

    def __init__(self, settings: MapSettings) -> None:
        self.settings = settings
        self.footprint: Footprint | None = None
        self.site = Site(SiteInfo(settings.map_frame))
        self.anchor = Anchor()
        self.clean_floor = CleanFloor()
        self.wet_trail = WetTrail()
        self.reports = Reports()
        self.last_id = 0
        self.pose_given_at = 0.0  # on the odometer
        self._last_id_before_pose = 0
        self._forgotten = 0
        self._forgotten_at = -math.inf

    @property
    def clock(self) -> float:
        return self.site.info.clock

    @clock.setter
    def clock(self, seconds: float) -> None:
        self.site.info.clock = seconds

    @property
    def is_provisional(self) -> bool:
        """Whether the localiser's pose is too new to be trusted."""
        is_new = self.anchor.odometer - self.pose_given_at <= PROVISIONAL_FOR_M
        return is_new and self.site.info.anchor_from_global is not None

    @property
    def has_older_hazards(self) -> bool:
        """Whether the pose is provisional, in a site that had hazards before it."""
        index = self.site.index
        is_older = index["is_active"] & (index["id"] <= self._last_id_before_pose)
        return self.is_provisional and bool(self.site.erased or is_older.any())

    @property
    def problem(self) -> str | None:
        if self.clock - self._forgotten_at > self.settings.expire_after:
            return None
        return f"max_cells is too low: {self._forgotten} hazards have been forgotten"

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def parts(self, layer: str, keys: Array) -> list[Array]:
        """Returns the indices in `keys` of each connected part, the largest first."""
        return cells.connected_parts(keys, max(round(GAP_M[layer] / self.settings.resolution), 1))

    def is_big_enough(self, layer: str, class_name: str, keys: Array) -> bool:
        settings = self.settings
        if layer == "liquid":
            return len(keys) >= settings.min_cells
        if class_name.lower() in map(str.lower, settings.container_classes):
            return len(keys) >= 2  # a bottle
        length = np.hypot(*np.ptp(cells.unpack(keys), axis=0)) * settings.resolution
        return bool(length >= MIN_PANE_M)

    def is_fading(self, hazard: Hazard) -> bool:
        """Returns whether all but a speck of it has since looked clean, as a flicker does."""
        is_doubted = hazard.cells.clean_for >= FADING_AFTER_S
        if not is_doubted.any():
            return False
        rest = hazard.cells.keys[~is_doubted]
        return not (len(rest) and self.is_big_enough(hazard.layer, hazard.class_name, rest))

    def touching(self, layer: str, keys: Array) -> list[Hazard]:
        """Returns the hazards, in any state, that these cells would be one part with."""
        resolution = self.settings.resolution
        gap = max(GAP_M[layer], resolution) + resolution
        points = cells.centres(keys, resolution)
        radius = np.hypot(*np.ptp(points, axis=0))
        near = self.site.near(points[0], radius + gap, layer)
        return [hazard for hazard in near if cells.among(keys, hazard.shape.grown(gap)).any()]

    def add(self, hazard: Hazard) -> Hazard:
        """Puts a hazard on the map, as one with the active ones that it touches, and returns it."""
        others = self.touching(hazard.layer, hazard.cells.keys) if hazard.is_active else []
        return self.merge([hazard, *(other for other in others if other.is_active)])

    def merge(self, parts: list[Hazard]) -> Hazard:
        """Makes one hazard of them all, with the oldest id and the costliest class."""
        oldest, *others = sorted(parts, key=lambda hazard: hazard.id)
        for other in others:
            if other.id in self.site.hazards:
                self.site.remove(self.site.hazards[other.id])
            if self.settings.cost_of(other.class_name) > self.settings.cost_of(oldest.class_name):
                oldest.class_name = other.class_name
                oldest.class_shares = other.class_shares
            oldest.cells = Cells.union([oldest.cells, other.cells])
            oldest.reports = tuple(sorted({*oldest.reports, *other.reports}))
            oldest.seen = max(oldest.seen, other.seen)
            oldest.largest_area = max(oldest.largest_area, other.largest_area)
            oldest.largest_detection = max(oldest.largest_detection, other.largest_detection)
            oldest.odometer = max(oldest.odometer, other.odometer)
            oldest.seen_by |= other.seen_by
            oldest.is_copy &= other.is_copy
            oldest.lapses &= other.lapses
            oldest.was_expired &= other.was_expired
        self.site.put(oldest)
        return oldest

    def erase(self, hazard: Hazard, is_gone: Array, reason: Reason) -> None:
        """Takes these cells from the hazard, which shrinks, splits or ends."""
        if not is_gone.any():
            return
        if reason.rests_on_the_pose:
            self.remember(hazard)
        self.reshape(hazard, hazard.cells.where(~is_gone), reason)

    def reshape(
        self, hazard: Hazard, shape: Cells, reason: Reason, detected: Array = cells.NONE
    ) -> None:
        """Makes a hazard of each connected part that is no speck. With none left, it ends.

        A part with a cell that has just been `detected` is no speck.
        """
        parts = [shape.where(rows) for rows in self.parts(hazard.layer, shape.keys)]
        parts = [
            part
            for part in parts
            if self.is_big_enough(hazard.layer, hazard.class_name, part.keys)
            or cells.among(detected, part.keys).any()
        ]
        if not parts:
            self.end(hazard, reason)
            return
        hazard.largest_area = max(hazard.largest_area, hazard.shape.area)
        hazard.cells = parts[0]
        self.site.put(hazard)
        for part in parts[1:]:
            self.site.put(replace(hazard, id=self.new_id(), cells=part))

    def remember(self, hazard: Hazard) -> None:
        """Keeps a hazard that is older than a provisional pose, before a look erases any of it."""
        is_older = hazard.id <= self._last_id_before_pose and not hazard.is_copy
        if self.is_provisional and hazard.is_active and is_older:
            self.site.erased.setdefault(hazard.id, hazard.copy())

    def doubt_pose(self) -> None:
        """Makes the pose provisional, as after a start, a new site or the localiser's jump."""
        self.pose_given_at = self.anchor.odometer
        self._last_id_before_pose = self.last_id

    def end(self, hazard: Hazard, reason: Reason, site: Site | None = None) -> None:
        """Ends a hazard, of the current site unless another is given. Nothing else deletes one."""
        site = site or self.site
        # One that was seen under this same pose was also seen gone in its right place.
        is_surely_gone = not reason.rests_on_the_pose or hazard.odometer >= self.pose_given_at
        if is_surely_gone:
            site.erased.pop(hazard.id, None)
        self.reports.release(site, hazard, reason)
        site.remove(hazard)

    def expire(self, hazard: Hazard) -> None:
        hazard.former_reports = hazard.reports
        self.reports.release(self.site, hazard, Reason.FORGOTTEN)
        hazard.state = State.EXPIRED
        hazard.was_expired = True
        hazard.odometer = -math.inf
        self.site.put(hazard)

    def follow_robot(self, has_driven: bool) -> None:
        """Takes what the robot's own place says of the hazards round it."""
        self.wet_trail.follow(self.anchor.stamp, self.anchor.robot_xy, self.settings.wet_trail_for)
        footprint = self.footprint or USUAL_ROBOT
        floor_from_anchor = invert(self.anchor.anchor_from_floor)
        near = BARS_THE_WAY_M + self.settings.margin_of("liquid")
        for hazard in self.site.near(self.anchor.robot_xy, footprint.radius + near):
            gaps = footprint.distance(move_xy(floor_from_anchor, hazard.shape.points))
            is_pane = hazard.layer == "glass" and hazard.state is not State.DISMISSED
            has_passed_through = has_driven and is_pane and gaps.min() < -DEEP_UNDER_M
            has_scrubbed = has_driven and self._can_clean(hazard) and gaps.min() < 0
            if has_passed_through:
                self.erase(hazard, gaps < 2 * hazard.resolution, Reason.SEEN_GONE)
            elif has_scrubbed:
                self.erase(hazard, gaps < 0, Reason.CLEANED)
            elif hazard.state is State.EXPIRED and gaps.min() < near:
                # The planner must know, or it would wait for ever behind the guard.
                hazard.state = State.ACTIVE
                hazard.seen = self.clock
                self.site.put(hazard)

    def _can_clean(self, hazard: Hazard) -> bool:
        """Returns whether the robot is a scrubber, and this is a spill that it may drive over."""
        is_scrubber = self.settings.wet_trail_for > 0
        is_spill = hazard.layer == "liquid" and hazard.state is not State.DISMISSED
        return is_scrubber and is_spill and self.settings.cost_of(hazard.class_name) < LETHAL

    def age(self) -> None:
        """Expires the spills that are due. Never within reach, where the robot could back up."""
        settings = self.settings
        index = self.site.index
        is_far = self.site.distances(self.anchor.robot_xy) > settings.max_range
        is_due = index["can_expire"] & (self.clock - index["seen"] > settings.expire_after)
        for hazard in self.site.chosen(is_far & is_due)[:MAX_EXPIRED_AT_ONCE]:
            self.expire(hazard)
        for layer in HAZARD_LAYERS:
            self._keep_within_max_cells(layer)

    def _keep_within_max_cells(self, layer: str) -> None:
        site = self.site
        is_counted = site.in_layer(layer) & (site.index["is_active"] | site.index["is_expired"])
        excess = site.index["cells"][is_counted].sum() - self.settings.max_cells
        if excess <= 0:
            return
        is_far = site.distances(self.anchor.robot_xy) > self.settings.max_range
        oldest_first = sorted(site.chosen(is_counted & is_far), key=lambda hazard: hazard.seen)
        for hazard in oldest_first[:MAX_EXPIRED_AT_ONCE]:
            if excess > 0:
                excess -= len(hazard.cells.keys)
                self._forgotten += 1
                self._forgotten_at = self.clock
                self.end(hazard, Reason.FORGOTTEN)
