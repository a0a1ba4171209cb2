"""The spills of one robot or a fleet, as an HTML page for a supervisor or as a CSV table."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from lqdm_core.common.errors import LqdmError, printable

PAGE_DAYS = 7
MAX_DAYS = 36500
MAX_WARNINGS = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="each robot's reports folder, or the one that holds it",
    )
    parser.add_argument("--out", type=Path, required=True, help="ends in .html or .csv")
    parser.add_argument(
        "--days",
        type=float,
        help=f"the period; open spills always show (default: {PAGE_DAYS}, or all for a table)",
    )


def run(arguments: Namespace) -> None:
    print(printable(write_report(arguments.folders, arguments.out, arguments.days)))


def write_report(sources: Path | Sequence[Path], out: Path, days: float | None = None) -> str:
    """Returns a line that says what it wrote."""
    from lqdm_core.common.files import atomic_path
    from lqdm_core.mapping.reports.folder import read_fleet
    from lqdm_core.mapping.reports.spills import State, fold
    from lqdm_core.tools.report_page.page import present, render
    from lqdm_core.tools.report_page.summary import as_csv, in_period

    if out.suffix.lower() not in (".html", ".htm", ".csv"):
        raise LqdmError(f"{out} must end in .html or .csv")
    if days is not None and not 0 < days <= MAX_DAYS:
        raise LqdmError(f"--days must be over 0 and at most {MAX_DAYS}, not {days:g}")
    period = timedelta(days=days or PAGE_DAYS)
    robots = read_fleet([sources] if isinstance(sources, Path) else sources)
    problems = [problem for robot in robots for problem in robot.problems]
    for problem in problems[:MAX_WARNINGS]:
        print(printable(f"warning: left out {problem}"), file=sys.stderr)
    hazards = fold(robots)
    if out.suffix.lower() == ".csv":
        rows = in_period(hazards, present(robots) - period) if days else hazards
        text = as_csv(rows, is_fleet=len(robots) > 1)
        encoding = "utf-8-sig"  # or Excel misreads names
    else:
        text = render(hazards, robots, period)
        encoding = "utf-8"
    with atomic_path(out) as scratch:
        scratch.write_bytes(text.encode(encoding, "backslashreplace"))  # a path may not be UTF-8
    states = [hazard.state for hazard in hazards if hazard.is_liquid]
    expired = f", {states.count(State.EXPIRED)} unchecked" if State.EXPIRED in states else ""
    counts = f"{states.count(State.OPEN)} open{expired}, of {len(states)}"
    return f"spills: {counts}. Wrote the report {out}"
