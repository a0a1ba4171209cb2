"""Options that several commands share."""

import argparse
import math
import re
from collections.abc import Callable
from typing import TypeVar

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import check_image_size

Number = TypeVar("Number", int, float)


def add_model(parser: argparse.ArgumentParser, default: str = "starter") -> None:
    parser.add_argument(
        "--model",
        default=default,
        help="a file, or starter, starter_kinds, starter_small or starter_large (%(default)s)",
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda[:N]; tensorrt for ONNX")


def ranged(kind: type[Number], low: float, high: float = math.inf) -> Callable[[str], Number]:
    """Returns an argparse type that takes numbers from `low` to `high`."""

    def number(text: str) -> Number:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not in the range {low:g} to {high:g}")
        return value

    return number


def size(text: str) -> tuple[int, int]:
    """Returns the width and height of WIDTHxHEIGHT."""
    match = re.fullmatch(r"(\d+)[xX](\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not WIDTHxHEIGHT, such as 640x480")
    width, height = map(int, match.groups())
    try:
        check_image_size(width, height)
    except LqdmError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return width, height


def refuse_failures(failures: list[str]) -> None:
    if failures:
        raise LqdmError(f"{len(failures)} files were left out:\n  " + "\n  ".join(failures))
