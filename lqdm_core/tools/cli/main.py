"""The `lqdm` command. Each subcommand is a module with `add_arguments` and `run`.

They import their work inside `run`, so that `--help` and a mistyped option answer at once.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from lqdm_core import __version__
from lqdm_core.common.errors import guarded
from lqdm_core.tools.cli import (
    adapt,
    benchmark,
    calibrate,
    evaluate,
    export,
    glass_map,
    import_checkpoint,
    nav2,
    replay,
    report,
    segment,
    synth,
)


class Command(NamedTuple):
    summary: str | None
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int | None]


def command(module: ModuleType) -> Command:
    return Command(module.__doc__, module.add_arguments, module.run)


# In the order of --help: a robot owner's commands, then models and training, then benchmarks.
COMMANDS = {
    "nav2": command(nav2),
    "calibrate": command(calibrate),
    "replay": command(replay),
    "report": command(report),
    "glass-map": command(glass_map),
    "segment": command(segment),
    "adapt": command(adapt),
    "evaluate": command(evaluate),
    "synth": command(synth),
    "import": command(import_checkpoint),
    "export": command(export),
    "benchmark": command(benchmark),
}


def main(argv: Sequence[str] | None = None, commands: Mapping[str, Command] = COMMANDS) -> int:
    parser = argparse.ArgumentParser("lqdm", description="Spills and glass from a colour camera.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments, _) in commands.items():
        add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    return guarded(lambda: commands[arguments.command].run(arguments))
