"""The README's two commands on Nav2's own parameter file, with its bringup and the starter.

They skip where Nav2 or `ros2 launch` is absent.
"""

import math
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import workspace
import yaml
from PIL import Image
from tiny import put

from lqdm_core.common.errors import LqdmError
from lqdm_core.sim.closed_loop.perception import Perception
from lqdm_core.sim.closed_loop.robots import round_robot, scrubber
from lqdm_core.sim.closed_loop.scenarios import Scenario, showcase
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World, pool
from lqdm_ros.demo.robot import Robot
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

pytest.importorskip("nav2_msgs.action", reason="needs Nav2")
pytestmark = workspace.NEEDS_LAUNCH
# These are of wall time, of which a machine that also runs the simulator needs more.
LONG_TIMEOUTS = [
    ("default_server_timeout: 20", "default_server_timeout: 5000"),
    ("wait_for_service_timeout: 1000", "wait_for_service_timeout: 60000"),
    ("bt_loop_duration: 10", "bt_loop_duration: 50"),
]


def prepare(robot, *options, replacements=()):
    """The first command. `replacements` make the stock file this robot's."""
    from ament_index_python import get_package_share_directory

    text = Path(get_package_share_directory("nav2_bringup"), "params/nav2_params.yaml").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    put(Path(robot.ros_home, "mine.yaml"), text)
    command = ("nav2", "mine.yaml", "--out", "with_lqdm.yaml", *options)
    with workspace.lqdm(robot.ros_home, *command) as process:
        assert process.popen.wait() == 0, process.output()


@pytest.mark.parametrize("composed", ["true", "false"])
def test_under_an_outer_namespace_every_publisher_is_behind_the_guard(composed):
    with Robot("/r1/lqdm") as robot:
        prepare(robot, "--namespace", "r1", "--graded")
        outer = put(
            Path(robot.ros_home, "outer.launch.yaml"),
            """launch:
            - group:
              - push_ros_namespace: {namespace: r1}
              - include:
                  file: $(find-pkg-share lqdm_ros)/launch/navigation.launch.py
                  arg: [{name: params_file, value: with_lqdm.yaml}, {name: image, value: /image}]
            """,
        )
        workspace.launch(robot, outer, f"use_composition:={composed}")
        node = robot.node
        links = dict.fromkeys([("map", "odom"), ("odom", "base_link")], np.eye(4))
        robot.publish("/r1/tf_static", messages.transforms(0, links), LATCHED)
        expected = {
            "/r1/cmd_vel_unguarded": {"collision_monitor", "docking_server"},
            "/r1/cmd_vel": {"guard_node"},
            "/r1/cmd_vel_nav": {"controller_server", "behavior_server"},
            "/r1/lqdm/keepout_info": {"lqdm_filter_info_server"},
            "/r1/lqdm/keepout_mask": {"hazard_node"},
            "/cmd_vel": set(),
        }

        def wiring():
            ends = {topic: node.get_publishers_info_by_topic(topic) for topic in expected}
            ends["cloud"] = node.get_subscriptions_info_by_topic("/r1/lqdm/hazard_cloud")
            return {topic: {end.node_name for end in found} for topic, found in ends.items()}

        cloud = {"cloud": {"local_costmap", "global_costmap", "collision_monitor", "guard_node"}}
        with suppress(LqdmError):
            robot.until(lambda: wiring() == expected | cloud and robot.status, timeout=180)
        assert wiring() == expected | cloud
        robot.until(lambda: "guard_node" in robot.status, "the guard's diagnostics")
        assert robot.value("guard_node", "deceleration") == "2.5"


def test_a_file_that_lqdm_nav2_has_not_edited_is_refused(tmp_path):
    put(tmp_path / "mine.yaml", "amcl: {ros__parameters: {}}")
    command = ("lqdm_ros", "navigation.launch.py", "params_file:=mine.yaml", "image:=/image")
    with workspace.sourced(tmp_path, "ros2", "launch", *command) as process:
        assert process.popen.wait() == 1 and "run lqdm nav2" in process.output()


@contextmanager
def launched(scenario, replacements=(), root="", graded=False):
    """Both commands, with map_server and AMCL, on images that the starter segments."""
    from nav2_loop import Nav2Run

    simulation = Simulation(scenario, Perception(), (320, 240))
    with Nav2Run(simulation, photos=True, localise=False, root=root) as run:
        start = ("scan_topic: scan", "scan_topic: scan\n    set_initial_pose: true")
        options = ["--namespace", root] * bool(root) + ["--graded"] * graded
        prepare(run, *options, replacements=[*LONG_TIMEOUTS, start, *replacements])
        walls = scenario.world.static_map
        Image.fromarray(np.flipud(walls.costs == 0)).convert("L").save(f"{run.ros_home}/site.png")
        site = {"image": "site.png", "resolution": walls.resolution, "origin": [*walls.origin, 0.0]}
        site |= {"negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.25}
        put(Path(run.ros_home, "site.yaml"), yaml.dump(site))
        cameras = (f"{name}={root}/lqdm/{name}/image" for name in scenario.robot.cameras if name)
        workspace.launch(
            run,
            *("lqdm_ros", "navigation.launch.py", "params_file:=with_lqdm.yaml", "map:=site.yaml"),
            f"image:={','.join(cameras) or root + '/lqdm/image'}",
            *[f"namespace:={root}"] * bool(root),
            "use_sim_time:=true",
        )
        run.wait_for_launch()
        yield run


SCRUBBER = [
    ("robot_radius: 0.22", 'footprint: "[[0.7, 0.3], [-0.2, 0.3], [-0.2, -0.3], [0.7, -0.3]]"'),
    ("consider_footprint: false", "consider_footprint: true"),
    ("inflation_radius: 0.70", "inflation_radius: 1.2"),
    ("inflation_radius: 0.7\n", "inflation_radius: 1.2\n"),
    ("width: 3\n      height: 3", "width: 5\n      height: 5"),
]


# Nav2's own file names these at the root, so any robot in a namespace has changed them.
IN_R1 = [(topic, f"/r1{topic}") for topic in ("/scan", "/odom", "/local_costmap/")]
ROBOTS = {
    "round": (round_robot(tilt=20), (), ""),
    "scrubber": (scrubber(), SCRUBBER, ""),
    "namespaced": (round_robot(tilt=20), IN_R1, "/r1"),
    "graded": (round_robot(tilt=20), IN_R1, "/r1"),
}


@pytest.mark.parametrize("name", ROBOTS)
def test_it_passes_a_spill_and_a_pane_stops_when_the_camera_dies_and_the_doctor_passes(name):
    robot, edits, root = ROBOTS[name]
    world = replace(
        showcase().world,
        room=(-1.0, -2.5, 8.5, 2.5),
        spills=[pool((2.8, 0.1), 0.6, 0.7)],
        glass=[((5.5, 0.0), (5.5, -2.5))],
    )
    outage = dict.fromkeys(robot.cameras, (0, 5))
    scenario = Scenario(
        world, (7.3, 0), robot=robot, frame_rate=3, cue_x=3.5, dead_cameras=outage, rolled_m=1.0
    )
    with launched(scenario, edits, root, graded=name == "graded") as run:
        simulation = run.simulation
        run.navigate(stop=lambda: simulation.during((2.5, 5)))
        stopped = simulation.xy
        run.run(lambda: simulation.is_over or not simulation.during((2.5, 5)))
        assert math.dist(simulation.xy, stopped) < 0.01
        run.run(lambda: simulation.is_over)
        print(simulation.outcome)
        assert scenario.faults(simulation.outcome) == []
        with workspace.lqdm(run.ros_home, "doctor", "--namespace", run.namespace) as doctor:
            run.run(lambda: doctor.popen.poll() is not None)
            print(doctor.output())
            assert doctor.popen.returncode == 0


def test_a_robot_reverses_onto_its_dock_through_the_guard():
    from nav2_msgs.action import DockRobot

    edits = [
        ("dock_backwards: false", "dock_backwards: true"),
        ("use_external_detection_pose: true", "use_external_detection_pose: false"),
    ]
    with launched(Scenario(World((-2.0, -2.0, 3.0, 2.0)), (0, 0), frame_rate=2), edits) as run:
        dock = run.pose(-0.7, 0)
        dock.pose.orientation.z, dock.pose.orientation.w = 1.0, 0.0
        goal = DockRobot.Goal(use_dock_id=False, dock_pose=dock, navigate_to_staging_pose=False)
        result = run.send("/dock_robot", DockRobot, goal)
        run.run(result.done, 60)
        assert result.result().result.success and run.simulation.xy[0] < -0.55
        publishers = run.node.get_publishers_info_by_topic("/cmd_vel")
        assert [end.node_name for end in publishers] == ["guard_node"]
