"""Keeps the store up with the sites: each write holds only what has changed."""

import os
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.mapping.drift import apart
from lqdm_core.sites import saved
from lqdm_core.sites.site import Site
from lqdm_core.sites.sites import SAVE_AFTER_M, Sites
from lqdm_core.sites.store import MapStore, Row, Rows
from lqdm_core.sites.stored import (
    ClearingBlocks,
    Place,
    Stored,
    from_rows,
    hazard_row,
    place_row,
    plan_row,
)

SAVE_AFTER = 10 * SECOND


class Saver:
    def __init__(self, folder: Path, resolution: float) -> None:
        self.store = MapStore(folder)
        rows, self.warning = self.store.load()
        self.stored: Stored = from_rows(rows, resolution)
        self._written: dict[str, Any] = {}  # by row, what it was made from
        self._sites: dict[str, Site] = {site.info.key: site for site in self.stored.sites}
        self._place: Place | None = None
        old = folder / saved.FILE_NAME
        if self.warning:
            for site in self.stored.sites:
                site.unsaved |= site.records.keys()
        elif not rows and os.path.isfile(old):
            try:
                self.stored = saved.migrate(old, resolution)
            except LqdmError as error:
                self.warning = f"starting with an empty map: {error}"
                with suppress(OSError):
                    self.warning += f". It is now {old.replace(old.with_suffix('.unread.npz'))}"

    def save(self, sites: Sites, clearing_blocks: ClearingBlocks) -> None:
        self.store.save(partial(self._changes, sites, clearing_blocks))

    def close(self, sites: Sites, clearing_blocks: ClearingBlocks) -> None:
        self.store.wait()
        self._place = None
        self.save(sites, clearing_blocks)
        self.store.close()

    def _changes(self, sites: Sites, clearing_blocks: ClearingBlocks) -> Rows:
        rows: Rows = {}
        tracker = sites.tracker

        def write(name: str, source: Any, make: Any) -> None:
            if self._written.get(name) != source:
                self._written[name], rows[name] = source, make

        kept = {site.info.key: site for site in sites.all}
        for key in self._sites.keys() - kept.keys():
            numbers = self._sites[key].records.keys() | self._sites[key].unsaved
            gone = [f"site/{key}", *(f"hazard/{number}" for number in numbers)]
            rows |= dict.fromkeys(gone)
            self._written.pop(f"site/{key}", None)
        self._sites, class_names = kept, list(tracker.map.class_names)
        for key, site in kept.items():
            info, is_current = asdict(site.info), site is sites.current
            # The current site's clock goes with the place.
            write(
                f"site/{key}", info | {"clock": 0} if is_current else info, partial(Row, info, {})
            )
            if site.plan:
                write(f"plan/{key}", site.plan, partial(plan_row, site.plan))
            for number in site.unsaved:
                record, before = site.records.get(number), tracker.before_trial.get(number)
                if before and (not record or len(record.keys) < len(before.keys)):
                    record = before
                is_kept = record and not record.is_guess
                make = partial(hazard_row, record, key, class_names) if record and is_kept else None
                rows[f"hazard/{number}"] = make
            site.unsaved = set()
        changes = tracker.changes
        values = {"store": changes.store, "last_id": tracker.last_id, "newest": [*changes.newest]}
        write("changes", (changes.count, tracker.last_id), partial(Row, values, {}))
        if (place := sites.place or self.stored.place) and place.site in kept:
            make_place = partial(place_row, place, kept[place.site].info.clock, tracker.map.clock)
            if rows or (sites.current.records and self._has_moved(place)):
                self._written.pop("place", None)
            write(
                "place",
                [part.tobytes() for part in clearing_blocks],
                partial(make_place, clearing_blocks),
            )
            self._place = place if "place" in rows else self._place
        return rows

    def _has_moved(self, place: Place) -> bool:
        if not (last := self._place) or abs(place.stamp - last.stamp) > SAVE_AFTER:
            return True
        poses = planar_pose(*last.odom_from_floor), planar_pose(*place.odom_from_floor)
        return apart(*poses) > SAVE_AFTER_M
