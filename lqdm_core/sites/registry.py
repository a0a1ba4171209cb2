"""The hazard map with all its sites: what is saved of it, and what is told of it."""

from pathlib import Path
from typing import Any, NamedTuple

from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.sites.changes import Change
from lqdm_core.sites.hazards import Hazard, HazardRecord
from lqdm_core.sites.listing import HazardList
from lqdm_core.sites.saver import Saver
from lqdm_core.sites.sites import Sites
from lqdm_core.sites.stored import ClearingBlocks, Stored

MOST_LISTED = 200  # per layer; more would hold up the cloud


class News(NamedTuple):
    """Each list is None unless it has changed."""

    in_odom: list[Hazard] | None
    in_site: list[Hazard] | None
    changes: list[Change]


class HazardRegistry:
    def __init__(self, hazard_map: HazardMap, folder: Path | None, on_wall_time: bool) -> None:
        self._map = hazard_map
        self.saver = Saver(folder, hazard_map.settings.resolution) if folder else None
        stored = self.saver.stored if self.saver else Stored()
        self.sites, self.saved_clearing_blocks = (
            Sites(hazard_map, stored, on_wall_time),
            stored.clearing_blocks,
        )
        self.tracker = self.sites.tracker
        self._in_odom, self._in_site = HazardList(), HazardList()

    def update(self, clearing_blocks: ClearingBlocks, report_all: bool = False) -> News:
        self.tracker.update(report_all)
        if self.saver:
            self.saver.save(self.sites, clearing_blocks)
        site, records, xy = self.sites.current, self.nearest(), self._map.robot_xy
        odom = self._map.settings.map_frame, self._map.odom_from_memory
        return News(
            self._in_odom.update(records, *odom, xy),
            self._in_site.update(records, site.info.frame, site.frame_from_memory, xy),
            self.tracker.changes.take(self.sites.all),
        )

    def close(self, clearing_blocks: ClearingBlocks) -> None:
        self.tracker.regroup()
        if self.saver:
            self.saver.close(self.sites, clearing_blocks)

    def nearest(self, most: int | None = MOST_LISTED) -> list[HazardRecord]:
        """Per layer, of the classes that have a cost."""
        ignored = {name for name in self._map.class_names if not self._map.settings.cost_of(name)}
        records = self.sites.current.nearest(self._map.robot_xy, most)
        return [record for record in records if record.class_name not in ignored]

    def resting(self) -> list[HazardRecord]:
        """This site's hazards that are too far off to be in the layers."""
        return self.tracker.records(self.sites.current.live_ids - self.tracker.loaded)

    def warnings(self) -> list[str]:
        of_store = self.saver.store.problem if self.saver else ""
        return [problem for problem in (self.tracker.problem, of_store) if problem]

    def values(self) -> dict[str, Any]:
        site = self.sites.current
        loaded = sum(len(record.keys) for record in self.tracker.records(self.tracker.loaded))
        in_layers = sum(len(layer.keys) for layer in self._map.layers.values())
        return {
            "site": site.info.name,
            "hazards": int((~site.index["dismissed"]).sum()),
            "cells": site.cell_count - loaded + in_layers,
            "saved_cells_waiting": self.sites.waiting,
        }
