"""Each distribution needs tree files of its own. They must not drift apart."""

import re
from xml.etree import ElementTree

import pytest
from tiny import ROOT


def nodes(name):
    root = ElementTree.parse(ROOT / f"config/nav2_tree{name}.xml").getroot()
    return [(node.tag, node.attrib) for node in root.iter()]


@pytest.mark.parametrize(
    ("to_pose", "through_poses"),
    [(distro, f"_through_poses{distro}") for distro in ("", "_kilted", "_humble")],
)
def test_navigating_through_poses_has_the_same_recoveries(to_pose, through_poses):
    own = ("ReactiveSequence", "RemovePassedGoals")
    text = str([node for node in nodes(through_poses) if node[0] not in own])
    text = text.replace("ThroughPoses", "ToPose").replace("goals", "goal")
    as_to_pose = re.sub(r"(?<=[';])30(\d)(?=[';])", r"20\1", text.replace("'300'", "RETRIES"))
    assert as_to_pose.replace("RETRIES", "'300'") == str(nodes(to_pose))


def test_kilteds_tree_differs_from_jazzys_only_by_its_error_messages():
    kilted = nodes("_kilted")
    for _, ports in kilted:
        ports.pop("error_msg", None)
    assert kilted == nodes("")


def test_humbles_tree_backs_as_far_and_uses_nothing_newer_than_humble():
    ours = dict(nodes(""))
    humble = nodes("_humble")
    for tag, ports in humble:
        assert not tag.endswith(("Script", "Selector", "Present"))
        assert not any(port.startswith(("_", "error_code")) for port in ports)
        if tag in ("BackUp", "DriveOnHeading"):
            assert ports.items() <= ours[tag].items()
        if tag == "Wait":
            assert ports["wait_duration"].isdigit()  # Humble reads an integer
