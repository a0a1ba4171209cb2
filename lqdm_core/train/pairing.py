"""Joins two trained models in one file, in which the second confirms what the first suspects."""

from pathlib import Path
from typing import Any

from lqdm_core.models.model_file import load_model, save_model, stored_tensors
from lqdm_core.models.spec import ModelSpec, SecondLook
from lqdm_core.models.trio import Trio


def add_second_look(
    first: str | Path,
    second: str | Path,
    out: Path,
    size: tuple[int, int] | None = None,
    **settings: Any,
) -> None:
    """Writes both models to `out`, as float16.

    `size` replaces the height and width of the first one's input. `settings` are SecondLook's.
    """
    first_spec, first_network = load_model(first)
    first_spec.preprocessing.size = size or first_spec.preprocessing.size
    second_spec, second_network = load_model(second)
    second_spec.kept_views = {}  # only the first look is ever adapted
    if isinstance(second_network, Trio):
        second_network.kept.clear()
    # One shape, or a camera of another would have it compiled just as a spill comes into view.
    second_spec.preprocessing.protocol = "fixed"
    second_look = SecondLook(model=second_spec, **settings)
    credits = list(dict.fromkeys(first_spec.credits + second_spec.credits))
    spec = ModelSpec(**dict(first_spec) | {"second_look": second_look, "credits": credits})
    second_tensors = stored_tensors(second_spec, second_network)
    save_model(out, spec, first_network, half=True, second=second_tensors)
