"""What the cloud and the grids do once they know the robot's footprint."""

import numpy as np
import pytest
import world
import yaml
from rig import ALL, Rig
from scipy.spatial import KDTree
from tiny import ROOT

from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import invert, move_xy, planar_pose
from lqdm_core.mapping.costmap.cloud import CloudBuilder, make_room

ROUND = Footprint(0.22)
BOX = Footprint.of_polygon(np.array([(0.4, 0.25), (-0.3, 0.25), (-0.3, -0.25), (0.4, -0.25)]))
FOOTPRINTS = pytest.mark.parametrize("footprint", [ROUND, BOX], ids=["round", "box"])


def patch(x, y):
    return np.stack(np.meshgrid(np.arange(*x, 0.05), np.arange(*y, 0.05)), axis=-1).reshape(-1, 2)


def free_travel(marks, footprint, pose, sign):
    """How far it can go straight on or back before the collision monitor's three points."""
    lengths = np.arange(0, 1.0, 0.005)
    poses = np.column_stack((sign * lengths, 0 * lengths, 0 * lengths))
    inside = (footprint.distances(poses, move_xy(invert(pose), marks)) < 0).sum(axis=1) >= 3
    return lengths[inside.argmax()] if inside.any() else np.inf


def for_monitor(marks, pose, footprint):
    return np.concatenate(make_room(marks, 0.05, pose, footprint))


@FOOTPRINTS
@pytest.mark.parametrize("x", [-0.15, 0.0, 0.3, 0.6])
def test_a_robot_on_a_late_mark_can_back_all_the_way_off_and_never_go_farther_in(footprint, x):
    spill = patch((0, 1.5), (-1, 1))
    assert free_travel(spill, footprint, planar_pose(x, 0), -1) == 0
    for along in np.arange(x, -0.45, -0.03):
        pose = planar_pose(along, 0)
        marks = for_monitor(spill, pose, footprint)
        assert free_travel(marks, footprint, pose, -1) == np.inf
        assert free_travel(marks, footprint, pose, 1) < (0.03 if along > -0.15 else 0.3)
    assert make_room(spill, 0.05, planar_pose(-0.6, 0), footprint)[0] is spill


@FOOTPRINTS
def test_a_mark_under_its_tail_lets_it_drive_on(footprint):
    pose = planar_pose(0, 0)
    marks = for_monitor(patch((-0.5, -0.12), (-0.3, 0.3)), pose, footprint)
    assert free_travel(marks, footprint, pose, 1) == np.inf
    assert free_travel(marks, footprint, pose, -1) < 0.03


def test_turning_round_on_a_mark_does_not_turn_the_way_out():
    spill = patch((0, 1.5), (-1, 1))
    for yaw in np.linspace(0, np.pi, 12):
        pose = planar_pose(0.3, 0, yaw)
        marks = for_monitor(spill, pose, ROUND)
        assert ROUND.distance(marks - (0.3, 0)).min() > 0
    assert free_travel(marks, ROUND, pose, 1) == np.inf
    assert free_travel(marks, ROUND, pose, -1) < 0.03


def test_a_pane_that_it_touches_sideways_stays_a_wall():
    pane = patch((-2, 2), (0.2, 0.21))
    marks = for_monitor(pane, planar_pose(0, 0), ROUND)
    facing = planar_pose(0, 0, np.pi / 2)
    assert free_travel(marks, ROUND, facing, 1) < 0.04
    assert free_travel(marks, ROUND, facing, -1) == np.inf


def test_the_cloud_has_no_mark_under_the_robot_and_the_map_loses_none():
    rig = Rig()
    rig.pipeline.add_footprint(ROUND)
    rig.look(world.scene(world.spill(2)), frames=3)
    before = rig.marks()
    rig.wait(0.1, world.pose(1.8))
    points = rig.cloud
    assert 0 < ROUND.distance(points[points[:, 2] > 0, :2]).min() < 0.02
    assert np.array_equal(rig.marks(), before)


def test_graded_cost_covers_wherever_the_robot_would_touch_and_that_floor_stays_clean():
    rig = Rig(class_costs=["liquid:60"])
    rig.look(world.scene(world.spill(1.5)), frames=3, layers=ALL)
    clean = rig.clean_floor.content.costs
    rig.pipeline.add_footprint(ROUND)
    rig.look(world.scene(world.spill(1.5)), layers=ALL)
    grid = rig.grids["liquid"]
    everywhere = grid._replace(costs=np.ones_like(grid.costs)).marked()
    gaps = KDTree(rig.marks()).query(everywhere)[0]
    costs = grid.costs.ravel()
    assert set(costs[gaps < 0.24]) == {60}
    assert set(costs[(gaps > 0.25) & (gaps < 0.41)]) == {30}
    assert set(costs[gaps > 0.43]) == {-1}
    assert np.array_equal(rig.outputs.clean_floor.content.costs, clean)


def test_lethal_cost_is_left_to_nav2s_inflation():
    rig = Rig()
    rig.pipeline.add_footprint(ROUND)
    rig.look(world.scene(world.spill(1.5)), frames=3)
    assert len(rig.grids["liquid"].marked()) == len(rig.marks())


@FOOTPRINTS
@pytest.mark.parametrize("x", [-0.45, -0.25, 0.1], ids=["near", "nearer", "on it"])
def test_costmaps_get_no_mark_within_a_cell_of_the_outline_and_the_monitor_loses_none(footprint, x):
    spill = patch((0, 1.5), (-1, 1))
    pose = planar_pose(x, 0, 0.6)
    points = CloudBuilder().build(spill, pose, None, 0.1, footprint)
    layer = yaml.safe_load((ROOT / "config/nav2.yaml").read_text())["local_costmap"]
    top = layer["local_costmap"]["ros__parameters"]["hazard_layer"]["max_obstacle_height"]
    marks = points[points[:, 2] > 0]
    assert 0.099 < footprint.distance(marks[marks[:, 2] < top, :2]).min() < 0.25
    assert marks[:, 2].max() < 2
    whole = move_xy(invert(pose), for_monitor(spill, pose, footprint))
    assert KDTree(marks[:, :2]).query(whole)[0].max() < 1e-5
