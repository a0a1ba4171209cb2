"""Drives that go wrong without the guard, and what each must come to."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lqdm_core.loop.robots import Flaws, RobotModel, Span, round_robot
from lqdm_core.loop.world import World, pool
from lqdm_core.sim.scene import Point

GOAL_M = 0.25
FROZEN_S = 30.0  # in one place


@dataclass(frozen=True)
class Sudden:
    """A spill that appears ahead of the robot at the cue."""

    ahead: float  # from the robot's centre to the spill's
    length: float
    width: float
    lasts: float = math.inf
    is_real: bool = True  # or else only the camera sees it


@dataclass
class Outcome:
    seconds: float = 0.0
    arrived: bool = False
    cue: float | None = None  # seconds from the start
    contacts: dict[str, bool] = field(default_factory=dict)  # by kind: had it been marked?
    clearance: float = math.inf  # the least, to a spill or to glass
    longest_stall: float = 0.0  # seconds within 0.75 m of one place, so shuttling counts
    blind_speed: float = 0.0  # the most, over the first 0.2 m: no picture can have shown that floor
    rolled: float = 0.0  # forward, with the camera dead


@dataclass(frozen=True)
class Scenario:
    world: World
    goal: Point
    start: tuple[float, float, float] = (0.0, 0.0, 0.0)
    robot: RobotModel = field(default_factory=round_robot)
    flaws: Flaws = field(default_factory=Flaws)
    frame_rate: float = 4.0
    latency: float = 0.25
    parameters: dict[str, Any] = field(default_factory=dict)  # of the hazard node
    cue_x: float = 2.0  # what follows is timed from when the robot first passes this x
    sudden: Sudden | None = None
    reverses: Span | None = None  # at full speed, whatever the map shows
    door_open: Span | None = None
    dead_cameras: dict[str, Span] = field(default_factory=dict)
    hazard_node_dead: Span | None = None  # the costmaps are cleared when it comes back
    timeout: float = 90.0
    gives_up: float = math.inf  # seconds in one place
    # What it must come to, beside arriving with no contact:
    late_s: float | None = None  # behind `bare()`
    late_share: float | None = None
    after_mopping_s: float | None = None
    blind_speed: float | None = None
    rolled_m: float | None = None

    def bare(self) -> "Scenario":
        """Returns the same route with no hazard or fault, to be driven without this package."""
        world = replace(self.world, spills=[], glass=[], door=None)
        return Scenario(world, self.goal, self.start, self.robot, self.flaws, timeout=self.timeout)

    @property
    def needs_bare(self) -> bool:
        return self.late_s is not None or self.late_share is not None

    def faults(self, outcome: Outcome, bare_seconds: float = math.inf) -> list[str]:
        """Returns how the outcome falls short. `bare_seconds` is the time that `bare()` took."""
        found = [f"contact with {kind}" for kind in outcome.contacts]
        if not outcome.arrived:
            found.append(f"not there after {outcome.seconds:.0f} s")
        mopped = (outcome.cue or 0) + (self.sudden.lasts if self.sudden else 0)
        for what, value, most in (
            ("seconds late", outcome.seconds - bare_seconds, self.late_s),
            ("share late", outcome.seconds / bare_seconds - 1, self.late_share),
            ("seconds after the mopping", outcome.seconds - mopped, self.after_mopping_s),
            ("speed on unseen floor", outcome.blind_speed, self.blind_speed),
            ("metres rolled blind", outcome.rolled, self.rolled_m),
        ):
            if most is not None and value > most:
                found.append(f"{what}: {value:.2f}, over {most:g}")
        return found


def scenarios() -> dict[str, Scenario]:
    room = (-1.5, -2.0, 5.5, 2.0)
    goal = (4.5, 0.0)
    turned = (0.0, 0.0, 3.0)
    empty = World(room)
    aisles = World((-1.0, -0.6, 6.0, 2.2), [(1.0, 0.6, 4.0, 1.0)], [pool((2.5, 0), 0.5, 1.2)])
    hall = World((-1.0, -1.5, 15.5, 4.5), [(-1.0, 1.2, 13.8, 1.8)])
    return {
        "false_alarm_low_camera": Scenario(
            empty,
            goal,
            robot=round_robot(0.4),
            sudden=Sudden(0.46, 0.24, 0.14, 0.5, False),
            late_s=30,
        ),
        "false_alarm_late_masks": Scenario(
            empty,
            goal,
            latency=0.4,
            robot=round_robot(0.55),
            sudden=Sudden(0.58, 0.24, 0.14, 0.5, False),
            late_s=30,
        ),
        "glass_after_a_turn": Scenario(
            World(room, glass=[((0.32, -0.7), (0.32, 0.7))]), (3, 0), turned
        ),
        "unseen_floor": Scenario(
            World(room, spills=[pool((0.75, 0), 0.3, 0.4)]), (3, 0), turned, blind_speed=0.11
        ),
        "two_aisles": Scenario(aisles, (5.0, 0.0)),
        "mopped_corridor": Scenario(
            World((-1.0, -0.5, 5.5, 0.5)),
            goal,
            sudden=Sudden(1.05, 0.3, 1.0, lasts=3.0),
            after_mopping_s=30,
        ),
        "respawn": Scenario(
            empty, goal, cue_x=1.5, sudden=Sudden(1.05, 0.2, 0.9), hazard_node_dead=(1.5, 4.0)
        ),
        "camera_outage": Scenario(empty, goal, dead_cameras={"": (0, 10)}, rolled_m=1.0),
        "graded_cost": Scenario(
            World(room, spills=[pool((2.5, 0.05), 0.7, 0.7)]),
            goal,
            parameters={"class_costs": ["liquid:60"]},
        ),
        "clear_route": Scenario(hall, (0.0, 3.0), late_share=0.1, timeout=120),
    }


def showcase() -> Scenario:
    """Returns the demo's: a spill, and then a glass wall, on the straight way to the goal."""
    world = World(
        (-1.0, -2.0, 6.8, 2.0),
        spills=[pool((2.2, 0.1), 0.6, 0.7)],
        glass=[((4.6, 0.0), (4.6, -2.0))],
        seed=4,
        decorated=True,
    )
    return Scenario(
        world, (5.8, -0.6), robot=round_robot(tilt=20), frame_rate=3.0, gives_up=FROZEN_S
    )
