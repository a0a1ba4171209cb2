"""Hazards belong to the map that they were seen in."""

import cv2
import numpy as np
import pytest
import world
from storeys import MAP_FROM_WORLD, UNSEEN, SavingRig, localise, occupancy_grid, storey_map, walls

from lqdm_core.geometry.poses import invert, move_xy, planar_pose

pytestmark = pytest.mark.usefixtures("home")

SPILL = world.spill()
PANE = world.pane((3, -1), (3, 1))
WET = world.scene(SPILL)
BOTH = world.scene(SPILL, PANE)
DRY = world.scene()
AWAY = world.pose(yaw=np.pi)
ALL = ("floor", "glass", "liquid")


def marked_rig(scene=WET, **options):
    rig = SavingRig(**options)
    localise(rig)
    rig.look(scene, frames=9, period=0.5, layers=ALL)
    return rig


def in_map(rig, layer="liquid"):
    return np.unique(move_xy(rig.map_from_odom, rig.pipeline.marks(layer)[0]).round(7), axis=0)


def site(rig):
    return rig.status().values["site"]


def test_hazards_follow_the_map_both_ways_through_many_storeys_and_a_reboot():
    rig = SavingRig()
    names = {}
    localise(rig)
    spills = {storey: world.spill(1.4 + 0.2 * storey, 0, 0.5) for storey in range(1, 8)}
    for storey, spill in spills.items():
        rig.pipeline.add_static_map(storey_map(storey))
        rig.show(frames=2, liquid=UNSEEN)
        assert not len(rig.marks())
        assert (rig.clean_floor.content.costs >= 0).sum() < 50
        rig.look(world.scene(spill), frames=2)
        names[storey] = site(rig)
    assert len(set(names.values())) == 7
    rig = rig.restarted(AWAY, boot="second", odometry=invert(AWAY), localised=True, storey=3)
    for storey in (3, 1, 7, 3, 2):
        rig.pipeline.add_static_map(storey_map(storey))
        rig.idle(AWAY)
        assert len(rig.hazards()) == 1
        assert site(rig) == names[storey]
        assert np.hypot(*(rig.marks().mean(axis=0) - spills[storey].centre)) < 0.05


@pytest.mark.parametrize("pose_first", [True, False])
def test_a_lift_ride_whose_new_map_and_pose_come_apart_leaves_both_storeys_as_they_were(pose_first):
    rig = marked_rig(BOTH)
    before = in_map(rig), in_map(rig, "glass")
    lift = world.pose(0, 1, np.pi)

    def ride(storey, map_from_odom):
        for is_pose in (pose_first, not pose_first):
            if is_pose:
                rig.map_from_odom = map_from_odom
            else:
                rig.pipeline.add_static_map(storey_map(storey))
            rig.idle(lift, 5)

    rig.idle(lift)
    ride(2, planar_pose(9, -6, 0) @ MAP_FROM_WORLD)
    assert not rig.hazards()
    ride(1, MAP_FROM_WORLD)
    np.testing.assert_allclose(in_map(rig), before[0], atol=1e-6)
    np.testing.assert_allclose(in_map(rig, "glass"), before[1], atol=1e-6)
    assert [event for event, _ in rig.told()] == ["appeared"] * 2


def test_a_map_that_slam_grows_and_corrects_is_one_site_and_so_is_its_saved_file():
    rig = marked_rig(storey=None)
    rng = np.random.default_rng(0)
    names = set()
    for size in (120, 150, 200, 260, 300, 300, 300):
        costs = np.roll(walls(1), rng.integers(2), axis=1)[:size, :size]
        costs[rng.integers(size, size=8), rng.integers(size, size=8)] = 100  # people
        border = size // 30
        grown = np.pad(costs, border, constant_values=-1)
        rig.pipeline.add_static_map(occupancy_grid(grown, (-border / 10, 10 - border / 10)))
        rig.idle(AWAY)
        names.add(site(rig))
        assert len(rig.hazards()) == 1
    rig = rig.restarted(AWAY, boot="second", localised=True, storey=1)
    assert len(rig.hazards()) == 1
    assert names == {site(rig)}
    rig.pipeline.add_static_map(occupancy_grid(walls(1).T[::-1], (0.0, 10.0)))
    rig.idle(AWAY)
    assert not rig.hazards()


@pytest.mark.parametrize("degrees", [1, 2])
def test_a_loop_closure_that_turns_the_map_keeps_the_site(degrees):
    rig = marked_rig(BOTH, storey=None)
    for size, turned in ((200, 0), (250, 0), (290, 0), (291, degrees)):
        grown = np.pad(walls(1)[:size, :size], [(20, 320 - size)] * 2, constant_values=-1)
        turn = cv2.getRotationMatrix2D((20, 20), turned, 1)
        costs = cv2.warpAffine(grown.astype(np.int16), turn, (340, 340), None, 0, 0, -1)
        rig.pipeline.add_static_map(occupancy_grid(costs, (0.0, 10.0)))
        rig.idle(AWAY, 2)
        assert len(rig.hazards()) == 2
        assert not rig.status().values["saved_cells_waiting"]


@pytest.mark.parametrize("seconds", [1, 60])
def test_two_like_storeys_that_slam_saved_are_two_sites(seconds):
    def load(storey):
        costs = np.pad(walls(storey), 10, constant_values=-1)
        costs[150, 10 - 3 * storey : 11] = 0  # a ray went out through a window
        rig.pipeline.add_static_map(occupancy_grid(costs, (0.0, 10.0)))
        rig.idle(AWAY, seconds)

    rig = marked_rig(BOTH, storey=None)
    load(1)
    first = site(rig)
    load(2)
    assert site(rig) != first
    assert not rig.hazards()
    assert f"2 hazards are left behind in '{first}'" in rig.status().warnings[-1]
    rig.look(DRY, world.pose(0.5), 12, ALL, period=0.5)
    load(1)
    assert site(rig) == first
    assert len(rig.hazards()) == 2


def name_site(rig, name):
    rig.pipeline.settings = rig.pipeline.settings.model_copy(update={"site": name})


@pytest.mark.parametrize("at_start", [True, False])
def test_a_name_takes_over_the_site_and_keeps_it_through_any_edit(at_start):
    rig = marked_rig(BOTH)
    if at_start:
        rig = rig.restarted(AWAY, boot="second", localised=True, storey=None, site="ground")
        rig.pipeline.add_static_map(storey_map(1))
    name_site(rig, "ground")
    rig.idle(AWAY)
    rig.pipeline.add_static_map(occupancy_grid(walls(1).T[::-1], (3.0, 4.0)))
    rig.idle(AWAY)
    assert (site(rig), len(rig.hazards()), rig.status().warnings) == ("ground", 2, [])
    rig = rig.restarted(AWAY, boot="third", localised=True, storey=5, site="ground")
    assert (site(rig), len(rig.hazards())) == ("ground", 2)


@pytest.mark.parametrize("localised", [True, False])
@pytest.mark.parametrize("storey", [1, None], ids=["one map", "no map"])
def test_names_keep_storeys_apart_whatever_the_map_holds(storey, localised):
    rig = SavingRig(storey=storey, site="ground")
    if localised:
        localise(rig)
    rig.look(BOTH, frames=9, period=0.5, layers=ALL)
    name_site(rig, "first <b>")
    rig.look(DRY, frames=9, period=0.5, layers=ALL)
    assert not rig.hazards()
    assert site(rig) == "first <b>"
    assert not rig.status().warnings
    rig = rig.restarted(localised=localised, storey=storey, site="first <b>")
    name_site(rig, "ground")
    rig.idle()
    assert len(rig.hazards()) == 2
    assert {event["site"] for event in rig.events} == {"ground"}


def test_glass_seen_before_the_localiser_finds_its_aisle_stays_in_its_true_place():
    rig = SavingRig()
    rig.map_from_odom = planar_pose(0, 3) @ MAP_FROM_WORLD
    for x in np.arange(0, 1.6, 0.25):
        rig.look(world.scene(PANE), world.pose(x), 2, ALL, period=0.25)
    rig.idle(world.pose(1.5), 2)
    localise(rig)
    for x in np.arange(1.5, -6, -0.5):
        rig.idle(world.pose(x), 0.5)
    assert min(np.hypot(*np.subtract(h.centre, world.ahead(3))) for h in rig.hazards()) < 0.1
    assert rig.told() == [("appeared", 1)]


def test_a_trusted_localiser_that_goes_wrong_hides_nothing_and_its_jumps_pile_up_no_copies():
    rig = marked_rig(BOTH)
    rng = np.random.default_rng(0)

    def lap():
        for turn in np.linspace(0, 2 * np.pi, 30):
            rig.map_from_odom = rig.map_from_odom @ planar_pose(*rng.normal(0, 1e-4, 2))
            rig.show(world.pose(np.cos(turn) - 3, np.sin(turn), turn), period=0.5, liquid=UNSEEN)

    for _ in range(6):
        lap()
        lap()
        assert len(rig.hazards()) == 2
        rig.map_from_odom = planar_pose(0.6, 0) @ MAP_FROM_WORLD
        rig.idle(world.pose(-2))
        assert np.hypot(*(rig.marks() - SPILL.centre).T).min() < 0.05
        assert len(rig.hazards()) == 4
        localise(rig)
    assert [event for event, _ in rig.told()] == ["appeared"] * 2


def test_clearing_one_storey_spares_the_others_and_ending_a_shift_spares_the_glass():
    rig = marked_rig(BOTH)
    rig.pipeline.add_static_map(storey_map(2))
    rig.look(WET, frames=9, period=0.5)
    assert rig.pipeline.operator.clear_all() == 1
    rig.idle(AWAY)
    assert rig.status().values["saved_cells_waiting"] > 120
    assert rig.pipeline.operator.clear_spills() == 1
    rig = rig.restarted(AWAY, localised=True, storey=1)
    assert [hazard.layer for hazard in rig.hazards()] == ["glass"]
    ends = [(e["event"], e["layer"], e["by_hand"]) for e in rig.events[3:]]
    assert ends == [("cleared", "liquid", True)] * 2


@pytest.mark.parametrize(("seconds", "killed"), [(5, False), (25, False), (5, True)])
def test_a_reboot_with_the_localiser_at_its_initial_pose_loses_nothing(seconds, killed):
    rig = marked_rig()
    elsewhere = world.pose(0, 20)
    before = in_map(rig)
    rig = rig.restarted(elsewhere, 3600, "second", odometry=invert(elsewhere))
    wrong = MAP_FROM_WORLD @ world.START
    rig.map_from_odom = wrong
    rig.look(DRY, elsewhere, 2 * seconds, ALL, period=0.5)
    assert not len(rig.marks())
    if killed:
        rig = rig.restarted(elsewhere)
        rig.map_from_odom = wrong
        rig.idle(elsewhere)
    localise(rig)
    rig.idle(elsewhere, 20)
    np.testing.assert_allclose(in_map(rig), before, atol=1e-6)
    assert seconds > 15 or {event for event, _ in rig.told()} == {"appeared"}


def test_a_spill_that_was_mopped_while_the_robot_was_off_is_gone_for_good_once_it_has_driven():
    rig = marked_rig().restarted(boot="second", localised=True)
    rig.look(DRY, frames=8, period=0.5, layers=ALL)
    for step in range(12):
        rig.idle(world.pose(-0.5 * step), 0.5)
    assert rig.told() == [("appeared", 1), ("cleared", 1)]
    assert not rig.restarted(boot="third", localised=True).hazards()


def test_a_known_spill_seen_before_the_robot_is_localised_is_not_news():
    rig = marked_rig()
    pose = world.pose(0.2, 0.1, 0.1)
    rig = rig.restarted(pose, 60, "second", odometry=invert(pose))
    rig.look(WET, pose, 10, period=0.5)
    rig.map_from_odom = np.eye(4)
    rig.look(WET, pose, 10, period=0.5)
    localise(rig)
    rig.look(WET, pose, 40, period=0.5)
    assert [hazard.id for hazard in rig.hazards()] == [1]
    assert rig.told() == [("appeared", 1)]


def test_after_a_kidnap_the_spill_stays_and_no_floor_reads_clean():
    rig = marked_rig()
    pose = world.pose(0.9)
    rig.look(WET, pose, 2, ALL, period=0.5)
    before = in_map(rig)
    assert (rig.clean_floor.content.costs >= 0).sum() > 1000
    rig.map_from_odom = planar_pose(0, 20) @ rig.map_from_odom
    rig.show(pose, 10, period=0.5, liquid=UNSEEN, glass=UNSEEN, floor=0 * UNSEEN)
    assert rig.clean_floor.content.costs.max() < 0
    for step in range(12):
        rig.idle(world.pose(0.9, 0.5 * step), 0.5)
    # Or else the old pose was wrong. So the spill also lies where it did from the robot.
    here, there = (in_map(rig)[(in_map(rig)[:, 1] < 35) == is_old] for is_old in (True, False))
    np.testing.assert_allclose(here, before, atol=1e-6)
    np.testing.assert_allclose(there.mean(axis=0) - before.mean(axis=0), (0, 20), atol=0.05)
    assert rig.told() == [("appeared", 1)]


def test_thirty_reboots_resample_nothing():
    rig = marked_rig(BOTH)
    rng = np.random.default_rng(0)
    before = in_map(rig, "glass")
    for boot in range(30):
        odometry = planar_pose(*rng.normal(0, 3, 3))
        rig = rig.restarted(AWAY, boot=str(boot), odometry=odometry, localised=True)
    np.testing.assert_allclose(in_map(rig, "glass"), before, atol=1e-6)


def test_a_localiser_that_jumps_to_and_fro_thickens_nothing():
    rig = marked_rig(BOTH)
    rng = np.random.default_rng(0)
    counts = np.array([len(rig.marks()), len(rig.marks("glass"))])
    for jump in range(40):
        error = planar_pose(0 if jump % 2 else 0.25, *rng.normal(0, 0.01, 2))
        rig.map_from_odom = MAP_FROM_WORLD @ AWAY @ error @ invert(AWAY)
        rig.idle(AWAY, 0.5)
    assert (np.array([len(rig.marks()), len(rig.marks("glass"))]) < 1.25 * counts).all()


@pytest.mark.parametrize("localised", [False, True])
def test_a_clock_set_back_while_the_node_is_down_loses_nothing(localised):
    rig = SavingRig(wall_time=True)
    if localised:
        localise(rig)
    rig.look(WET, frames=2)
    assert len(rig.restarted(AWAY @ planar_pose(0, 0, 3), -5, wall_time=True).hazards()) == 1


def test_glass_lasts_until_it_is_seen_gone_and_a_spill_expires_to_unseen_floor():
    rig = marked_rig(BOTH, expire_after=20, clean_for=100)
    far = world.pose(-3, 0, np.pi)
    spill = rig.marks()
    rig.look(DRY, far, 30, ALL, period=2.5)
    assert [hazard.layer for hazard in rig.hazards()] == ["glass"]
    assert rig.told()[2:] == [("expired", 1)]
    grid = rig.clean_floor.content
    x, y = ((spill - grid.origin) / grid.resolution).astype(int).T
    assert (grid.costs[y, x] == -1).all()
    rig.look(DRY, world.pose(1), 10, ALL, period=0.5)
    assert not rig.hazards()
    assert rig.told()[3:] == [("cleared", 2), ("gone", 1)]
