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
from lqdm_core.mapping.site import Site
from lqdm_core.sites import formats
from lqdm_core.sites.formats import Place, Stored
from lqdm_core.sites.sites import SAVE_AFTER_M
from lqdm_core.sites.store import MapStore, Row, Rows

SAVE_PERIOD = 10 * SECOND  # of the robot's place, while it stands still


class Saver:
    """`stored` is what the last run saved, and `warning` what was wrong with it."""

    def __init__(self, folder: Path, resolution: float) -> None:
        self.store = MapStore(folder)
        rows, self.warning = self.store.load()
        self.stored = formats.from_rows(rows, resolution)
        # By row, what it was made from. A damaged file has been put aside, and holds none.
        self._written: dict[str, Any] = {} if self.warning else dict.fromkeys(rows)
        self._written_place: Place | None = None
        self._written_blocks: list[bytes] | None = None
        npz = folder / formats.NPZ_FILE_NAME
        if self.warning:
            for site in self.stored.sites:
                site.unsaved |= site.hazards.keys()
        elif not rows and os.path.isfile(npz):
            self._take_over(npz, resolution)
        if self.store.is_behind:
            # Reports may have gone out under ids that were never saved. So all begin again.
            self.stored.reports = {}
        self._sites = list(self.stored.sites)

    def save(self, state: Stored) -> None:
        self.store.save(lambda: self._changes(state))

    def close(self, state: Stored) -> None:
        self.store.wait()
        self._written_place = None
        self.save(state)
        self.store.close()

    def _take_over(self, npz: Path, resolution: float) -> None:
        """Reads the first release's file, or puts it aside if it is damaged."""
        try:
            self.stored = formats.read_npz(npz, resolution)
        except LqdmError as error:
            self.warning = f"starting with an empty map: {error}"
            with suppress(OSError):
                aside = npz.replace(npz.with_suffix(".unread.npz"))
                self.warning += f". It is now {aside}"

    def _changes(self, state: Stored) -> Rows:
        """Returns the rows to write or delete, and counts them as written."""
        rows = self._hazard_changes(state.sites) | self._other_changes(state)
        place = state.place
        site_clocks = {site.info.key: site.info.clock for site in state.sites}
        if not place or place.site not in site_clocks:
            return rows
        blocks = [part.tobytes() for part in state.clearing_blocks]
        if rows or blocks != self._written_blocks or self._is_place_due(state.sites, place):
            rows["place"] = formats.place_row(place, site_clocks[place.site], state.clearing_blocks)
            self._written_place = place
            self._written_blocks = blocks
        return rows

    def _hazard_changes(self, sites: list[Site]) -> Rows:
        """Returns the rows of changed hazards. One that went from site to site is not deleted."""
        changed_ids: set[int] = set()
        for site in self._sites:
            if site not in sites:
                changed_ids |= site.hazards.keys() | site.unsaved
        self._sites = list(sites)
        kept: Rows = {}
        for site in sites:
            changed_ids |= site.unsaved
            for hazard_id in site.unsaved & site.hazards.keys():
                kept[f"hazard/{hazard_id}"] = formats.hazard_row(site.hazards[hazard_id], site)
            site.unsaved = set()
        return dict.fromkeys(f"hazard/{hazard_id}" for hazard_id in changed_ids) | kept

    def _other_changes(self, state: Stored) -> Rows:
        """Returns the small rows that differ from what was last written."""
        changed: Rows = {}
        before = self._written
        self._written = {}

        def is_new(name: str, source: Any) -> bool:
            self._written[name] = source
            return bool(before.get(name) != source)

        for site in state.sites:
            key = site.info.key
            info = asdict(site.info)
            is_current = state.place and state.place.site == key
            # The current site's clock always runs, and so is written with the place.
            compared = (info | {"clock": 0}) if is_current else info
            if is_new(f"site/{key}", compared):
                changed[f"site/{key}"] = Row(info, {})
            if site.plan and is_new(f"plan/{key}", site.plan):
                changed[f"plan/{key}"] = formats.plan_row(site.plan)
            for hazard_id, hazard in site.erased.items():
                if is_new(f"erased/{hazard_id}", hazard):
                    changed[f"erased/{hazard_id}"] = formats.hazard_row(hazard, site)
        reports = state.reports | {"last_id": state.last_id}
        for name, values in (("changes", reports), ("mountings", state.mountings)):
            if is_new(name, values):
                changed[name] = Row(values, {})
        for name in before.keys() - self._written.keys():
            if not name.startswith(("hazard/", "place")):
                changed[name] = None
        return changed

    def _is_place_due(self, sites: list[Site], place: Place) -> bool:
        if not any(site.hazards or site.erased for site in sites):
            return False
        last = self._written_place
        if not last or abs(place.stamp - last.stamp) > SAVE_PERIOD:
            return True
        moved = apart(planar_pose(*last.odom_from_floor), planar_pose(*place.odom_from_floor))
        return moved > SAVE_AFTER_M
