"""What the real launch library would start for each argument. It skips where that is absent."""

from itertools import pairwise
from pathlib import Path

import pytest
import workspace
import yaml
from tiny import ROOT, put

from lqdm_core.tools.nav2.edit import Nav2Edit

pytestmark = workspace.NEEDS_LAUNCH
SEGMENTER, MAPPER, GUARD, REPORTER = (
    f"/lqdm/{name}_node" for name in ("segmentation", "hazard", "guard", "report")
)
GUARDED = {"cmd_vel_in": "planned", "cmd_vel_out": "/base/twist"}
OUTLINE = "[[0.5, 0.3], [0.5, -0.3], [-0.4, 0]]"
# By argument: its text, the node that it reaches, and that node's parameter or remapping.
CASES = {
    "image": ("/eye/image", REPORTER, "image", "/eye/image"),
    "camera_info": ("/eye/info", SEGMENTER, "camera_info", "/eye/info"),
    "depth": ("eye/depth", MAPPER, "depth", "/eye/depth"),
    "liquid_model": ("my: model #2", SEGMENTER, "liquid_model", "my: model #2"),
    "glass_model": ("none", SEGMENTER, "glass_model", "none"),
    "floor_model": ("2024", SEGMENTER, "floor_model", "2024"),
    "device": ("cuda:1", SEGMENTER, "device", "cuda:1"),
    "cmd_vel_in": ("wanted", GUARD, "cmd_vel_in", "/wanted"),
    "cmd_vel_out": ("/wheels", GUARD, "cmd_vel_out", "/wheels"),
    "footprint": (OUTLINE, GUARD, "footprint", OUTLINE),
    "robot_radius": ("0.3", GUARD, "robot_radius", 0.3),
    "robot": ("007", REPORTER, "robot", "007"),
    "notify": ("/etc/alerts.conf", REPORTER, "notify", "/etc/alerts.conf"),
    "params_file": ("mine.yaml", GUARD, "robot_radius", 0.6),
    "nav2_params_file": ("nav2.yaml", GUARD, "deceleration", 1.5),
    "namespace": ("r1/lqdm", f"/r1{GUARD}", "cmd_vel_in", "/r1/planned"),
    "use_sim_time": ("True", REPORTER, "use_sim_time", True),
    "rviz": ("true", "/lqdm/<node_name_unspecified>", "/tf", "/tf"),
}


def write_nav2_file(old="", new=""):
    path = put(
        Path("nav2.yaml"),
        (ROOT / "test/tools/nav2_params/jazzy.yaml").read_text().replace(old, new),
    )
    edit = Nav2Edit([path], "jazzy", None, graded=False)
    edit.apply()
    put(path, edit.document.text())


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    put(tmp_path / "share/ament_index/resource_index/packages/lqdm_ros", "")
    (tmp_path / "share/lqdm_ros").symlink_to(ROOT)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    put(Path("mine.yaml"), "/**/guard_node: {ros__parameters: {robot_radius: 0.6}}")
    write_nav2_file()


def description():
    from launch.launch_description_sources import get_launch_description_from_python_launch_file

    return get_launch_description_from_python_launch_file(f"{ROOT}/launch/perception.launch.py")


def planned(**arguments):
    """Returns each node's remappings and parameters, by its full name."""
    from launch import LaunchContext

    context = LaunchContext()
    context.launch_configurations.update(arguments)
    *declarations, start = description().entities
    for declaration in declarations:
        declaration.execute(context)
    nodes = {}
    for node in start.execute(context):
        node._perform_substitutions(context)  # all of executing it, but for the process
        nodes[node.node_name] = given = dict(node.expanded_remapping_rules or ())
        words = [getattr(word[0], "text", "") for word in node.cmd]
        for file in (file for flag, file in pairwise(words) if flag == "--params-file"):
            for name, section in yaml.full_load(Path(file).read_text()).items():
                if name.endswith(("*", node.node_name.rpartition("/")[2])):
                    given |= section["ros__parameters"]
    return nodes


def test_every_argument_has_a_case_here_and_a_row_in_the_manual():
    assert {argument.name for argument in description().get_launch_arguments()} == CASES.keys()
    table = (ROOT / "docs/nodes.md").read_text().split("## Launch arguments")[1].split("##")[0]
    assert [name for name in CASES if f"`{name}`" not in table] == []


@pytest.mark.parametrize("argument", CASES)
def test_the_argument_reaches_its_node(argument):
    text, node, name, value = CASES[argument]
    assert repr(planned(**GUARDED | {argument: text})[node][name]) == repr(value)


def test_the_reporters_name_and_alerts_are_left_to_params_file_unless_given():
    assert not planned()[REPORTER].keys() & {"robot", "notify"}


def test_a_relative_topic_is_the_robots_to_every_node():
    nodes = planned(namespace="r1/lqdm", image="front=a/image, rear=/b/image", depth="front=a/d")
    for camera, folder in (("front", "/r1/a"), ("rear", "/b")):
        for name in ("image", "camera_info"):
            assert nodes[f"/r1/lqdm/{camera}/segmentation_node"][name] == f"{folder}/{name}"
            for node in (MAPPER, REPORTER):
                assert nodes[f"/r1{node}"][f"{camera}/{name}"] == f"{folder}/{name}"
    assert nodes[f"/r1{MAPPER}"]["front/depth"] == "/r1/a/d"
    assert planned()[SEGMENTER]["image"] == "/lqdm/image"


@pytest.mark.parametrize("own", [{"robot_radius": "0.6"}, {"params_file": "mine.yaml"}])
def test_a_radius_of_ones_own_comes_before_nav2s_footprint(own):
    write_nav2_file("robot_radius: 0.30", f"footprint: '{OUTLINE}'")
    guard = planned(nav2_params_file="nav2.yaml", **own)[GUARD]
    assert guard["robot_radius"] == 0.6 and guard.get("footprint", "[]") == "[]"


def test_no_placeholder_reaches_a_node():
    write_nav2_file("robot_radius: 0.30", "footprint: '[[<min_x>, 0]]'")
    assert "<" not in str(planned(nav2_params_file="nav2.yaml"))
    write_nav2_file('out_topic: "cmd_vel"', "out_topic: /<robot>/cmd_vel")
    with pytest.raises(RuntimeError, match="set cmd_vel_in as a launch argument"):
        planned(nav2_params_file="nav2.yaml")
    assert "<" not in str(planned(nav2_params_file="nav2.yaml", **GUARDED))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"robot_radius": "30cm"}, "robot_radius is '30cm'"),
        ({"use_sim_time": "ture"}, "use_sim_time is 'ture'"),
        ({"image": "/a,/b"}, "one topic for each camera"),
        ({"image": "a=/a", "depth": "/d"}, "as NAME=/topic"),
        ({"cmd_vel_out": ""}, "needs both"),
        ({"params_file": "gone.yaml"}, "no params_file at gone.yaml"),
    ],
)
def test_a_mistaken_argument_is_named(arguments, words):
    with pytest.raises(RuntimeError, match=words):
        planned(**GUARDED | arguments)
