"""What is remembered of one kind of hazard. Only cells with evidence are stored."""

from dataclasses import dataclass, field

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.mapping import cells
from lqdm_core.mapping.settings import MapSettings

# A sighting adds 1 and a clean look takes 0.5, so two sightings in three frames confirm a cell.
CLEAN_PENALTY, CONFIRMED = 0.5, 1.5
CELL = np.dtype(
    [
        ("evidence", "f4"),
        ("clean_for", "f4"),
        ("born", "f8"),
        ("seen", "f8"),  # last marked
        ("looked", "f8"),  # last marked or clean
        ("hazard", "i4"),  # 0 until hazards are next grouped
        ("kind", "u2"),  # index into the map's class names
        ("guessed", "?"),
    ],
    align=True,
)


def _none() -> Array:
    return cells.NONE


@dataclass
class Observation:
    """What one mask says, as sorted cell keys. It says nothing of any other cell."""

    marked: Array = field(default_factory=_none)
    classes: Array = field(default_factory=_none)  # the mask's id at each marked cell
    clean: Array = field(default_factory=_none)
    guessed: Array = field(default_factory=_none)  # marked, though the place was not seen
    held: Array = field(default_factory=_none)  # out of view, and known to be still there
    refuted: Array = field(default_factory=_none)  # never were on the floor...
    refuted_since: float = 0.0  # ...if first marked since then


class Memory:
    """Times are seconds on the map's own clock, which runs only while masks arrive."""

    def __init__(self) -> None:
        self.keys = cells.NONE
        self.cells = np.zeros(0, CELL)

    @property
    def confirmed(self) -> Array:
        return self.cells["evidence"] >= CONFIRMED

    def near(self, xy: Array, reach: float, resolution: float) -> slice:
        """The stored cells that are within `reach` of `xy` along x."""
        ends = cells.containing(np.array([xy - reach, xy + reach]), resolution)
        return slice(*np.searchsorted(self.keys, ends))

    def update(
        self, seen: Observation, kinds: Array, now: float, interval: float, settings: MapSettings
    ) -> None:
        """`kinds` maps the mask's ids to class names. `interval` is the time since its last."""
        self._add(seen.marked[~cells.find(self.keys, seen.marked)[1]], now)
        table = self.cells

        marked = self._rows(seen.marked)
        guessed = cells.find(seen.guessed, seen.marked)[1]
        table["guessed"][marked] &= guessed
        table["evidence"][marked] = np.minimum(table["evidence"][marked] + 1, CONFIRMED)
        table["kind"][marked] = kinds[seen.classes]
        for rows in (marked, self._rows(seen.held)):
            table["clean_for"][rows], table["seen"][rows], table["looked"][rows] = 0, now, now

        clean = self._rows(seen.clean)
        # By the cell's own last look, so that two cameras do not clear twice as fast.
        table["clean_for"][clean] += np.minimum(now - table["looked"][clean], interval)
        table["looked"][clean] = now
        table["evidence"][clean[table["evidence"][clean] < CONFIRMED]] -= CLEAN_PENALTY

        refuted = self._rows(seen.refuted)
        table["evidence"][refuted[table["born"][refuted] >= seen.refuted_since]] = 0
        self._forget(now, settings)

    def _rows(self, keys: Array) -> Array:
        index, found = cells.find(self.keys, keys)
        return index[found]

    def _add(self, keys: Array, now: float) -> None:
        if len(keys):
            fresh = np.zeros(len(keys), CELL)
            fresh["born"], fresh["guessed"] = now, True
            at = np.searchsorted(self.keys, keys)
            self.keys = np.insert(self.keys, at, keys)
            self.cells = np.insert(_raw(self.cells), at, _raw(fresh)).view(CELL)

    def _forget(self, now: float, settings: MapSettings) -> None:
        table, confirmed = self.cells, self.confirmed
        patience = np.where(confirmed, settings.expire_after, settings.stale_after)
        keep = (table["evidence"] > 0) & (now - table["seen"] <= patience)
        keep &= table["clean_for"] < settings.clear_after - 1e-3
        if np.count_nonzero(keep) > settings.max_cells:  # the longest unseen go first
            rank = np.where(keep, table["seen"], -np.inf)
            keep[np.argpartition(rank, -settings.max_cells)[: -settings.max_cells]] = False
        if not keep.all():
            self.keys, self.cells = self.keys[keep], _raw(table)[keep].view(CELL)


def _raw(table: Array) -> Array:
    """NumPy copies plain bytes several times as fast as records."""
    return table.view(f"V{CELL.itemsize}")
