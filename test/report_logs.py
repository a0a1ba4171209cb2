"""Reports folders as robots write them. Times are minutes before the log was begun."""

import base64
import csv
import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import cv2
import numpy as np
from tiny import ROOT

from lqdm_core.mapping.reports.folder import plan_name

RELEASED = ROOT / "test/released/reports_v1"
PHOTO = RELEASED / "photos/b45ad7c3-1.jpg"
HOUR, DAY = 60, 1440
ODD_NAME = '=1+1 <script>alert("é")</script> *a* <!channel> ' + "x" * 80


class Log:
    def __init__(self, robot="amr-1", store="a"):
        self.now = datetime.now(timezone.utc)
        self.robot, self.store, self.events = robot, store, []
        self._fields = {}

    def time(self, minutes_ago):
        return (self.now - timedelta(minutes=minutes_ago)).isoformat(timespec="milliseconds")

    def add(self, event, number, minutes_ago, **fields):
        """What it does not give is as in that report's last event. Returns the event."""
        usual = {"layer": "liquid", "site": "Ground", "frame": "map", "centre": (5, 15)}
        usual |= {"area": 0.25, "class_name": "liquid", "store": self.store, "robot": self.robot}
        fields = self._fields[number] = self._fields.get(number, usual) | fields
        self.events.append(fields | {"event": event, "id": number, "time": self.time(minutes_ago)})
        return self.events[-1]

    def spill(
        self, minutes_ago, centre, end=None, after=0, by_hand=False, by_robot=False, **fields
    ):
        """A new report, which has that `end` `after` so many minutes. Returns its id."""
        number = len(self._fields) + 1
        self.add("appeared", number, minutes_ago, centre=tuple(map(float, centre)), **fields)
        if end:
            self.add(end, number, minutes_ago - after, by_hand=by_hand, by_robot=by_robot)
        return number

    def write(self, folder="reports", heard=0, photos=(), plans=("Ground", "Mezzanine")):
        folder = Path(folder)
        for name in ("photos", "sites"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        events = sorted(self.events, key=lambda event: event["time"])
        (folder / "events.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))
        if heard is not None:
            heartbeat = {"robot": self.robot, "time": self.time(heard)}
            (folder / "robot.json").write_text(json.dumps(heartbeat))
        for number in photos:
            (folder / f"photos/{self.store}-{number}.jpg").write_bytes(PHOTO.read_bytes())
        for storey, site in enumerate(plans):
            (folder / plan_name(site)).write_text(json.dumps(warehouse(site, storey)))
        return folder


def warehouse(site, storey):
    """The map's change for a floor plan of 80 x 50 m."""
    shades = np.pad(np.full((494, 794), 254, np.uint8), 3)
    for x in range(120, 720, 60 + 30 * storey):
        shades[60:220, x : x + 14] = shades[280:440, x : x + 14] = 0
    png = base64.b64encode(cv2.imencode(".png", shades)[1]).decode()
    return {"event": "map", "site": site, "origin": [0, 0], "pixel_size": 0.1, "png": png}


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
