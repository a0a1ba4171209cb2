"""Train LQDM or TransLab from a recipe. See docs/training.md."""

import argparse
import sys
from pathlib import Path

from lqdm_core.common.errors import guarded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument("--config", type=Path, metavar="RECIPE", help="start a new run")
    start.add_argument("--resume", type=Path, metavar="RUN", help="carry on in a run's folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as trainer.steps=500")
    arguments = parser.parse_intermixed_args()

    from lqdm_core.learning.train.recipe import load_recipe

    recipe = load_recipe(arguments.config or arguments.resume / "recipe.yaml", arguments.overrides)

    from lqdm_core.learning.train.run import train

    train(recipe, arguments.resume)


if __name__ == "__main__":
    sys.exit(guarded(main))
