"""The spills as one HTML file that needs nothing else. It says first where to send someone."""

import base64
import hashlib
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.photos import open_image
from lqdm_core.mapping.reports import wording
from lqdm_core.mapping.reports.folder import Robot
from lqdm_core.mapping.reports.spills import MAX_UNSEEN, MAY_BE_THERE, Site, Spill, State, is_real
from lqdm_core.tools.report_page import site_map
from lqdm_core.tools.report_page.site_map import Backdrop, Layout
from lqdm_core.tools.report_page.summary import by_site, clean_up_times, in_period, recurring

FOLDER = Path(__file__).parent
MAX_SILENCE = timedelta(hours=1)  # a running robot is heard every minute, and copied less often
SHEET = 10  # spills to a map: their labels fit a phone, and their cards a page of A4
MAX_CARDS = 1000  # these two keep the page small enough to send, and quick to open
MAX_PHOTOS = 150
MAX_PANES = 100
MAX_PLACES = 10
MAX_ENDED = 10
PHOTO_SIDE = 360


class Section(NamedTuple):
    """One site's spills or panes, in the order in which they are shown."""

    site: Site
    spills: list[Spill]
    sheets: list[list[Spill]]
    left_out: int


def present(robots: list[Robot]) -> datetime:
    """Returns the time now, or the end of logs whose clocks were simulated."""
    heard = [robot.last_heard for robot in robots if robot.last_heard]
    is_simulated = heard and not any(map(is_real, heard))
    return max(heard) if is_simulated else datetime.now(timezone.utc)


def render(hazards: list[Spill], robots: list[Robot], period: timedelta) -> str:
    now = present(robots)
    last_heard = max((robot.last_heard for robot in robots if robot.last_heard), default=None)
    spills = sorted((each for each in hazards if each.is_liquid), key=lambda spill: spill.since)
    still_open = [spill for spill in spills if spill.state is State.OPEN]
    # By the robots' last word, since a spill does not dry because the log has gone stale.
    expired_from = min(last_heard or now, now) - max(period, MAX_UNSEEN)
    unchecked = [s for s in in_period(spills, expired_from) if s.state is State.EXPIRED]
    panes = [each for each in hazards if not each.is_liquid and each.state is State.OPEN]
    sections = _sections(still_open + unchecked, MAX_CARDS)
    glass_sections = _sections(panes[::-1], MAX_PANES)
    recent = in_period(spills, now - period)
    places = _worst_places([spill for spill in recent if spill.since >= now - period])
    ended = [spill for spill in recent if spill.state not in MAY_BE_THERE]
    ended = sorted(ended, key=lambda spill: spill.last.time, reverse=True)[:MAX_ENDED]
    pictured = _first_of_each_site(still_open + unchecked, MAX_PHOTOS)
    pictured += _first_of_each_site(panes[::-1], SHEET) + ended
    outcomes = Counter(spill.state for spill in recent)
    script = (FOLDER / "page.js").read_text("utf-8")
    return _template().render(
        now=now,
        is_simulated=not is_real(now),
        last_heard=last_heard,
        max_silence=MAX_SILENCE,
        robots=robots,
        out_of_date=[robot for robot in robots if _is_out_of_date(robot, now)],
        unread_lines=sum(len(robot.problems) for robot in robots),
        still_open=still_open,
        unchecked=unchecked,
        sections=sections,
        period=period,
        earlier=len(spills) - len(recent),
        outcomes={words: outcomes[s] for s, words in wording.OUTCOMES.items() if outcomes[s]},
        times=clean_up_times(recent),
        places=places,
        ended=ended,
        panes=panes,
        glass_sections=glass_sections,
        photos=_photos(pictured),
        maps=Maps(robots, [*(each.site for each in sections + glass_sections), *places]),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


class Maps:
    """Each site's floor plan is in the page once, however many maps show it."""

    def __init__(self, robots: list[Robot], sites: list[Site]) -> None:
        self.backdrops: dict[Site, Backdrop] = {}
        for site in dict.fromkeys(sites):
            plans = [robot.plans[site.name] for robot in robots if site.name in robot.plans]
            if plans and not site.owner:
                fullest = max(plans, key=lambda plan: len(plan.png))
                if backdrop := site_map.draw_backdrop(fullest):
                    self.backdrops[site] = backdrop

    def index(self, site: Site) -> int:
        return list(self.backdrops).index(site)

    def lay_out(self, spills: list[Spill], labels: list[str]) -> Layout:
        centres = [np.array([patch.last.centre for patch in spill.current]) for spill in spills]
        backdrop = self.backdrops.get(spills[0].site)
        return site_map.lay_out(centres, max(map(len, labels)), backdrop)


def _is_out_of_date(robot: Robot, now: datetime) -> bool:
    return not robot.last_heard or abs(now - robot.last_heard) >= MAX_SILENCE


def _worst_places(spills: list[Spill]) -> dict[Site, dict[str, list[Spill]]]:
    """Returns each place's spills, by its site and its rank among all sites."""
    places: dict[Site, dict[str, list[Spill]]] = {}
    for rank, place in enumerate(recurring(spills)[:MAX_PLACES], 1):
        places.setdefault(place[0].site, {})[str(rank)] = place
    return places


def _sections(spills: list[Spill], max_cards: int) -> list[Section]:
    """Returns a section for each site. If there are too many cards, the fullest sites give way."""
    groups = by_site(spills)
    limit = SHEET
    while limit < len(spills):
        if sum(min(len(group), limit + SHEET) for group in groups.values()) > max_cards:
            break
        limit += SHEET
    sections = []
    for site, group in groups.items():
        shown = group[:limit]
        sheets = [shown[start : start + SHEET] for start in range(0, len(shown), SHEET)]
        sections.append(Section(site, group, sheets, len(group) - len(shown)))
    return sections


def _first_of_each_site(spills: list[Spill], max_count: int) -> list[Spill]:
    sheets = (sheet for section in _sections(spills, max_count) for sheet in section.sheets)
    return [spill for sheet in sheets for spill in sheet]


def _photos(spills: list[Spill]) -> dict[Spill, str]:
    """Returns a data URL for each spill whose photo can be read."""
    photos = {}
    for spill in spills:
        if path := spill.photo:
            with suppress(LqdmError), open_image(path) as image:
                image.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
                photos[spill] = site_map.data_url(image.convert("RGB"), "jpeg")
    return photos


def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "say": wording,
        "State": State,
        "is_real": is_real,
        "map_width": site_map.WIDTH,
    }
    return environment.get_template("page.html")
