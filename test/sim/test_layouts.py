"""The benchmark's random layouts, and how it scores them."""

import json

import pytest

from lqdm_core.sim.closed_loop.perception import Perception, SpoiltPerception, exact_masks
from lqdm_core.sim.closed_loop.scenarios import FROZEN_S, Outcome
from lqdm_core.tools.benchmark.drives import drive_layout, summary


@pytest.mark.parametrize("seed", [3, 4, 6, 8], ids=["lens drop", "reflection", "mist", "door"])
def test_on_spoilt_masks_the_robot_arrives_untouched(seed):
    outcome = drive_layout(SpoiltPerception(), seed, (128, 96))
    assert outcome.arrived and not outcome.contacts


def test_the_command_shows_what_the_package_spares_the_robot(lqdm, tmp_path):
    arguments = ("--only", "layouts", "--layouts", 2, "--size", "96x72", "--json", "b.json")
    status, text = lqdm("benchmark", "--exact-masks", *arguments)
    assert status == 0 and "goals reached: 100% of 2" in text
    score = json.loads((tmp_path / "b.json").read_text())["layouts"]
    assert not any(score["faults"].values())
    assert 1 in score["without this package"]["faults"]["contact with anything else"]


def test_a_robot_that_sees_spills_everywhere_is_scored_as_frozen():
    class Flooded(Perception):
        def for_camera(self, seed):
            return lambda view, stamp: (exact_masks(view) | {"liquid": view.floor}, None)

    outcome = drive_layout(Flooded(), 0, (32, 24))
    assert not outcome.arrived and outcome.longest_stall == pytest.approx(FROZEN_S)
    touched = Outcome(9, True, contacts={"spill": True}), Outcome(5, True, contacts={"wall": False})
    score = summary([outcome, *touched])
    assert score["share of goals reached"] == 0.667
    assert list(score["faults"].values()) == [[0], [1], [2], [0]]
