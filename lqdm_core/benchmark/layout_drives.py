"""Closed-loop drives through random layouts: does the robot arrive, stay dry, and keep moving?"""

from statistics import median
from typing import Any

from tqdm import tqdm

from lqdm_core.loop.layouts import layout
from lqdm_core.loop.perception import ModelPerception, Perception
from lqdm_core.loop.run import Run
from lqdm_core.loop.scenarios import FROZEN_S, Outcome
from lqdm_core.loop.simulation import Simulation


def drive_layout(perception: Perception, seed: int, size: tuple[int, int]) -> Outcome:
    scenario = layout(seed, decorated=isinstance(perception, ModelPerception))
    return Run(Simulation(scenario, perception, size)).finish()


def score_layouts(perception: Perception, count: int, size: tuple[int, int]) -> dict[str, Any]:
    """Returns the score with this package and without. A layout's number is its seed."""
    seeds = tqdm(range(count), "driving", unit=" layouts", leave=False, disable=None)
    score = summary([drive_layout(perception, seed, size) for seed in seeds])
    unaided = [Run(Simulation(layout(seed), None)).finish() for seed in range(count)]
    return score | {"without this package": summary(unaided)}


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    faults = {
        "goal not reached": [not each.arrived for each in outcomes],
        "contact with a marked hazard": [any(each.contacts.values()) for each in outcomes],
        "contact with anything else": [not all(each.contacts.values()) for each in outcomes],
        "freeze": [each.longest_stall >= FROZEN_S for each in outcomes],
    }
    seconds = [each.seconds for each in outcomes if each.arrived]
    return {
        "layouts": len(outcomes),
        "share of goals reached": round(len(seconds) / len(outcomes), 3),
        "median seconds to the goal": round(median(seconds), 1) if seconds else None,
        "faults": {
            name: [seed for seed, is_so in enumerate(flags) if is_so]
            for name, flags in faults.items()
        },
    }
