"""Dismissals stick, and a scrubber expects its own wet trail."""

import numpy as np
import pytest
import world
from storeys import SavingRig, localise

from lqdm_core import LqdmError
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.sim.scene import Spill

pytestmark = pytest.mark.usefixtures("home")

STAIN = world.spill(size=0.5)
STAINED = world.scene(STAIN)
DRY = world.scene()
ALL = ("floor", "glass", "liquid")


def dismissed_rig():
    rig = SavingRig()
    localise(rig)
    rig.look(STAINED, frames=2, layers=ALL)
    rig.pipeline.operator.dismiss(rig.hazards()[0].id)
    return rig


def dismissed(rig):
    return [hazard.id for hazard in rig.pipeline.operator.dismissals()[1]]


def test_a_dismissed_stain_stays_away_from_any_side_and_after_a_reboot_and_is_clean_floor():
    rig = dismissed_rig()
    for pose in (world.START, world.pose(2, -2, 1.5), world.pose(5, 0.3, 3.1)):
        rig = rig.restarted(pose, boot=str(pose), odometry=invert(pose), localised=True)
        rig.look(STAINED, pose @ invert(world.START) @ world.pose(0.06), 5, ALL)
        assert not rig.hazards()
        assert dismissed(rig) == [1]
    rig.look(STAINED, world.pose(3.5, 0, 3.1), 2, ALL, period=2)
    grid = rig.clean_floor.content
    x, y = (move_xy(rig.odom_from_world, np.array(STAIN.centre)) - grid.origin) / grid.resolution
    assert grid.costs[int(y), int(x)] == 0
    with pytest.raises(LqdmError, match=r"no dismissal #7 \(there are: 1\)"):
        rig.pipeline.operator.undo_dismissal(7)
    rig.pipeline.operator.undo_dismissal(1)
    assert len(rig.hazards()) == 1
    assert not dismissed(rig)


@pytest.mark.parametrize("change", ["grows", "another class", "goes, and a spill comes"])
def test_a_dismissal_ends_when_the_mark(change):
    rig = dismissed_rig()
    scene = STAINED
    if change == "grows":
        scene = world.scene(world.spill(size=1.1))
    elif change == "another class":
        rig.name_classes("liquid", {1: "oil"})
    else:
        rig.look(DRY, frames=8, layers=ALL, period=0.5)
    rig.look(scene, frames=3, layers=ALL)
    (hazard,) = rig.hazards()
    assert np.hypot(*(rig.marks() - STAIN.centre).T).min() < 0.05
    assert not dismissed(rig)
    assert hazard.id == 2


@pytest.mark.parametrize(("clean_for", "size"), [(3.5, 0.2), (0, 0.5)], ids=["gone", "larger"])
def test_a_dismissed_spill_does_not_hide_the_next(clean_for, size):
    rig = SavingRig()
    small = world.scene(world.spill(1.4, size=0.2))
    rig.look(small, frames=2, layers=ALL)
    rig.pipeline.operator.dismiss(1)
    rig.look(small, layers=ALL)
    rig.look(DRY, frames=round(2 * clean_for), layers=ALL, period=0.5)
    rig.look(world.scene(world.spill(1.4, size=size)), frames=2, layers=ALL)
    assert len(rig.hazards()) == 1
    assert not dismissed(rig)


def test_a_stain_that_shows_only_now_and_then_stays_dismissed_and_hides_no_spill_beside_it():
    rig = dismissed_rig()
    for scene in (STAINED, DRY) * 3:  # never clean for clear_after
        rig.look(scene, frames=5, layers=ALL, period=0.5)
    rig.look(world.scene(STAIN, world.spill(2, 0.7, 0.3)), frames=3, layers=ALL)
    (hazard,) = rig.hazards()
    assert np.hypot(*np.subtract(hazard.centre, world.ahead(2, 0.7))) < 0.05


def test_a_doorway_dismissed_from_a_glass_wall_stays_open_and_the_wall_stays():
    rig = SavingRig()
    wall = world.scene(world.pane((2.5, -1.5), (2.5, 1.5)))
    localise(rig)
    rig.look(wall, frames=3, layers=ALL)
    doorway = [world.ahead(x, y) for x, y in ((2, -0.5), (3, -0.5), (3, 0.5), (2, 0.5))]
    rig.pipeline.operator.dismiss_region(np.array(doorway))
    rig = rig.restarted(boot="second", localised=True)
    for x in (0, 0.5, 1, 1.5):
        rig.look(wall, world.pose(x), 8, ALL, period=0.5)
    across = move_xy(invert(world.START), rig.marks("glass"))[:, 1]
    assert 0.45 < np.abs(across).min() < 0.55
    assert across.min() < -1.3
    assert across.max() > 1.3


@pytest.mark.parametrize(("wet_trail_for", "later"), [(0, 0), (60, 0), (60, 70)])
def test_a_scrubbers_own_stripe_is_expected_for_a_while_and_a_spill_is_not(wet_trail_for, later):
    rig = SavingRig(folder=None, wet_trail_for=wet_trail_for)
    rig.pipeline.add_footprint(Footprint(0.3))
    x, y = np.meshgrid(*[np.linspace(-2, 2, 400)] * 2)
    along, across = move_xy(
        invert(world.START)[:3, :3] * [1, 1, 0] @ np.eye(3, 4), np.dstack((x, y))
    ).T
    stripe = Spill(((abs(across) < 0.3) & (abs(along) < 1.5)).T, world.ahead(2, 0.55), 4.0)
    for step in range(41):  # the last lane
        rig.wait(0.2, world.pose(4 - step / 10, 0.55, np.pi))
    rig.wait(later + 1)
    rig.look(world.scene(stripe, world.spill(2, -0.5, 0.4)), frames=3, layers=ALL)
    on_stripe = move_xy(invert(world.START), rig.marks())[:, 1] > 0
    assert (~on_stripe).sum() > 25
    if wet_trail_for > later:
        assert not on_stripe.any()
    else:
        assert on_stripe.sum() > 400


def starter_masks(starter, rig, scene, pose):
    result = starter(rig.view(scene, pose).photo(np.random.default_rng(0), wear=0.5))
    return {"floor": result.floor, "glass": result.glass, "liquid": result.labels}


def test_with_the_starters_masks_a_stain_dismissed_from_afar_stays_so_on_the_way_past(starter):
    rig = SavingRig()
    stain = world.spill(size=0.8)  # from 3 m the starter misses one of 0.5 or 0.6 m
    stained = world.scene(stain)
    localise(rig)
    rig.show(frames=2, **starter_masks(starter, rig, stained, world.START))
    rig.pipeline.operator.dismiss(rig.pipeline.operator.hazard_at(np.array(stain.centre)))
    for place in ((-1, 0, 0), (0.5, 0, 0.2), (1, 0, 0), (2, -1.5, 1.5), (4.5, 0, 3.1)):
        masks = starter_masks(starter, rig, stained, world.pose(*place))
        rig.show(world.pose(*place), 3, period=0.5, **masks)
        assert masks["liquid"].any()
        assert not len(rig.marks())
