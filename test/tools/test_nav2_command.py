"""`lqdm nav2`, and what the launch files read from its output."""

import difflib
import re
from pathlib import Path

import pytest
import yaml
from tiny import ROOT

from lqdm_core.common.errors import LqdmError
from lqdm_core.tools.nav2.robot import (
    COSTMAPS,
    DISTROS,
    GLOBAL,
    LOCAL,
    MONITOR,
    Nav2Robot,
    NodeParameters,
)

EACH_DISTRO = pytest.mark.parametrize("distro", DISTROS)
LOCAL_LAYERS = '["voxel_layer", "inflation_layer"]'


def stock(distro="jazzy", *replacements):
    text = (Path(__file__).parent / "nav2_params" / f"{distro}.yaml").read_text()
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


class Result:
    def __init__(self, text, printed):
        self.text = text
        self.printed = printed
        self.content = yaml.safe_load(text)

    def get(self, node, name):
        return NodeParameters(self.content, node).get(name)


@pytest.fixture
def run(lqdm):
    def command(text, distro, *options, out="out.yaml"):
        Path("in.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return lqdm("nav2", "in.yaml", "--out", out, "--distro", distro, *options)

    return command


@pytest.fixture
def edit(run):
    """Also checks that a second run changes nothing, with the options or without."""

    def command(text, distro="jazzy", *options):
        status, printed = run(text, distro, *options)
        assert status == 0, printed
        result = Result(Path("out.yaml").read_text(), printed)
        for again in {options, ()}:
            assert "nothing needed changing" in run(result.text, distro, *again)[1]
            assert Path("out.yaml").read_text() == result.text
        return result

    return command


@EACH_DISTRO
def test_both_costmaps_get_the_shipped_layer_and_the_rest_of_the_file_stays(edit, distro):
    result = edit(stock(distro), distro)
    shipped = yaml.safe_load((ROOT / "config/nav2.yaml").read_text())
    for costmap in COSTMAPS:
        assert result.get(costmap, "plugins")[-2:] == ["hazard_layer", "inflation_layer"]
        for name, value in NodeParameters(shipped, costmap).values("hazard_layer.").items():
            if not name.endswith(("topic", "combination_method")):
                assert repr(result.get(costmap, name)) == repr(value)  # 2.0 is not 2 to Nav2
    assert result.get(GLOBAL, "hazard_layer.combination_method") == (1 if distro == "humble" else 2)
    lines = difflib.ndiff(stock(distro).splitlines(), result.text.splitlines())
    changed = {line[2:].split(":")[0].strip() for line in lines if line[0] == "-"}
    assert changed <= {"plugins", "vx_min", "cmd_vel_out_topic", "polygons", "observation_sources"}
    assert "\n\n# The base brakes more gently than it could.\nvelocity_smoother:" in result.text
    assert not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(result.text))
    assert "plugins gains hazard_layer" in result.printed


@EACH_DISTRO
@pytest.mark.parametrize("namespace", ["", "/fleet/r1"])
def test_every_publisher_goes_through_the_guard_in_any_namespace(edit, distro, namespace):
    options = ["--namespace", namespace] if namespace else []
    result = edit(stock(distro), distro, "--graded", *options)
    robot = Nav2Robot(result.content, distro, namespace)
    robot.check()
    source = f"{namespace}/cmd_vel_unguarded"
    assert robot.guard_topics == {"cmd_vel_in": source, "cmd_vel_out": f"{namespace}/cmd_vel"}
    publishers = {rule.split(":")[0] for rule, topic in robot.remappings if topic == source}
    if distro == "humble":
        assert publishers == {"velocity_smoother", "behavior_server"}
        assert MONITOR not in result.content
    else:
        following = {"following_server"} if distro == "lyrical" else set()
        assert publishers == {"docking_server", *following}
        assert result.get(MONITOR, "cmd_vel_out_topic") == "cmd_vel_unguarded"
        assert result.get(MONITOR, "FootprintApproach.min_points") == 6
        assert result.get(MONITOR, "observation_sources") == ["scan", "lqdm"]
        assert result.get("controller_server", "FollowPath.vx_min") == 0

    # A StaticLayer would stall Lyrical's controller, and a /** key breaks a namespaced file.
    assert result.text.count("StaticLayer") == 1 and "/**" not in result.text
    server = robot.parameters("lqdm_filter_info_server")
    assert server["mask_topic"] == f"{namespace}/lqdm/keepout_mask"
    for costmap in COSTMAPS:
        topic = result.get(costmap, "graded_layer.filter_info_topic")
        assert server["filter_info_topic"] in (topic, f"/{topic}")
    assert robot.parameters("hazard_node")["map_topic"] == f"{namespace}/map"


def test_a_file_for_any_robot_of_a_fleet_stays_so(edit):
    for distro, text in (
        ("jazzy", stock("jazzy", "topic: /scan", "topic: <robot_namespace>/scan")),
        ("kilted", stock("kilted")),
    ):
        content = edit(text, distro).content
        for namespace in ("r1", "r2"):
            Nav2Robot(content, distro, namespace).check()
    with pytest.raises(LqdmError, match="--namespace /r1"):
        Nav2Robot(edit(stock()).content, "jazzy", "r1").check()


def test_the_launch_refuses_a_file_that_would_bypass_the_hazards_or_the_guard(edit):
    edited = edit(stock()).text
    for text, distro, words in (
        (stock(), "jazzy", "has no hazard_layer"),
        (edited, "humble", "combination_method disables"),
        (edited.replace("_unguarded", ""), "jazzy", "past the guard"),
    ):
        with pytest.raises(LqdmError, match=f"{words}.*run lqdm nav2"):
            Nav2Robot(yaml.safe_load(text), distro).check()


def test_the_robot_is_read_from_the_file(edit):
    round_robot = Nav2Robot(edit(stock()).content, "jazzy")
    assert round_robot.parameters("guard_node") == {"robot_radius": 0.3, "deceleration": 1.5}
    assert round_robot.parameters("hazard_node") == {
        "map_frame": "odom",
        "floor_frame": "base_footprint",
        "global_frame": "map",
    }
    outline = "[[0.5, 0.3], [0.5, -0.3], [-0.4, 0.0]]"
    text = stock(
        "jazzy",
        *("robot_radius: 0.30", f'footprint: "{outline}"'),
        *('"base_footprint"', "chassis", "base_link", "chassis"),
        *('out_topic: "cmd_vel"', "out_topic: /base/twist"),
    )
    result = edit(text)
    robot = Nav2Robot(result.content, "jazzy")
    assert robot.parameters("guard_node")["footprint"] == outline
    assert robot.guard_topics["cmd_vel_out"] == "/base/twist"
    assert "chassis is taken to be at floor level" in result.printed


def test_a_radius_with_a_decimal_comma_is_named():
    robot = Nav2Robot(yaml.safe_load(stock("jazzy", "radius: 0.30", "radius: 0,30")), "jazzy")
    with pytest.raises(LqdmError, match="robot_radius as '0,30', and it must be a number"):
        robot.parameters("guard_node")


def test_the_robot_may_be_given_by_substitutions(edit):
    text = stock("jazzy", "radius: 0.30", "radius: $(var r)", "[-1.5, 0.0, -3.0]", "$(var brakes)")
    result = edit(text)
    values = {"$(var r)": "0.4", "$(var brakes)": "[-0.8, 0.0, -1.0]"}
    robot = Nav2Robot(result.content, "jazzy", substitute=lambda text: values.get(text, text))
    assert robot.parameters("guard_node") == {"robot_radius": 0.4, "deceleration": 0.8}
    assert "to brake as max_decel says: $(var brakes)" in result.printed


def test_layers_are_found_by_type_and_names_may_be_dotted_or_under_a_namespace(edit):
    result = edit(
        """\
/r1/local_costmap/local_costmap:
  ros__parameters:
    plugins:
      - lidar  # first
      - padding
      - inflation_layer
    padding.plugin: nav2_costmap_2d::InflationLayer
    inflation_layer.plugin: acme::Bumpers
/r1:
  global_costmap:
    global_costmap:
      ros__parameters:
        resolution: 0.05
  controller_server:
    ros__parameters:
      FollowPath.plugin: nav2_rotation_shim_controller::RotationShimController
      FollowPath.primary_controller: nav2_mppi_controller::MPPIController
"""
    )
    assert result.get(LOCAL, "plugins") == ["lidar", "hazard_layer", "padding", "inflation_layer"]
    assert "lidar  # first" in result.text
    assert result.get(GLOBAL, "obstacle_layer.plugin") == "nav2_costmap_2d::ObstacleLayer"
    assert result.get("controller_server", "FollowPath.vx_min") == 0
    assert result.get(MONITOR, "polygons") == ["HazardApproach"]
    assert result.get(MONITOR, "base_frame_id") == "base_link"


def test_nothing_is_added_that_would_trap_the_robot(edit):
    stops = stock("jazzy", '"approach"', '"stop"', "DiffDrive", "Ackermann")
    result = edit(stops)
    assert result.get(MONITOR, "FootprintApproach.sources_names") == ["scan"]
    assert result.get("controller_server", "FollowPath.vx_min") == -0.3
    on_humble = edit(stops, "humble")  # which has no sources_names
    assert on_humble.get(MONITOR, "observation_sources") == ["scan"]
    assert on_humble.get(MONITOR, "cmd_vel_out_topic") == "cmd_vel_unguarded"


def test_repeated_keys_are_read_as_ros_reads_them_and_named(edit):
    text = stock("jazzy", "      global_frame: odom\n", "      robot_radius: 0.9\n")
    result = edit(text + "amcl:\n  ros__parameters:\n    odom_frame_id: wheels\n")
    assert result.get(LOCAL, "robot_radius") == 0.3
    assert result.content["amcl"]["ros__parameters"] == {
        "base_frame_id": "base_footprint",
        "odom_frame_id": "wheels",
    }
    assert re.search("repeated: amcl, .*odom_frame_id, local_costmap.*robot_radius", result.printed)


def test_of_two_spellings_of_one_parameter_the_one_that_counts_is_edited(edit):
    result = edit(stock("jazzy", '"DiffDrive"\n', '"DiffDrive"\n    FollowPath.vx_min: -0.2\n'))
    assert result.get("controller_server", "FollowPath.vx_min") == 0


def test_servers_in_several_files_are_joined_into_one(edit, run, lqdm):
    whole = edit(stock()).content
    first, key, rest = stock().partition("global_costmap:\n")
    status, printed = run(first, "jazzy")
    assert status == 1 and "give all of Nav2's files together" in printed
    Path("planner.yaml").write_text(f"---\n# The second file\n{key}{rest}")
    Path("empty.yaml").write_text("# Nothing yet\n")
    files = ("in.yaml", "planner.yaml", "empty.yaml", "--distro", "jazzy", "--out")
    assert lqdm("nav2", *files, "all.yaml")[0] == 0
    joined = Path("all.yaml").read_text()
    assert yaml.safe_load(joined) == whole
    assert joined.startswith("# A user's file") and "# The second file\nglobal_costmap:" in joined
    assert "would overwrite the input" in lqdm("nav2", *files, "planner.yaml")[1]


@pytest.mark.parametrize(
    ("late", "settings", "order"),
    [
        ("walls", "{plugin: nav2_costmap_2d::StaticLayer}", ["walls", "hazard_layer"]),
        ("walls", "{plugin: a::StaticLayer, use_maximum: true}", ["walls", "hazard_layer"]),
        ("sonar", "{plugin: a::ObstacleLayer, combination_method: 0}", ["sonar", "hazard_layer"]),
        ("hazard_layer", "{enabled: true}", ["hazard_layer"]),
    ],
)
def test_a_layer_in_the_wrong_place_is_moved_with_its_comment(edit, late, settings, order):
    listed = f"\n        - voxel_layer\n        - inflation_layer\n        - '{late}'  # late"
    result = edit(stock("jazzy", f" {LOCAL_LAYERS}", f"{listed}\n      {late}: {settings}"))
    layers = ["voxel_layer", *order, "inflation_layer"]
    assert result.get(LOCAL, "plugins") == layers
    assert re.search(f"- '{late}' +# late", result.text)
    assert f"plugins: [{', '.join(layers)}]" in result.printed


def test_a_vendors_placeholders_are_named_and_kept_from_our_nodes(edit):
    text = stock(
        "jazzy",
        *("robot_radius: 0.30", "footprint: '[[<front>, 0], [0, <left>], [0, <right>]]'"),
        *('"odom"', "<robot>/odom", "-1.5", "-<braking>"),
        *('out_topic: "cmd_vel"', "out_topic: /${ROBOT}/cmd_vel"),
    )
    result = edit(text)
    for name in ("footprint", "map_frame", "deceleration", "cmd_vel_in", "cmd_vel_out"):
        assert re.search(f"placeholder in '.*': set {name} ", result.printed)
    assert result.get(LOCAL, "footprint").startswith("[[<front>")
    robot = Nav2Robot(result.content, "jazzy")
    assert robot.parameters("guard_node") == {}
    assert robot.parameters("hazard_node").keys() == {"floor_frame", "global_frame"}


@pytest.mark.parametrize(
    ("planner", "reverses"),
    [
        ("plugin: a::SmacPlannerHybrid, motion_model_for_search: REEDS_SHEPP", True),
        ("plugin: a/SmacPlannerLattice, allow_reverse_expansion: true", True),
        ("plugin: a::SmacPlannerHybrid, motion_model_for_search: DUBIN", False),
        ("plugin: a::NavfnPlanner, motion_model_for_search: REEDS_SHEPP", False),
    ],
)
def test_the_controller_may_reverse_if_the_planner_does(edit, planner, reverses):
    result = edit(stock() + f"planner_server:\n  ros__parameters:\n    GridBased: {{{planner}}}\n")
    assert result.get("controller_server", "FollowPath.vx_min") == (-0.3 if reverses else 0)
    assert ("GridBased plans stretches in reverse" in result.printed) == reverses


def test_tuned_values_stay_and_another_distribution_is_followed(edit):
    tuned = edit(stock()).text.replace("expected_update_rate: 2.0", "expected_update_rate: 4.0")
    result = edit(tuned, "humble")
    assert result.get(LOCAL, "hazard_layer.lqdm.expected_update_rate") == 4
    assert result.get(GLOBAL, "hazard_layer.combination_method") == 1
    assert result.get("bt_navigator", "default_nav_to_pose_bt_xml").endswith("_humble.xml")


@EACH_DISTRO
def test_both_navigators_get_a_tree_that_the_distribution_loads(edit, distro):
    result = edit(stock(distro), distro)
    for name, action in (("to_pose", "ToPose"), ("through_poses", "ThroughPoses")):
        path = result.get("bt_navigator", f"default_nav_{name}_bt_xml")
        tree = (ROOT / path.removeprefix("$(find-pkg-share lqdm_ros)/")).read_text()
        assert f"<ComputePath{action} " in tree
        assert ('BTCPP_format="4"' in tree) == (distro != "humble")
        # Jazzy refuses the port. Without it, later ones give a failed goal no reason.
        actions = tree.count("error_code_id=") if distro in ("kilted", "lyrical") else 0
        assert len(re.findall(r'"{(\w+)_code}" error_msg="{\1_msg}"', tree)) == actions
    assert ("waypoint_statuses" in tree) == (distro in ("kilted", "lyrical"))
    libraries = result.get("bt_navigator", "plugin_lib_names") or []
    assert ("nav2_drive_on_heading_bt_node" in libraries) == (distro == "humble")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("    error_code_names:", "    default_nav_to_pose_bt_xml: a.xml\n    codes:", "Your own"),
        ('["FollowPath"]', '["Careful"]', "controller_plugins lacks FollowPath"),
        ('["general_goal_checker"]', '["a", "b"]', "several goal_checker_plugins"),
    ],
)
def test_a_tree_that_ours_cannot_replace_stays_with_a_word(edit, old, new, words):
    result = edit(stock("jazzy", old, new))
    assert result.get("bt_navigator", "default_nav_to_pose_bt_xml") in (None, "a.xml")
    assert words in result.printed and "looks again instead of spinning" in result.printed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no ros__parameters for local_costmap"),
        ("a: [", "cannot read in.yaml"),
        (b"\xff\x00\x80", "cannot read in.yaml"),
        ("local_costmap: {width: 3}", "'local_costmap/width' is outside any ros__parameters"),
        (stock() + "/r2/collision_monitor: {ros__parameters: {}}\n", "set in several places"),
        (stock("jazzy", LOCAL_LAYERS, "$(var layers)"), "plugins is '$(var layers)'"),
        (stock("jazzy", "::InflationLayer", "::Other"), "global_costmap lists no inflation layer"),
        (stock("jazzy", "voxel_layer", "hazard_layer"), "a hazard_layer of its own"),
    ],
    ids=lambda value: None if len(value) < 40 else "",
)
def test_what_cannot_be_placed_safely_is_refused_by_name(run, text, words):
    status, printed = run(text, "jazzy")
    assert status == 1 and words in printed and not Path("out.yaml").exists()


def test_bad_options_are_refused_and_the_distribution_defaults_to_the_sourced_one(
    run, lqdm, monkeypatch
):
    assert "use humble, jazzy" in run(stock(), "foxy")[1]
    assert "no ROS namespace" in run(stock(), "jazzy", "--namespace", "my robot")[1]
    assert "would overwrite the input" in run(stock(), "jazzy", out="in.yaml")[1]
    monkeypatch.delenv("ROS_DISTRO", raising=False)
    assert "give --distro" in lqdm("nav2", "in.yaml", "--out", "out.yaml")[1]
    monkeypatch.setenv("ROS_DISTRO", "kilted")
    assert "for Kilted" in lqdm("nav2", "in.yaml", "--out", "out.yaml")[1]


def test_a_file_saved_on_windows_gives_the_same_parameters(edit):
    saved = stock().replace("\n", "\r\n").encode("utf-8-sig")
    assert edit(saved).text == edit(stock()).text
