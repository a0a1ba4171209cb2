"""The benchmark's random layouts, and how it scores them."""

import json

import pytest
from flawed import Flawed

from lqdm_core.benchmark.layout_drives import drive_layout, summary
from lqdm_core.loop.eyes import Perception, exact_eyes
from lqdm_core.loop.scenarios import FROZEN_S, Outcome


@pytest.mark.parametrize("seed", range(3, 7))
def test_on_flawed_masks_the_robot_arrives_untouched(seed):
    outcome = drive_layout(Flawed(), seed, (160, 120))
    assert outcome.arrived and not outcome.contacts


def test_the_command_shows_what_the_package_spares_the_robot(lqdm, tmp_path):
    arguments = ("--only", "layouts", "--layouts", 2, "--size", "160x120", "--json", "b.json")
    status, text = lqdm("benchmark", "--exact-masks", *arguments)
    assert status == 0 and "goals reached: 100% of 2" in text
    score = json.loads((tmp_path / "b.json").read_text())["layouts"]
    assert not any(score["faults"].values())
    assert 1 in score["without this package"]["faults"]["contact with anything else"]


def test_a_robot_that_sees_spills_everywhere_is_scored_as_frozen():
    class Flooded(Perception):
        def eyes(self, seed):
            return lambda view: (exact_eyes(view)[0] | {"liquid": view.floor}, None)

    outcome = drive_layout(Flooded(), 0, (32, 24))
    assert not outcome.arrived and outcome.longest_stall == pytest.approx(FROZEN_S)
    touched = Outcome(9, True, contacts={"spill": True}), Outcome(5, True, contacts={"wall": False})
    score = summary([outcome, *touched])
    assert score["share of goals reached"] == 0.667
    assert list(score["faults"].values()) == [[0], [1], [2], [0]]
