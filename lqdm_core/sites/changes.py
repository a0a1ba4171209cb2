"""What has become of each hazard, for the reports."""

from base64 import b64encode
from collections import deque
from datetime import datetime, timezone
from typing import Any

from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import move_xy
from lqdm_core.sites.hazards import HazardRecord
from lqdm_core.sites.site import Site, new_key

Change = dict[str, Any]
RESENT = 100


class Changes:
    """The newest are saved with the hazards, and sent again at start: a kill loses none."""

    def __init__(self) -> None:
        self.store = new_key()  # ids are unique within it
        self.newest: deque[Change] = deque(maxlen=RESENT)
        self.unsent: list[Change] = []
        self.count = 0

    def resume(self, saved: dict[str, Any]) -> None:
        self.store = saved.get("store", self.store)
        for change in saved.get("newest", ()):
            self.add(change)

    def describe(
        self, event: str, number: int, record: HazardRecord, site: Site, stamp: int, by_hand: bool
    ) -> Change:
        time = datetime.fromtimestamp(stamp / SECOND, timezone.utc)
        centre = move_xy(site.frame_from_memory, record.points.mean(axis=0))
        return {
            "event": event,
            "id": number,
            "layer": record.layer,
            "time": time.isoformat(timespec="milliseconds"),
            "site": site.info.name,
            "frame": site.info.frame,
            "centre": centre.round(3).tolist(),
            "area": max(record.largest, record.area),
            "class_name": record.class_name,
            "by_hand": by_hand,
            "store": self.store,
        }

    def add(self, change: Change) -> None:
        self.newest.append(change)
        self.unsent.append(change)
        self.count += 1

    def take(self, sites: list[Site]) -> list[Change]:
        """The unsent, after the floor plan of each site that they name."""
        taken, self.unsent = self.unsent, []
        named = {change["site"] for change in taken}
        plans = [
            {
                "event": "map",
                "site": site.info.name,
                "origin": site.plan.origin,
                "pixel_size": site.plan.pixel_size,
                "png": b64encode(site.plan.png).decode(),
            }
            for site in sites
            if site.plan and site.info.name in named
        ]
        return plans + taken
