"""A spill has one class, and a scrubber cleans those that it may drive over."""

import numpy as np
import pytest
import world
from storeys import UNSEEN, SavingRig, localise

from lqdm_core.geometry.footprint import Footprint

pytestmark = pytest.mark.usefixtures("home")

UNSURE, CLEAR, DARK = 1, 2, 3
SMALL, WIDE = world.scene(world.spill(2, size=0.4)), world.scene(world.spill(2, size=1.8))
FAR = world.pose(-8)


def scrubber(**settings):
    rig = SavingRig(**{"class_costs": ["clear:60"], "wet_trail_for": 30} | settings)
    rig.name_classes("liquid", {UNSURE: "liquid", CLEAR: "clear", DARK: "dark"})
    rig.pipeline.add_footprint(Footprint(0.3))
    localise(rig)
    return rig


def show(rig, kinds, scene=SMALL):
    """Returns the hazard's class after each look."""
    view, classes = rig.view(scene), []
    for kind in kinds:
        rig.show(period=0.25, liquid=view.liquid * kind, floor=view.floor)
        classes += [hazard.class_name for hazard in rig.hazards()]
    return classes


def drive_over(rig):
    for x in np.arange(0, 3.5, 0.1):
        rig.show(world.pose(x), period=0.2, liquid=UNSEEN)
    rig.idle(world.pose(3.5))


def test_a_spill_that_often_looks_unsure_keeps_the_costlier_class():
    classes = show(scrubber(), [CLEAR, UNSURE] * 20)
    assert set(classes) == {"liquid"}


def test_one_unsure_look_does_not_stop_a_scrubber_and_one_dark_look_does():
    rig = scrubber()
    assert set(show(rig, [CLEAR] * 9 + [UNSURE] + [CLEAR] * 9)) == {"clear"}
    assert show(rig, [DARK, CLEAR, CLEAR, CLEAR]) == ["dark"] * 4
    assert rig.grids["liquid"].costs.max() == 100


def test_unsure_looks_at_a_sliver_leave_a_spill_clear():
    rig = scrubber()
    show(rig, [CLEAR] * 5)
    sliver = rig.view(SMALL).liquid * UNSURE
    sliver[:, 155:] = 255
    rig.show(frames=6, liquid=sliver)
    assert [hazard.class_name for hazard in rig.hazards()] == ["clear"]


def test_a_known_kind_outlasts_unsure_looks():
    assert show(scrubber(), [UNSURE] * 5 + [DARK] * 8 + [UNSURE] * 30)[-1] == "dark"


def test_a_change_of_class_reaches_the_costmap_and_the_report_once():
    rig = scrubber()
    show(rig, [CLEAR] * 20)
    assert rig.grids["liquid"].costs.max() == 60 and not (rig.cloud[:, 2] > 0).any()
    show(rig, [DARK] * 4)
    rig = rig.restarted(localised=True, class_costs=["clear:60"])
    rig.idle(seconds=16)
    assert rig.grids["liquid"].costs.max() == 100 and (rig.cloud[:, 2] > 0).any()
    told = [(change["event"], change["id"], change["class_name"]) for change in rig.events]
    assert told == [("appeared", 1, "clear"), ("changed", 1, "dark")]


def test_a_scrubber_cleans_a_clear_spill_and_the_report_says_so():
    rig = scrubber()
    show(rig, [CLEAR] * 16)
    drive_over(rig)
    assert not rig.hazards()
    told = [(change["event"], change["by_robot"]) for change in rig.events]
    assert told == [("appeared", False), ("cleared", True)]


def test_it_cleans_only_what_its_footprint_covered():
    rig = scrubber()
    show(rig, [CLEAR] * 16, WIDE)
    before = np.abs(world.move_xy(np.linalg.inv(world.START), rig.marks())[:, 1])
    drive_over(rig)
    after = np.abs(world.move_xy(np.linalg.inv(world.START), rig.marks())[:, 1])
    assert after.min() > 0.28 and (after > 0.32).sum() == (before > 0.32).sum() > 0
    assert rig.told() == [("appeared", 1)]


@pytest.mark.parametrize(
    ("kind", "settings"), [(DARK, {}), (UNSURE, {}), (CLEAR, {"wet_trail_for": 0})]
)
def test_driving_over_cleans_no_lethal_spill_and_only_a_scrubber_cleans(kind, settings):
    rig = scrubber(**settings)
    show(rig, [kind] * 16)
    before = rig.hazards()
    drive_over(rig)
    assert rig.hazards() == before != []


def expired_rig():
    rig = scrubber(expire_after=5)
    show(rig, [DARK] * 16)
    for x in np.arange(0, -8, -0.5):
        rig.idle(world.pose(x), seconds=0.5)
    rig.idle(FAR, seconds=2)
    for x in np.arange(-8, 0.1, 0.5):
        rig.idle(world.pose(x), seconds=0.5)
    assert rig.told() == [("appeared", 1), ("expired", 1)]
    return rig


def test_an_expired_spill_that_is_seen_gone_says_so():
    rig = expired_rig()
    show(rig, [DARK] * 20, world.scene())
    assert [change["event"] for change in rig.events] == ["appeared", "expired", "gone"]
    assert rig.events[2]["centre"] == rig.events[0]["centre"]


def test_an_expired_spill_that_is_seen_again_is_not_gone():
    rig = expired_rig()
    show(rig, [DARK] * 80)
    assert [change["event"] for change in rig.events] == ["appeared", "expired", "appeared"]


def test_a_dismissed_stain_stays_dismissed_while_its_kind_is_unsure():
    rig = scrubber()
    show(rig, [DARK] * 5)
    rig.pipeline.operator.dismiss(1)
    assert not show(rig, [UNSURE] * 5 + [DARK] * 5)
    assert show(rig, [CLEAR] * 5)


def test_costs_that_make_an_unsure_spill_the_cheaper_one_are_named():
    assert not scrubber().status().warnings
    (warning,) = scrubber(class_costs=["liquid:60", "clear:60"]).status().warnings
    assert "'liquid' is of unsure kind" in warning and "'dark'" in warning
