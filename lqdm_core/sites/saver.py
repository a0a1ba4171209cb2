"""Keeps the store up with the map: each write holds only what has changed."""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.mapping.anchor import apart
from lqdm_core.sites import formats
from lqdm_core.sites.formats import Place, Stored
from lqdm_core.sites.sites import SAVE_AFTER_M
from lqdm_core.sites.store import MapStore, Row, Rows

SAVE_AFTER = 10 * SECOND


class Saver:
    """`stored` is what the last run saved, and `warning` what was wrong with it."""

    def __init__(self, folder: Path, resolution: float) -> None:
        self.store = MapStore(folder)
        rows, self.warning = self.store.load()
        self.stored = formats.from_rows(rows, resolution)
        # By row, what it was made from. A damaged file has been put aside, and holds none.
        self._written: dict[str, Any] = {} if self.warning else dict.fromkeys(rows)
        self._place: Place | None = None
        old = folder / formats.NPZ_FILE_NAME
        if self.warning:
            for site in self.stored.sites:
                site.unsaved |= site.hazards.keys()
        elif not rows and os.path.isfile(old):
            try:
                self.stored = formats.read_npz(old, resolution)
            except LqdmError as error:
                self.warning = f"starting with an empty map: {error}"
                with suppress(OSError):
                    self.warning += f". It is now {old.replace(old.with_suffix('.unread.npz'))}"
        if self.store.is_behind:
            # Reports may have gone out under ids that were never saved. So all begin again.
            self.stored.reports = {}
        self._sites = list(self.stored.sites)

    def save(self, state: Stored) -> None:
        self.store.save(lambda: self._changes(state))

    def close(self, state: Stored) -> None:
        self.store.wait()
        self._place = None
        self.save(state)
        self.store.close()

    def _changes(self, state: Stored) -> Rows:
        rows: Rows = {}
        for site in self._sites:
            if site not in state.sites:
                rows |= {f"hazard/{n}": None for n in site.hazards.keys() | site.unsaved}
        self._sites = list(state.sites)
        for site in state.sites:
            rows |= {f"hazard/{n}": None for n in site.unsaved if f"hazard/{n}" not in rows}
        for site in state.sites:
            for number in site.unsaved & site.hazards.keys():
                rows[f"hazard/{number}"] = formats.hazard_row(site.hazards[number], site)
            site.unsaved = set()
        rows |= self._other_changes(state)
        place = state.place
        site_clocks = {site.info.key: site.info.clock for site in state.sites}
        if place and place.site in site_clocks and (rows or self._is_place_due(state, place)):
            values = {"place": place._asdict(), "site_clock": site_clocks[place.site]}
            blocks = dict(zip(("odom", "global"), state.clearing_blocks, strict=True))
            rows["place"] = Row(values, blocks)
            self._place = place
            self._written["place"] = [part.tobytes() for part in state.clearing_blocks]
        return rows

    def _other_changes(self, state: Stored) -> Rows:
        """Returns the small rows that differ from what was last written."""
        changed: Rows = {}
        wanted = {"place"}

        def is_new(name: str, source: Any) -> bool:
            wanted.add(name)
            before = self._written.get(name)
            self._written[name] = source
            return bool(before != source)

        for site in state.sites:
            key = site.info.key
            info = asdict(site.info)
            is_current = state.place and state.place.site == key  # its clock goes with the place
            if is_new(f"site/{key}", info | {"clock": 0} if is_current else info):
                changed[f"site/{key}"] = Row(info, {})
            if site.plan and is_new(f"plan/{key}", site.plan):
                changed[f"plan/{key}"] = formats.plan_row(site.plan)
            for number, hazard in site.erased.items():
                if is_new(f"erased/{number}", hazard):
                    changed[f"erased/{number}"] = formats.hazard_row(hazard, site)
        reports = state.reports | {"last_id": state.last_id}
        for name, values in (("changes", reports), ("mountings", state.mountings)):
            if is_new(name, values):
                changed[name] = Row(values, {})
        for name in self._written.keys() - wanted:
            del self._written[name]
            if not name.startswith("hazard/"):
                changed[name] = None
        return changed

    def _is_place_due(self, state: Stored, place: Place) -> bool:
        if self._written.get("place") != [part.tobytes() for part in state.clearing_blocks]:
            return True
        last = self._place
        if not any(site.hazards or site.erased for site in state.sites):
            return False
        if not last or abs(place.stamp - last.stamp) > SAVE_AFTER:
            return True
        poses = planar_pose(*last.odom_from_floor), planar_pose(*place.odom_from_floor)
        return apart(*poses) > SAVE_AFTER_M
