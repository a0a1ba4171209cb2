"""Doubt about place makes a copy.

When the localiser jumps, either its old pose or its new one is wrong. So each hazard that odometry
can place lies in both: where the map had it, and, as a copy, where it was from the robot. The two
share a `doubt` number, and their reports.

A hazard's `odometer` is the reading when it was last detected. If drift since then cannot explain
the jump, the old pose may have misplaced it, and its copy stays. Any other hazard is misplaced only
if the new pose is wrong, so its copy `lapses` once that pose is trusted.
"""

import math
from dataclasses import replace

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import invert
from lqdm_core.mapping.hazards.anchor import JUMP_M, Jump
from lqdm_core.mapping.hazards.floor import CleanFloor
from lqdm_core.mapping.hazards.hazard import Hazard, State
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.hazards.reports import Reason
from lqdm_core.mapping.hazards.site import Site

WORST_DRIFT = 0.2  # of the distance driven: a jump of more than this is no drift
ODOMETRY_HOLDS_M = 10.0  # it can place nothing that is farther from the robot
# In a lift, the new map and the new pose come within this much driving and time of each other.
RIDE_M = 0.5
RIDE_LASTS = 10 * SECOND


def take_jump(hazard_map: HazardMap, jump: Jump) -> None:
    anchor = hazard_map.anchor
    site = hazard_map.site
    since = anchor.odometer - jump.size / WORST_DRIFT
    if hazard_map.is_provisional:  # all that was seen under it is in doubt
        since = min(since, hazard_map.pose_given_at)
    # A trusted localiser that has lately agreed with odometry vouches for all that is near.
    is_vouched_for = not hazard_map.is_provisional and anchor.corrected_at >= since
    for hazard in site.near(jump.robot_xy, ODOMETRY_HOLDS_M):
        is_recent = hazard.odometer >= since
        if hazard.state is not State.DISMISSED and (is_recent or is_vouched_for):
            _carry(hazard_map, hazard, jump, lapses=not is_recent)
    restore_erased(hazard_map)
    hazard_map.doubt_pose()
    if jump.size > WORST_DRIFT * ODOMETRY_HOLDS_M:  # the robot may have been carried off
        hazard_map.clean_floor = CleanFloor()
    hazard_map.clean_floor.move(jump.shift)


def trust_pose(hazard_map: HazardMap) -> None:
    """Drops what was kept in case the pose was wrong. The robot has driven far enough under it."""
    site = hazard_map.site
    site.erased = {}
    lapsing = site.chosen(site.index["lapses"])
    if not lapsing:
        return
    with_original = {hazard.doubt for hazard in site.hazards.values() if not hazard.is_copy}
    for hazard in lapsing:
        if hazard.doubt in with_original:
            hazard_map.end(hazard, Reason.FORGOTTEN)
        else:  # the original was not found in its place, so this may be it
            hazard.lapses = False
            site.put(hazard)


def restore_erased(hazard_map: HazardMap) -> None:
    """Brings back what was cleared under a pose that has proved doubtful."""
    site = hazard_map.site
    for hazard in site.erased.values():
        hazard.cells.clean_for[:] = 0
        hazard.odometer = -math.inf
        is_taken = hazard.id in site.hazards
        hazard_map.add(replace(hazard, id=hazard_map.new_id()) if is_taken else hazard)
    site.erased = {}


def leave_site(hazard_map: HazardMap) -> None:
    """Takes back a jump just before a change of site, since that was the ride there."""
    anchor = hazard_map.anchor
    if jump := anchor.last_jump:
        has_stood = anchor.odometer - jump.odometer < RIDE_M
        if has_stood and abs(anchor.stamp - jump.stamp) < RIDE_LASTS:
            take_jump(hazard_map, jump._replace(robot_xy=anchor.robot_xy, shift=invert(jump.shift)))
    anchor.last_jump = None
    restore_erased(hazard_map)


def copy_to_site(hazard_map: HazardMap, site: Site) -> None:
    """Copies what lies near the robot, as expired: the new site may be this one, edited."""
    for hazard in hazard_map.site.near(hazard_map.anchor.robot_xy, ODOMETRY_HOLDS_M):
        if hazard.state is not State.DISMISSED:
            copy = replace(hazard.copy(), id=hazard_map.new_id(), reports=(), seen=site.info.clock)
            copy.state = State.EXPIRED
            copy.was_expired = True
            copy.cells.looked[:] = copy.seen
            site.put(copy)


def settle(hazard_map: HazardMap, detected: list[Hazard]) -> None:
    """Expires the other places of these hazards, which have just been detected."""
    right = {(hazard.doubt, hazard.is_copy) for hazard in detected if hazard.doubt}
    settled = {doubt for doubt, _ in right}
    if not settled:
        return
    for hazard in list(hazard_map.site.hazards.values()):
        if hazard.doubt in settled:
            if hazard.is_active and (hazard.doubt, hazard.is_copy) not in right:
                hazard_map.expire(hazard)
            hazard.doubt = 0
            hazard.is_copy = hazard.lapses = False
            hazard_map.site.put(hazard)


def _carry(hazard_map: HazardMap, hazard: Hazard, jump: Jump, lapses: bool) -> None:
    """Puts a copy where the hazard lay from the robot.

    The last jump's copy is not copied again. It moves, and may come home to its original.
    """
    site = hazard_map.site
    copy = hazard.moved(jump.shift)
    copy.odometer = hazard_map.anchor.odometer
    is_last_jumps_copy = hazard.is_copy and hazard_map.is_provisional
    if not is_last_jumps_copy:
        copy.id = hazard_map.new_id()
        copy.doubt = hazard.doubt = hazard.doubt or copy.id
        copy.is_copy = True
        copy.lapses = lapses
        hazard.odometer = -math.inf
        site.put(hazard)
    site.put(copy)
    if not hazard.is_copy:
        return
    for original in hazard_map.touching(copy.layer, copy.cells.keys):
        is_home = cells.among(copy.cells.keys, original.shape.grown(JUMP_M / 2)).mean() > 0.9
        if is_home and original.state is copy.state and not original.is_copy:
            original.odometer = copy.odometer
            hazard_map.merge([original, replace(copy, cells=original.cells)])
            return
