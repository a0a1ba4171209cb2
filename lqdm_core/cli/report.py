"""The spill reports as one HTML page for a supervisor, or as a CSV table."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.errors import LqdmError, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the reports folder, or the one that holds it")
    parser.add_argument("--out", type=Path, required=True, help="ends in .html or .csv")


def run(arguments: Namespace) -> None:
    print(printable(write_report(arguments.folder, arguments.out)))


def write_report(source: Path, out: Path) -> str:
    """Returns a line that says what it wrote."""
    from lqdm_core.files import atomic_path
    from lqdm_core.reports.events import FILE_NAME, read_events
    from lqdm_core.reports.page import render
    from lqdm_core.reports.summary import as_csv, fold

    if out.suffix.lower() not in (".html", ".htm", ".csv"):
        raise LqdmError(f"{out} must end in .html or .csv")
    places = source, source / FILE_NAME, source / "reports" / FILE_NAME
    if not (log := next((path for path in places if path.is_file()), None)):
        raise LqdmError(f"{source} has no {FILE_NAME}: give the report node's or a replay's folder")
    events, problems = read_events(log)
    if problems and not events:
        raise LqdmError(f"no event could be read: {problems[0]}")
    for problem in problems[:10]:
        print(printable(f"warning: left out {problem}"), file=sys.stderr)
    reports = fold(events)
    with atomic_path(out) as scratch:
        if out.suffix.lower() == ".csv":
            scratch.write_bytes(as_csv(reports).encode("utf-8-sig"))  # or Excel misreads names
        else:
            scratch.write_text(render(reports, log.parent, problems), "utf-8")
    spills = [report.state for report in reports if report.first.layer == "liquid"]
    return f"spills: {spills.count('open')} open, of {len(spills)}. Wrote the report {out}"
