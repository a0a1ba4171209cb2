"""Puts each mask on the map: it clears what the mask shows gone, and marks what two masks show."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry import cells
from lqdm_core.mapping.camera.frame import SyncedFrame
from lqdm_core.mapping.hazards.detection import add_detection
from lqdm_core.mapping.hazards.hazard import Cells, Hazard, State
from lqdm_core.mapping.hazards.hazard_map import USUAL_ROBOT, HazardMap
from lqdm_core.mapping.hazards.look import Look
from lqdm_core.mapping.hazards.reports import Reason
from lqdm_core.mapping.observation.glass import observe_glass
from lqdm_core.mapping.observation.observation import (
    CellSamples,
    FloorDetail,
    KnownCells,
    Observation,
    observe_spills,
)

# How far from its place a dismissed thing is marked again, on another lap or from another side.
SLACK_M = {"liquid": 0.15, "glass": 0.3}
GROWN_BY = 0.25  # beyond that slack, as a share of its area...
GROWN_M2 = (0.02, 0.1)  # ...within these limits
LARGER = 3  # times its area is no longer the same mark, however near

NO_LIQUID = np.zeros((1, 1), np.uint8)


def marks_of(dismissed: Hazard, look: Look, is_known: Array) -> Array | None:
    """Returns which of the look's marks are this dismissed hazard, or None if it has changed.

    `is_known` says which marks belong to active hazards.
    """
    keys = look.observation.marked.keys
    inside = cells.among(keys, dismissed.shape.grown(SLACK_M[dismissed.layer]))
    if not inside.any():
        return inside
    blobs = cells.blobs(keys)
    whole = np.isin(blobs, blobs[inside])
    if is_known[whole].any():  # it adjoins a hazard, as a doorway does its glass wall
        return inside
    cell_area = dismissed.resolution**2
    area = dismissed.shape.area
    has_spread = (whole & ~inside).sum() * cell_area > np.clip(GROWN_BY * area, *GROWN_M2)
    has_swollen = dismissed.layer == "liquid" and whole.sum() * cell_area > LARGER * area
    class_id = int(np.bincount(look.observation.classes[inside]).argmax())
    # A stain's kind flickers: unsure, or any that it has looked like, is no news.
    known_classes = dismissed.layer, dismissed.class_name, *dismissed.class_shares
    is_same_class = look.frame.class_name(class_id) in known_classes
    return whole if is_same_class and not (has_spread or has_swollen) else None


class Mapped(NamedTuple):
    """What came of one mask."""

    detected: list[tuple[Hazard, int]]  # each with the number of its cells that showed
    new_cells: Array
    kept_because: str | None


class EarlierMask(NamedTuple):
    stamp: int
    marked: Array
    clean: CellSamples


class Mapper:
    def __init__(self, hazard_map: HazardMap) -> None:
        self.map = hazard_map
        self.forget_masks()

    def forget_masks(self) -> None:
        """Forgets the earlier masks, when their frame or their clock no longer holds."""
        self._newest: int | None = None
        self._earlier: dict[tuple[int, str], deque[EarlierMask]]  # by camera's bit, and layer
        self._earlier = defaultdict(lambda: deque(maxlen=2))

    def add(self, frame: SyncedFrame, camera: int) -> Mapped:
        """Maps one mask of the camera with that number, and returns what came of it."""
        self._advance_clock(frame.stamp)
        self._withdraw(frame)
        nearby = self._nearby(frame)
        look, earlier = self._look(frame, 1 << camera, nearby)
        for hazard in nearby:
            look.count(hazard)
        active = cells.union(*(hazard.cells.keys for hazard in nearby if hazard.is_active))
        self._leave_out_expected(look, nearby, active)
        self._record_clean_floor(frame, look.observation)

        # Two of three masks confirm a cell. Specks that overlap by chance are too small to count.
        marked = look.observation.marked.keys
        is_known = cells.among(marked, active)
        is_new = cells.among(marked, earlier) & ~is_known
        confirmed = np.flatnonzero(is_known | is_new)
        detected = []
        for rows in self.map.parts(frame.layer, marked[confirmed]):
            found = add_detection(self.map, look, confirmed[rows])
            if found:
                detected.append((found, len(rows)))

        for hazard in self._nearby(frame):
            self.map.erase(hazard, look.seen_gone(hazard), Reason.SEEN_GONE)
        return Mapped(detected, marked[is_new], look.kept_because)

    def _nearby(self, frame: SyncedFrame) -> list[Hazard]:
        return self.map.site.near(frame.view.origin, self.map.settings.max_range, frame.layer)

    def _look(self, frame: SyncedFrame, bit: int, nearby: list[Hazard]) -> tuple[Look, Array]:
        """Returns what the frame shows, and the cells that its camera's last two masks marked."""
        settings = self.map.settings
        history = self._earlier[bit, frame.layer]
        oldest = frame.stamp - settings.stale_after * SECOND
        earlier = cells.union(*(mask.marked for mask in history if mask.stamp >= oldest))
        others = self._others(bit, frame.layer, history[-1].stamp if history else frame.stamp)
        known = Cells.union(hazard.cells for hazard in nearby)
        if frame.layer == "liquid":
            observation = observe_spills(frame, frame.mask, settings)
        else:
            panes = KnownCells(known.keys, known.ranges, known.clean_for)
            observation = observe_glass(frame, panes, earlier, settings)
        history.append(EarlierMask(frame.stamp, observation.marked.keys, observation.clean))
        detail = FloorDetail(frame, known.keys, settings.resolution)
        return Look(frame, observation, detail, bit, others, self.map.clock, settings), earlier

    def _others(self, bit: int, layer: str, since: int) -> dict[int, CellSamples]:
        return {
            other: masks[-1].clean
            for (other, own_layer), masks in self._earlier.items()
            if other != bit and own_layer == layer and masks and masks[-1].stamp >= since
        }

    def _advance_clock(self, stamp: int) -> None:
        gap = 0.0 if self._newest is None else (stamp - self._newest) / SECOND
        if gap >= 0:  # or else it is a slower camera's mask
            self.map.clock += min(gap, self.map.settings.stale_after)
            self._newest = stamp

    def _withdraw(self, frame: SyncedFrame) -> None:
        if len(frame.withdrawn):
            for hazard in self.map.touching(frame.layer, frame.withdrawn):
                is_false = cells.among(hazard.cells.keys, frame.withdrawn)
                self.map.erase(hazard, is_false, Reason.NEVER_ON_THE_FLOOR)

    def _leave_out_expected(self, look: Look, nearby: list[Hazard], active: Array) -> None:
        """Turns a dismissed mark and a scrubber's own trail into clean floor."""
        observation = look.observation
        keys = observation.marked.keys
        is_known = cells.among(keys, active)
        is_expected = np.zeros(len(keys), bool)
        if look.frame.layer == "liquid":
            points = cells.centres(keys, look.settings.resolution)
            is_expected |= self.map.wet_trail.covers(points, self.map.footprint or USUAL_ROBOT)
        for hazard in nearby:
            if hazard.state is State.DISMISSED:
                own = marks_of(hazard, look, is_known)
                if own is not None and own.any():
                    hazard.cells.clean_for[:] = 0
                    is_expected |= own
        is_expected &= ~is_known
        if is_expected.any():
            also_clean = observation.marked.where(is_expected & look.frame.can_clear)
            observation.clean = observation.clean.with_more(also_clean)
            observation.marked = observation.marked.where(~is_expected)
            observation.classes = observation.classes[~is_expected]
            observation.doubtful = np.setdiff1d(observation.doubtful, keys[is_expected])

    def _record_clean_floor(self, frame: SyncedFrame, observation: Observation) -> None:
        settings = self.map.settings
        if frame.layer == "liquid":
            self.map.clean_floor.record(observation.clean, frame.stamp, frame.view.origin, settings)
        elif not frame.has_liquid_layer:  # which would have told of the clean floor
            clean = observe_spills(frame, NO_LIQUID, settings).clean
            self.map.clean_floor.record(clean, frame.stamp, frame.view.origin, settings)
        self.map.clean_floor.revoke(cells.union(observation.marked.keys, observation.doubtful))
