"""A site's glass as a map_server PGM and YAML, for any robot to load as a keepout mask."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lqdm_core.common.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", help="the hazard node's (default: found under ROS_HOME)"
    )
    parser.add_argument("--out", type=Path, required=True, help="NAME.yaml, beside NAME.pgm")
    parser.add_argument("--site", help="its name in the diagnostics (default: the robot's last)")


def run(arguments: Namespace) -> None:
    from lqdm_core.tools.glass_map import find_sites, write_glass_map

    site, others = find_sites(arguments.folder, arguments.site)
    count, paths = write_glass_map(site, arguments.out)
    print(printable(f"wrote {paths[0]} and {paths[1]}: {count} panes of site '{site.info.name}'"))
    if others:
        print(printable(f"for another site, add --site with one of: {', '.join(others)}"))
