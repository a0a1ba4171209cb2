"""The reports as one HTML file, with its pictures inside it and no script."""

import base64
import io
import json
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader
from PIL import Image

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.floor_plan import FREE, UNEXPLORED, WALL
from lqdm_core.media.photos import read_photo
from lqdm_core.reports.reporter import PHOTOS, picture_name, plan_name
from lqdm_core.reports.summary import Report, by_site, recurring

MOST_CARDS, MOST_PLACES, MOST_LISTED = 100, 10, 50
SHIFT = timedelta(hours=8)
BARS = {"under 5 min": 5, "5 to 15 min": 15, "15 to 30 min": 30, "30 to 60 min": 60}
BARS_END = "over an hour"
SHADES = {WALL: 70, UNEXPLORED: 232, FREE: 255}


def render(reports: list[Report], folder: Path, problems: list[str]) -> str:
    spills = [report for report in reports if report.first.layer == "liquid"]
    still_open = sorted((s for s in spills if s.state == "open"), key=lambda s: s.first.time)
    ended = sorted((s for s in spills if s.state != "open"), key=lambda s: s.last.time)[::-1]
    seconds = [s.seconds_to_clean_up for s in spills if s.seconds_to_clean_up is not None]
    bars = np.bincount(np.digitize(np.divide(seconds, 60), list(BARS.values())), minlength=5)
    places = recurring(spills)[:MOST_PLACES]
    last_event = max((report.last.time for report in reports), default=None)
    expired = [s for s in ended if s.state == "expired"]
    unseen = [s for s in expired if last_event and last_event - s.last.time < SHIFT][:MOST_CARDS]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"when": _when, "duration": _duration}
    return environment.get_template("page.html").render(
        made=datetime.now().astimezone(),
        last_event=last_event,
        problems=problems,
        spills=spills,
        open_count=len(still_open),
        open_sites=by_site(still_open[:MOST_CARDS]),
        unseen_sites=by_site(unseen),
        times=np.percentile(seconds, [50, 90, 100]).tolist() if seconds else None,
        bars=dict(zip([*BARS, BARS_END], bars.tolist(), strict=True)),
        places=places,
        place_sites=by_site([place[0] for place in places]),
        place_number={place[0]: number for number, place in enumerate(places, 1)},
        ended=ended[:MOST_LISTED],
        glass=[r for r in reports if r.first.layer != "liquid" and r.state == "open"],
        photo=lambda report, side: _photo(folder, report, side),
        site_map=lambda shown: _site_map(folder, shown),
    )


def _when(time: datetime) -> str:
    """In this computer's time zone."""
    local = time.astimezone()
    year = "" if local.year == datetime.now().year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M}"


def _duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02d}" if hours else f"{minutes} min"


def _inline(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _photo(folder: Path, report: Report, side: int) -> str | None:
    """Only ever a picture from within the folder."""
    for event in reversed(report.events):
        with suppress(OSError, ValueError, LqdmError):
            path = (folder / (event.photo or picture_name(PHOTOS, event.key))).resolve()
            if path.is_relative_to(folder.resolve()) and path.is_file():
                image = Image.fromarray(read_photo(path))
                image.thumbnail((side, side))
                return _inline(image, "jpeg")
    return None


def _site_map(folder: Path, shown: list[Report]) -> dict[str, Any]:
    """Places and sizes are percentages of the map, from its left and its bottom."""
    centres = np.array([report.first.centre for report in shown])
    image, corners = _plan(folder / plan_name(shown[0].first.site))
    everything = np.vstack((centres, corners))
    size = np.ptp(everything, axis=0)
    size = np.maximum(size, max(size.max() / 3, 0 if image else 6)) + 0.16 * max(size.max(), 1)
    low = (everything.min(axis=0) + everything.max(axis=0) - size) / 2
    unit = 10 ** np.floor(np.log10(size[0] / 4))
    metres = max(unit * step for step in (1, 2, 5) if unit * step <= size[0] / 3.99)
    return {
        "aspect": round(size[0] / size[1], 3),
        "image": image,
        "corners": (100 * (corners - low) / size).round(2).tolist(),
        "pins": list(zip(shown, (100 * (centres - low) / size).round(2).tolist(), strict=True)),
        "scale": (f"{metres:g} m", round(100 * metres / size[0], 2)),
    }


def _plan(path: Path) -> tuple[str | None, Array]:
    """The explored part of a site's static map, and two of its corners."""
    with suppress(OSError, ValueError, KeyError):
        plan = json.loads(path.read_bytes())
        whole = Image.open(io.BytesIO(base64.b64decode(plan["png"])))
        if box := whole.point(lambda shade: shade != UNEXPLORED).getbbox():
            image = whole.crop(box).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            corners = np.reshape(box, (2, 2)) * plan["pixel_size"] + plan["origin"]
            return _inline(image.point([SHADES.get(n, n) for n in range(256)]), "png"), corners
    return None, np.empty((0, 2))
