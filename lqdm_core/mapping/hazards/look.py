"""One camera's look at one layer, and what it does to a hazard that it may show gone."""

from dataclasses import dataclass

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.camera.frame import ALWAYS_IN_RANGE_M, SyncedFrame
from lqdm_core.mapping.hazards.hazard import Cells, Hazard
from lqdm_core.mapping.observation.observation import CellSamples, FloorDetail, Observation
from lqdm_core.mapping.settings import MapSettings

RANGE_SLACK_M = 0.3  # a hazard would show from so much farther than it has been seen
BODY = cells.disc(2)  # a part of a spill that holds no such disc is a rim
MAX_INTERVAL_S = 1.0  # so that clearing takes several clean masks, however slow they come
WORSE_IMAGE = "the image is worse than when it was found: see the lens and lights"
NO_FLOOR_MASK = "with neither a floor mask nor depth, someone may be hiding it"


@dataclass
class Look:
    frame: SyncedFrame
    observation: Observation
    detail: FloorDetail
    camera: int  # its bit
    others: dict[int, CellSamples]  # by bit: what other cameras called clean since its last mask
    now: float  # on the site's clock
    settings: MapSettings
    kept_because: str | None = None  # why a hazard that it does not show is not clearing

    def cells(self, samples: CellSamples) -> Cells:
        """Returns these cells as this look shows them."""
        keys = samples.keys
        sight = cells.centres(keys, self.settings.resolution) - self.frame.view.origin
        looked = np.full(len(keys), self.now)
        detail = self.detail.at(keys)
        clean_for = np.zeros(len(keys))
        return Cells(keys, sight, samples.floor_margin, detail, samples.ranges, clean_for, looked)

    def missed_by(self, detected: Cells) -> int:
        """Returns the bits of the other cameras that have just called most of these cells clean."""
        reach = _reach(detected.ranges.max())
        return sum(
            bit
            for bit, clean in self.others.items()
            if cells.among(detected.keys, clean.keys[clean.ranges <= reach]).mean() > 0.5
        )

    def count(self, hazard: Hazard) -> None:
        """Adds this look to each of the hazard's cells."""
        own = hazard.cells
        is_held = cells.among(own.keys, self.observation.held)
        is_there = is_held | cells.among(own.keys, self.observation.marked.keys)
        own.clean_for[is_there] = 0
        own.looked[is_there] = self.now
        if is_held.any():  # the model has shown that it can see the pane from this near
            offsets = hazard.shape.points - self.frame.view.origin
            is_nearer = is_held & (np.hypot(*offsets.T) < own.ranges)
            own.sight[is_nearer] = offsets[is_nearer]
        if hazard.missed_by & self.camera:
            return
        rows = self._clean_rows(hazard, looks_gone=hazard.is_active and not is_there.any())
        # By the cell's own last look, so that two cameras do not clear twice as fast.
        seconds = np.clip(self.now - own.looked[rows], 0, self._interval)
        own.clean_for[rows] += seconds * self._clearing_rate(hazard)
        own.looked[rows] = self.now

    def seen_gone(self, hazard: Hazard) -> Array:
        """Returns which of the hazard's cells have been clean for long enough.

        A spill goes whole. Its rim may have shown only from near, or lie on the floor's edge, and
        so goes with its body if no liquid shows there.
        """
        keys = hazard.cells.keys
        is_gone = hazard.cells.clean_for >= self.settings.clear_after - 1e-3
        if hazard.layer == "liquid" and is_gone.any():
            whole = max(hazard.largest_area, hazard.shape.area)
            rest = np.flatnonzero(~is_gone)
            for part in cells.connected_parts(keys[rest], gap=1):
                rows = rest[part]
                has_body = cells.among(keys[rows, None] + BODY, keys[rows]).all(axis=1).any()
                shows_dry = cells.among(keys[rows], self.observation.clean.keys).all()
                is_small = len(rows) * hazard.resolution**2 < whole / 3
                is_gone[rows] = shows_dry and is_small and not has_body
        return is_gone

    @property
    def _interval(self) -> float:
        return min(max(self.frame.interval, 0), MAX_INTERVAL_S)

    def _clearing_rate(self, hazard: Hazard) -> float:
        """Returns 1, or less with neither floor nor depth, where a bystander looks like floor."""
        if self.frame.tells_floor_apart or hazard.was_expired:
            return 1.0
        return min(self.settings.clear_after / self.settings.expire_after, 1)

    def _clean_rows(self, hazard: Hazard, looks_gone: bool) -> Array:
        """Returns the rows of the cells that show clean, where the hazard would have shown."""
        own = hazard.cells
        index, is_clean = cells.find(self.observation.clean.keys, own.keys)
        rows = np.flatnonzero(is_clean)
        clean = self.observation.clean.where(index[rows])
        in_range = clean.ranges <= _reach(own.farthest[rows])
        would_show = in_range & (clean.floor_margin >= _margin_needed(own.floor_margin[rows]))
        rows = rows[would_show]
        if not len(rows):
            return rows
        expected = own.detail[rows]
        # From nearer, the same floor has coarser detail, and so less of it.
        expected[:, 0] *= np.minimum(clean.ranges[would_show] / (own.ranges[rows] + 1e-6), 1)
        if not self.detail.is_as_good(own.keys[rows], expected):
            self.kept_because = WORSE_IMAGE if looks_gone else self.kept_because
            return rows[:0]
        if looks_gone and not self.frame.tells_floor_apart:
            self.kept_because = NO_FLOOR_MASK
        return rows


def _reach(farthest: Array) -> Array:
    """Returns the range within which a hazard would show. Models miss from afar."""
    return np.maximum(farthest + RANGE_SLACK_M, ALWAYS_IN_RANGE_M)


def _margin_needed(when_seen: Array) -> Array:
    """Returns the floor margin that a clean look needs: the cell's own, less the mask's error.

    So a spill against a wall clears, and one that a wall now hides does not. A cell that lay
    outside the floor mask was in a hole that the spill made, and needs the hole to be gone.
    """
    return np.where(when_seen < -1, 0, np.clip(when_seen - 1, -1, 1))
