"""The closed-loop simulator's public names."""

from lqdm_core.sim.closed_loop.perception import ModelPerception, Perception, SpoiltPerception
from lqdm_core.sim.closed_loop.robots import IDEAL, Flaws
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario, layout, scenarios
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World

__all__ = [
    "IDEAL",
    "Flaws",
    "ModelPerception",
    "Perception",
    "Run",
    "Scenario",
    "Simulation",
    "SpoiltPerception",
    "World",
    "layout",
    "scenarios",
]
