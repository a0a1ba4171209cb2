"""How the page and the alerts put a spill into words."""

import math
from datetime import datetime

from lqdm_core.mapping.hazards.site import NO_MAP
from lqdm_core.mapping.reports.folder import UNNAMED_SITE
from lqdm_core.mapping.reports.spills import UNSURE, Site, Spill, State

KINDS = {
    "": "Liquid",
    UNSURE: "Liquid",
    "clear": "Clear liquid",
    "dark": "Dark liquid",
    "white": "White liquid",
    "coloured": "Coloured liquid",
}
OUTCOMES = {
    State.CLEARED: "cleaned up",
    State.CLEANED_BY_ROBOT: "cleaned by the robot",
    State.GONE: "gone when next checked",
    State.CLEARED_BY_HAND: "cleared by an operator",
    State.DISMISSED: "dismissed by an operator",
    State.WITHDRAWN: "withdrawn as a false alarm",
    State.EXPIRED: "not checked again",
    State.OPEN: "still open",
}


def kind(spill: Spill) -> str:
    """Returns what a cleaner should expect. A user's own class stands as it is."""
    return " and ".join(dict.fromkeys(KINDS.get(name, name) for name in spill.classes))


def size(spill: Spill) -> str:
    patches = f" in {len(spill.current)} patches" if len(spill.current) > 1 else ""
    return f"{spill.area:.2f} m²{patches}"


def place(centre: tuple[float, float]) -> str:
    return f"x {centre[0]:.1f}, y {centre[1]:.1f} m"


def site_title(site: Site) -> str:
    title = site.name
    if site.name == NO_MAP:
        title = "Unmapped floor"
    elif UNNAMED_SITE.fullmatch(site.name):
        title = f"Unnamed site ({site.name})"
    if site.owner:
        title += f" ({site.frame} frame of {site.owner.name or 'the robot'})"
    return title


def outcome(spill: Spill) -> str:
    seconds = spill.seconds_to_clean_up
    return OUTCOMES[spill.state] + ("" if seconds is None else f" after {duration(seconds)}")


def when(time: datetime) -> str:
    """Returns the time in this computer's zone, which it names."""
    local = time.astimezone()
    year = "" if local.year == datetime.now().year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M %Z}"


def duration(seconds: float) -> str:
    """Returns it rounded up, so that what was done within it truly was."""
    if seconds <= 59:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    if hours and minutes:
        return f"{hours} h {minutes} min"
    return f"{hours} h" if hours else f"{minutes} min"


def age(seconds: float) -> str:
    """Returns it in whole units. page.js has the same rule, to keep ages up to date."""
    minutes = int(seconds // 60)
    if minutes < 120:
        return f"{minutes} min" if minutes > 0 else "<1 min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
