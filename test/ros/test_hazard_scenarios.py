"""The real hazard node over DDS, fed with exact masks."""

import os
from pathlib import Path

import numpy as np
import pytest
import world
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from live import Live
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, camera_mount, invert, move_xy, planar_pose
from lqdm_core.mapping.sites.formats import from_rows
from lqdm_core.mapping.sites.store import FILE_NAME, read_rows
from lqdm_ros.support import messages
from lqdm_ros.support.managed import ERROR, OK, WARN
from lqdm_ros.support.subscriptions import LATCHED

SPILL = world.spill()
WET = world.scene(SPILL)
DRY = world.scene()
NODE = "hazard_node"


@pytest.fixture
def robot():
    with Live("tf", "camera_info", "liquid") as live:
        yield live


def start(robot, **parameters):
    """Starts the node on simulated time, which moves on only as the test publishes."""
    robot.simulated = 500 * SECOND
    robot.start(NODE, use_sim_time=True, **parameters)


def see_spill(robot):
    robot.look(WET)
    robot.wait(lambda: robot.marked_at(SPILL.centre) and len(robot.cloud_marks()), "the spill")


def set_parameter(robot, name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    return robot.call(f"{NODE}/set_parameters", SetParameters, request).results[0]


def test_a_spill_appears_leaves_the_view_and_is_mopped(robot):
    robot.sends.add("floor")
    robot.listen("markers", MarkerArray, LATCHED)
    start(robot)
    robot.play(3, "hazard_cloud")
    assert not len(robot.marks())
    assert robot.last["hazard_cloud"].width == 0

    see_spill(robot)
    assert (
        robot.last["spill_costmap"].header.frame_id,
        robot.last["hazard_cloud"].header.frame_id,
    ) == ("odom", "base_footprint")
    np.testing.assert_allclose(robot.cloud_marks().mean(axis=0), (2, 0, 0.3), atol=0.06)
    robot.wait(
        lambda: robot.counts["markers"] and len(robot.last["markers"].markers) == 3, "markers"
    )
    _, outline, label = robot.last["markers"].markers
    assert outline.id == label.id
    assert label.text.startswith(f"liquid #{label.id}, 0.2")
    assert len(outline.points) > 8

    robot.look(WET, world.pose(yaw=np.pi))
    robot.play(45)
    assert robot.marked_at(SPILL.centre)
    assert robot.cloud_marks()[:, 0].max() < 0

    robot.look(DRY)
    mopped = robot.now()
    robot.wait(lambda: not len(robot.marks()), "the floor to clear")
    assert nanoseconds(robot.last["spill_costmap"].header.stamp) - mopped > 2.8 * SECOND
    robot.wait(lambda: not len(robot.cloud_marks()) and len(robot.last["markers"].markers) == 1)


def test_depth_sees_a_passer_by_and_a_drink_on_a_table(robot):
    robot.sends.add("depth")
    start(robot)
    see_spill(robot)
    robot.play(20)
    before = robot.marks()
    robot.look(world.scene(SPILL, world.passer_by()))
    robot.play(45)
    assert np.array_equal(robot.marks(), before)

    robot.look(world.scene(*world.drink_on_a_table()))
    assert robot.view.liquid.any()
    robot.play(10)
    assert robot.call("clear_hazards", Trigger).message == "cleared 1 hazards"
    robot.play(15)
    assert not len(robot.marks())


def test_a_pane_goes_to_the_obstacle_costmap_and_the_cloud(robot):
    robot.sends.add("glass")
    robot.look(world.scene(world.pane()))
    start(robot)
    robot.wait(
        lambda: (
            robot.marked_at(world.ahead(2.5), "obstacle_costmap", 0.1) and len(robot.cloud_marks())
        )
    )
    assert not len(robot.marks())
    assert np.abs(robot.cloud_marks()[:, 0] - 2.5).max() < 0.15


def test_late_tf_still_places_a_spill_by_the_pose_at_its_stamp(robot):
    robot.sends.remove("tf")
    owed = []

    def swing(stamp):  # the robot's heading changes each frame, and TF runs two frames behind
        owed.append((stamp, robot.pose))
        if len(owed) > 2:
            robot.move(*owed.pop(0))
        robot.look(WET, world.pose(yaw=0.3 * np.sin(stamp / SECOND * 5)))

    robot.extras.append(swing)
    start(robot)
    robot.wait(lambda: len(robot.marks()))
    robot.play(15)
    assert robot.marked_at(SPILL.centre)
    assert np.hypot(*(robot.marks() - SPILL.centre).T).max() < 0.4


def test_a_clock_that_jumps_back_resets_the_map_and_work_goes_on(robot):
    start(robot)
    see_spill(robot)
    other = world.spill(2.0, 0.0)
    other.centre = world.ahead(-2)
    robot.look(world.scene(other), world.pose(yaw=np.pi))  # the old one is now out of view
    robot.simulated -= 100 * SECOND
    robot.wait(lambda: robot.marked_at(other.centre), "only the new spill")
    robot.play(3, "hazard_cloud")


def saved_file(robot):
    return Path(robot.ros_home, "lqdm_ros", robot.namespace.strip("/"), FILE_NAME)


def kill_once_saved(robot, in_a_map=False):
    def is_saved():
        saved = from_rows(dict(read_rows(saved_file(robot))) if saved_file(robot).exists() else {})
        wet = [site for site in saved.sites if site.active and (site.plan or not in_a_map)]
        if wet and len(saved.clearing_blocks[0]):
            return np.allclose(planar_pose(*saved.place.odom_from_floor), robot.pose, atol=1e-3)

    robot.wait(is_saved, "the saved map")
    robot.kill(NODE)
    robot.spin(0.2)
    robot.last.clear()


def restart(robot):
    """Returns the marks of the first cloud."""
    clouds = []
    robot.listen("hazard_cloud", PointCloud2, 10, lambda _: clouds.append(robot.cloud_marks()))
    robot.status.clear()
    robot.start(NODE, use_sim_time=True)
    # Simulated time stands still while it starts, so the gap is the same on any machine.
    robot.until(lambda: NODE in robot.status, "the node", 120)
    return robot.wait(lambda: clouds, "a cloud")[0]


def test_a_killed_node_comes_back_with_its_hazards_and_a_damaged_file_is_kept_aside(robot):
    start(robot)
    see_spill(robot)
    robot.look(DRY, world.pose(yaw=np.pi))
    kill_once_saved(robot)
    np.testing.assert_allclose(restart(robot).mean(axis=0), (-2, 0, 0.3), atol=0.06)

    kill_once_saved(robot)
    saved_file(robot).write_bytes(b"junk")
    assert not len(restart(robot))
    assert "is damaged" in robot.processes[NODE].output()
    assert saved_file(robot).with_suffix(".unread.sqlite").read_bytes() == b"junk"


def test_after_odometry_starts_again_hazards_return_only_once_localised_in_the_same_map(robot):
    def static_map(cost):
        walls = Grid(np.full((4, 4), cost, np.int8), (0.0, 0.0), 0.05)
        robot.publish("map", messages.occupancy_grid(walls, messages.header(0, "map")), LATCHED)

    def localise(pose):
        links = {("map", "odom"): planar_pose(5, 5, 1) @ pose}
        robot.extras = [lambda stamp: robot.publish(robot.tf, messages.transforms(stamp, links))]

    static_map(0)
    localise(np.eye(4))
    start(robot)
    see_spill(robot)
    kill_once_saved(robot, in_a_map=True)
    away = world.pose(yaw=np.pi)
    robot.look(DRY, np.eye(4))
    static_map(100)
    localise(away)
    assert not len(restart(robot))
    assert robot.last["hazard_cloud"].width > 0  # clearing points
    robot.play(10, "hazard_cloud")
    assert not len(robot.cloud_marks())
    static_map(0)
    robot.wait(lambda: robot.marked_at(move_xy(invert(away), np.array(SPILL.centre))), "the spill")


def test_a_home_that_cannot_be_written_is_reported_and_stops_nothing(robot):
    Path(robot.ros_home, "lqdm_ros").write_text("a file in the folder's place")
    start(robot)
    see_spill(robot)
    robot.says(NODE, "will not survive a restart", WARN)


@pytest.mark.parametrize("below", ["", "/lqdm"])
def test_a_namespaced_robot_is_followed_on_its_own_tf_with_nothing_to_set(below):
    name = f"/robot_{os.getpid()}_{len(below)}"
    with Live("tf", "camera_info", "liquid", namespace=name + below, tf=f"{name}/tf") as robot:
        elsewhere = {("odom", "base_footprint"): np.eye(4)}  # another robot's, on /tf
        robot.extras = [lambda stamp: robot.publish("/tf", messages.transforms(stamp, elsewhere))]
        start(robot)
        robot.wait(lambda: robot.node.count_subscribers(robot.tf))
        robot.play(15, "hazard_cloud")
        see_spill(robot)


def test_the_floor_mask_keeps_a_hidden_spill_and_gives_the_clean_floor(robot):
    robot.sends.add("floor")
    robot.listen("clean_floor", OccupancyGrid)
    stamps = []
    robot.extras.append(stamps.append)
    start(robot)
    see_spill(robot)
    robot.play(10)
    robot.look(world.scene(SPILL, world.passer_by()))
    robot.play(45, "clean_floor")
    assert robot.marked_at(SPILL.centre)
    assert robot.status[NODE].level == OK

    message = robot.last["clean_floor"]
    grid = messages.read_grid(message)
    ahead = np.array([world.ahead(x) for x in (0.2, 0.9, 1.5, 2)])
    under, in_view, hidden, wet = grid.values_at(ahead)
    assert (under, in_view, wet) == (-1, 0, -1)
    assert hidden >= 3
    assert message.header.frame_id == "odom"
    assert nanoseconds(message.header.stamp) in stamps


def test_hundreds_of_spots_give_a_bounded_list_and_the_cloud_goes_on(robot):
    robot.mount(camera_mount(4.0, 89))
    robot.listen("markers", MarkerArray, LATCHED)
    y, x = np.indices((240, 320))
    robot.view.liquid = ((x % 16 < 7) & (y % 16 < 7)).astype(np.uint8)
    start(robot, stale_after=60)  # the test's clock does not wait for a node with this much to do
    robot.wait(lambda: robot.counts["markers"] and len(robot.last["markers"].markers) == 401)
    robot.play(10, "hazard_cloud")


def test_each_missing_input_stops_the_cloud_is_named_and_passes(robot):
    start(robot)
    see_spill(robot)
    robot.play(25)
    for missing, words in (
        ("liquid", "no fresh mask"),
        ("tf", "no fresh pose"),
        ("camera_info", "calibration"),
    ):
        robot.sends.remove(missing)
        robot.says(NODE, words, ERROR)
        robot.assert_cloud_stopped()
        assert robot.marked_at(SPILL.centre)
        robot.sends.add(missing)
        robot.play(3, "hazard_cloud")


def test_a_body_frame_a_zero_calibration_and_bad_masks_are_named(robot):
    robot.mount(world.MOUNT @ BODY_FROM_OPTICAL.T)
    start(robot)
    robot.says(NODE, "not an optical frame", ERROR)
    robot.mount(world.MOUNT)
    robot.says(NODE, "mapping", OK)

    robot.sends = {"tf", "liquid"}
    info = messages.camera_info(robot.camera, messages.header(0, ""))
    info.k = np.zeros(9)
    info.p = np.zeros(12)
    robot.extras = [lambda stamp: robot.publish("camera_info", info)]
    robot.says(NODE, "uncalibrated", ERROR)

    robot.sends = {"tf", "camera_info"}
    robot.extras = [
        lambda stamp: robot.publish(
            "liquid/mask", messages.image(robot.photo(), "rgb8", messages.header(stamp, "x"))
        )
    ]
    robot.says(NODE, "must be mono8", ERROR)


def test_best_effort_masks_and_a_calibration_latched_before_the_node_started(robot):
    robot.qos = {"liquid": qos_profile_sensor_data, "camera_info": LATCHED}
    robot.tick()
    robot.sends.remove("camera_info")
    start(robot)
    see_spill(robot)


def test_several_cameras_feed_one_map_and_only_an_optional_one_may_die(robot):
    robot.prefixes = ["front/", "rear/"]
    start(robot, cameras=["front", "rear"], **{"rear.optional": True})
    see_spill(robot)
    robot.prefixes = ["front/"]
    robot.says(NODE, "optional camera rear", WARN)
    robot.play(3, "hazard_cloud")
    robot.prefixes = ["rear/"]
    robot.says(NODE, "stopped: camera front", ERROR)
    robot.assert_cloud_stopped()


def test_only_the_parameter_says_that_a_guard_covers_for_a_dead_camera(robot):
    robot.prefixes = ["front/"]
    start(robot, cameras=["front", "rear"])
    robot.start("guard_node", use_sim_time=True)
    robot.wait(lambda: robot.node.count_subscribers(f"{robot.namespace}/clean_floor"))
    robot.play(20)
    robot.says(NODE, "the cloud is stopped: camera rear")
    assert not robot.counts["hazard_cloud"]
    assert set_parameter(robot, "guarded", True).successful
    robot.says(NODE, "the guard keeps the robot off its floor")


def test_the_site_can_be_named_while_the_node_runs(robot):
    start(robot, site="ground")
    see_spill(robot)
    robot.look(DRY, world.pose(yaw=1.5))
    robot.wait(lambda: robot.value(NODE, "site") == "ground")
    robot.play(5)
    assert set_parameter(robot, "site", "first").successful
    robot.wait(lambda: robot.value(NODE, "site") == "first" and not len(robot.marks()))
    assert set_parameter(robot, "site", "ground").successful
    robot.wait(lambda: len(robot.marks()))


def test_parameters_apply_at_once_and_bad_ones_are_refused(robot):
    start(robot, max_range=4)
    see_spill(robot)
    for name, value, words in (
        ("margin", -1.0, "margin"),
        ("max_range", "far", "max_range"),
        ("resolution", 0.1, "unconfigured"),
    ):
        result = set_parameter(robot, name, value)
        assert not result.successful
        assert words in result.reason
    assert set_parameter(robot, "class_costs", ["liquid:60"]).successful
    robot.wait(lambda: max(robot.last["spill_costmap"].data) == 60 and not len(robot.cloud_marks()))


def test_a_bad_parameter_at_start_gets_one_message(robot):
    process = robot.start(NODE, resolution=0.0)
    assert process.popen.wait(60) == 1
    assert process.output().startswith("error: bad parameter resolution")
    assert process.output().count("\n") == 1


def test_the_lifecycle_goes_round_twice_and_ends_cleanly(robot):
    process = robot.start(NODE, autostart=False)

    def change(*transitions):
        for transition in transitions:
            request = ChangeState.Request(transition=Transition(id=transition))
            assert robot.call(f"{NODE}/change_state", ChangeState, request).success

    for _ in range(2):
        robot.says(NODE, "not active")
        change(Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE)
        robot.play(3, "hazard_cloud")
        change(Transition.TRANSITION_DEACTIVATE)
        robot.assert_cloud_stopped()
        change(Transition.TRANSITION_CLEANUP)
    process.popen.terminate()
    assert process.popen.wait(30) == 0
    assert "Traceback" not in process.output()


def test_the_keepout_mask_has_the_maps_geometry_and_goes_out_only_on_change(robot):
    static = OccupancyGrid(header=messages.header(0, "map"))
    static.info.width = 300
    static.info.height = 200
    static.info.resolution = 0.04
    static.info.origin.position.x = -4.0
    static.info.origin.position.y = -3.0
    map_from_odom = planar_pose(1, 0.5, 0.3) @ np.linalg.inv(world.START)
    robot.publish("static_map", static, LATCHED)
    robot.extras.append(
        lambda stamp: robot.publish(
            "/tf", messages.transforms(stamp, {("map", "odom"): map_from_odom})
        )
    )
    robot.listen("keepout_mask", OccupancyGrid, LATCHED)
    robot.look(WET)
    start(robot, map_topic="static_map", default_cost=60)
    robot.wait(
        lambda: robot.marked_at(move_xy(map_from_odom, np.array(SPILL.centre)), "keepout_mask")
    )
    mask = robot.last["keepout_mask"]
    sent = robot.counts["keepout_mask"]
    assert (mask.header.frame_id, mask.info.width, mask.info.height) == ("map", 300, 200)
    assert set(mask.data) == {-1, 60}
    assert mask.info.origin == static.info.origin
    robot.play(3, "/diagnostics")
    assert robot.counts["keepout_mask"] == sent
