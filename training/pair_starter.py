"""Make the starter from its two looks. See docs/models.md."""

import argparse
import sys
from pathlib import Path
from typing import Any

from lqdm_core.common.errors import guarded
from lqdm_core.learning.train.transfer import add_second_look
from lqdm_core.segmentation.models.spec import Marking

FIRST_SIZE = 154, 210  # a patch more each way than it has alone, to suspect more far spills
# Chosen on the check sets of docs/models.md, for the most hits at 1% false alarms on dry drives.
SETTINGS: dict[str, Any] = {
    "suspicion": 0.25,
    "min_window": 0.6,
    "weight": 0.5,
    "marking": Marking(threshold=0.35, core=0.635),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", default="starter_small", help="the model that suspects")
    parser.add_argument("--second", default="starter_large", help="the model that confirms")
    parser.add_argument("--out", type=Path, required=True, help="ends in .safetensors")
    arguments = parser.parse_args()
    add_second_look(arguments.first, arguments.second, arguments.out, FIRST_SIZE, **SETTINGS)


if __name__ == "__main__":
    sys.exit(guarded(main))
