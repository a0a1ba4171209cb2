"""The cells of one layer, spills or glass. Only cells with evidence are stored."""

from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.observation.observation import CellSamples, Observation, would_show
from lqdm_core.sensors.frame import OFF_FLOOR
from lqdm_core.settings import MapSettings

# A sighting adds 1 and a clean look takes 0.5, so two sightings in three masks confirm a cell.
CLEAN_PENALTY, CONFIRMED = 0.5, 1.5
MOST_VOTES = 10
# A picture's quality at a hazard follows the range, and slow changes of light.
QUALITY_FOLLOWS_M, QUALITY_FOLLOWS_S = 0.3, 120.0
CELL = np.dtype(
    [
        ("seen", "f8"),  # last marked
        ("looked", "f8"),  # last marked or clean
        ("odometer", "f8"),  # when last marked
        ("evidence", "f4"),
        ("clean_for", "f4"),
        ("farthest", "f4"),  # of all sightings
        ("nearest", "f4"),
        ("inset", "f4"),  # the best of all sightings
        ("brightness", "f4"),  # of the picture there, when it was seen; 0 if unknown
        ("detail", "f4"),
        ("pitch_error", "f4"),  # by which the mounting has been corrected since it was last marked
        ("sight", "c8"),  # x + iy from the camera, on the robot's axes, when last marked...
        ("heading", "f4"),  # ...and the robot's yaw then
        ("hazard", "i4"),  # 0 until hazards are next grouped
        ("class_id", "u2"),  # index into the map's class names
        ("seen_by", "u2"),  # a bit per camera: it has seen the hazard...
        ("clean_by", "u2"),  # ...has called it clean since the last sighting...
        ("missed_by", "u2"),  # ...or was proved wrong, and has never seen it
        ("class_votes", "i1"),  # sightings of this class, less those of others
        ("guessed", "?"),
        ("raised", "?"),  # in all sightings, the glass began above something opaque
    ],
    align=True,
)


class Source(NamedTuple):
    """Which camera took a mask, when and where."""

    camera: int  # its bit
    now: float
    interval: float  # since its last mask
    xy: Array
    heading: float
    odometer: float
    driven: float  # since its last mask
    clearing_rate: float  # seconds of `clear_after` per second of clean looks


class HazardLayer:
    """Times are seconds on the map's own clock, which runs only while masks arrive."""

    def __init__(self) -> None:
        self.keys = cells.NONE
        self.cells = np.zeros(0, CELL)
        self._moved = b"", cells.NONE, self.cells, np.eye(4)  # the last result, and how it was made

    @property
    def confirmed(self) -> Array:
        return self.cells["evidence"] >= CONFIRMED

    def near(self, xy: Array, reach: float, resolution: float) -> Array:
        """The rows of the cells within `reach` of `xy`."""
        ends = cells.containing(np.array([xy - reach, xy + reach]), resolution)
        rows = np.arange(*np.searchsorted(self.keys, ends))
        return rows[np.hypot(*(cells.centres(self.keys[rows], resolution) - xy).T) <= reach]

    def update(
        self,
        seen: Observation,
        class_ids: Array,
        source: Source,
        min_cells: int,
        settings: MapSettings,
    ) -> Array:
        """Returns the cells that it confirmed.

        `class_ids` is per marked cell. Under `min_cells`, a blob stays unconfirmed.
        """
        fresh = seen.marked.keys[~cells.find(self.keys, seen.marked.keys)[1]]
        blank = np.zeros(len(fresh), CELL)
        blank["guessed"], blank["nearest"], blank["inset"] = True, np.inf, OFF_FLOOR
        blank["raised"] = True
        self._insert(fresh, blank)
        self._refresh(seen, source, settings.resolution)
        rows = self._rows(seen.marked.keys)
        sights = cells.centres(seen.marked.keys, settings.resolution) - source.xy
        self.cells["sight"][rows] = sights @ (1, 1j) * np.exp(-1j * source.heading)
        self.cells["heading"][rows] = source.heading
        confirmed = self._mark(seen, class_ids, source, min_cells)
        self._clean(seen.clean, source)
        self.cells["evidence"][self._rows(seen.misplaced)] = 0
        self._forget(source, settings)
        return confirmed

    def absorb(self, keys: Array, table: Array) -> None:
        """Add sorted cells. Where one is known already, the older hazard's stays."""
        index, found = cells.find(self.keys, keys)
        rows, rivals = index[found], table[found]
        own = self.cells[rows]
        older = (rivals["hazard"] > 0) & ((rivals["hazard"] < own["hazard"]) | (own["hazard"] == 0))
        wins = older | (rivals["evidence"] > own["evidence"])
        self.cells[rows[wins]] = rivals[wins]
        self._insert(keys[~found], table[~found])

    def move(self, chosen: Array, shift: Array, resolution: float) -> None:
        """Resampling thickens, so cells that move again start from where they first were."""
        keys, table = self.keys[chosen], joined([self.cells], chosen)
        result, first_keys, first_table, earlier = self._moved
        if result == keys.tobytes() + table.tobytes():
            keys, table, shift = first_keys, first_table, shift @ earlier
        new_keys, source = cells.moved(keys, resolution, shift, resolution)
        new_table = joined([table], source)
        self._moved = new_keys.tobytes() + new_table.tobytes(), keys, table, shift
        self.keep(~chosen)
        self.absorb(new_keys, new_table)

    def reproject(self, camera: int, change: Array, height: float, settings: MapSettings) -> None:
        """Put one camera's cells where its corrected mounting would have put them."""
        table, size = self.cells, settings.resolution
        chosen = (table["seen_by"] == camera) & (table["sight"] != 0) & ~table["guessed"]
        # Each goes as several points along its line of sight, so that a stretched mark has no gaps.
        steps = np.tile([0, -0.2, 0.2, -0.4, 0.4], chosen.sum()) * size
        keys, table = self.keys[chosen].repeat(5), table[chosen].repeat(5)
        old = table["sight"] * (1 + steps / np.abs(table["sight"]))
        x, y, z = change @ np.stack((old.real, old.imag, np.full(len(old), -height)))
        new = (x + 1j * y) * height / np.maximum(-z, 1e-6)
        shift = (new - table["sight"]) * np.exp(1j * table["heading"])
        in_range = np.abs(new) <= settings.max_range  # the rest would never have been marked
        for name in ("nearest", "farthest"):
            table[name] *= np.abs(new / old)
        table["sight"] = new
        table["pitch_error"] += np.linalg.norm(change[2, :2])
        points = cells.centres(keys, size) + np.column_stack((shift.real, shift.imag))
        keys, first = np.unique(cells.containing(points[in_range], size), return_index=True)
        self.keep(~chosen)
        self.absorb(keys, table[in_range][first])

    def _mark(self, seen: Observation, class_ids: Array, source: Source, min_cells: int) -> Array:
        looks, rows = seen.marked, self._rows(seen.marked.keys)
        part = _raw(self.cells)[rows].view(CELL)
        evidence = np.minimum(part["evidence"] + 1, CONFIRMED)
        ready = np.flatnonzero(evidence >= CONFIRMED)
        # Specks that overlap by chance confirm a cell here and there.
        alone = ready[~cells.in_blobs_of(looks.keys[ready], min_cells)]
        evidence[alone] = np.maximum(part["evidence"][alone], 1)
        confirmed = looks.keys[(evidence >= CONFIRMED) & (part["evidence"] < CONFIRMED)]
        part["evidence"], part["pitch_error"] = evidence, 0

        votes = part["class_votes"] + np.where(part["class_id"] == class_ids, 1, -1)
        part["class_id"] = np.where(votes < 0, class_ids, part["class_id"])
        part["class_votes"] = np.minimum(np.abs(votes), MOST_VOTES)
        part["seen_by"] |= source.camera
        part["missed_by"] = (part["missed_by"] | part["clean_by"]) & ~part["seen_by"]
        part["clean_by"], part["odometer"] = 0, source.odometer
        part["raised"] &= cells.find(seen.raised, looks.keys)[1]
        part["guessed"] &= cells.find(seen.guessed, looks.keys)[1]
        part["farthest"] = np.maximum(part["farthest"], looks.ranges)
        part["inset"] = np.maximum(part["inset"], looks.inset)
        _raw(self.cells)[rows] = _raw(part)
        return confirmed

    def _refresh(self, seen: Observation, source: Source, resolution: float) -> None:
        """The marked and the held cells have been seen to be still there."""
        keys = np.concatenate((seen.marked.keys, seen.held))
        rows, table = self._rows(keys), self.cells
        ranges = np.hypot(*(cells.centres(keys, resolution) - source.xy).T)
        table["nearest"][rows] = np.minimum(table["nearest"][rows], ranges)
        table["clean_for"][rows] = 0
        table["seen"][rows] = table["looked"][rows] = source.now
        if seen.quality:
            quality = seen.quality[1][cells.find(seen.quality[0], keys)[0]]
            share = min(source.driven / QUALITY_FOLLOWS_M + source.interval / QUALITY_FOLLOWS_S, 1)
            for name, now in zip(("brightness", "detail"), np.nan_to_num(quality).T, strict=True):
                then = table[name][rows]
                table[name][rows] = np.where(then > 0, then + share * (now - then) * (now > 0), now)

    def _clean(self, clean: CellSamples, source: Source) -> None:
        index, found = cells.find(self.keys, clean.keys)
        rows, table = index[found], self.cells
        rows = rows[would_show(clean.where(found), table["farthest"][rows], table["inset"][rows])]
        table["clean_by"][rows] |= source.camera
        rows = rows[table["missed_by"][rows] & source.camera == 0]
        # By the cell's own last look, so that two cameras do not clear twice as fast.
        table["clean_for"][rows] += source.clearing_rate * np.minimum(
            source.now - table["looked"][rows], source.interval
        )
        table["looked"][rows] = source.now
        # Only a camera that saw it can take a sighting back.
        retracted = (table["evidence"][rows] < CONFIRMED) & (
            table["seen_by"][rows] & source.camera > 0
        )
        table["evidence"][rows[retracted]] -= CLEAN_PENALTY

    def _forget(self, source: Source, settings: MapSettings) -> None:
        """Candidates lapse here. A confirmed hazard expires whole, in the tracker."""
        table = self.cells
        keep = self.confirmed | (source.now - table["seen"] <= settings.stale_after + 1e-3)
        keep &= (table["evidence"] > 0) & (table["clean_for"] < settings.clear_after - 1e-3)
        self.keep(keep)

    def _rows(self, keys: Array) -> Array:
        index, found = cells.find(self.keys, keys)
        return index[found]

    def _insert(self, keys: Array, table: Array) -> None:
        if len(keys):
            at = np.searchsorted(self.keys, keys)
            self.keys = np.insert(self.keys, at, keys)
            self.cells = np.insert(_raw(self.cells), at, _raw(table)).view(CELL)

    def keep(self, chosen: Array) -> None:
        if not chosen.all():
            self.keys, self.cells = self.keys[chosen], _raw(self.cells)[chosen].view(CELL)


def joined(tables: list[Array], rows: Array) -> Array:
    """A copy of these rows of the tables, laid end to end."""
    whole = np.concatenate([_raw(t) for t in tables]) if len(tables) > 1 else _raw(tables[0])
    return whole[rows].view(CELL)


def _raw(table: Array) -> Array:
    """NumPy copies plain bytes several times as fast as records."""
    return table.view(f"V{CELL.itemsize}")
