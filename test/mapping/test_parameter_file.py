import pytest
from tiny import ROOT, put

from lqdm_core import LqdmError
from lqdm_core.mapping.settings import CameraSettings, MapSettings, read_settings

HEAD = "/**/hazard_node:\n  ros__parameters:\n"


def test_the_shipped_files_are_read_and_hold_the_defaults():
    assert read_settings(ROOT / "config/perception.yaml", []) == (MapSettings(), CameraSettings())
    assert read_settings(ROOT / "config/nav2_graded.yaml", [])[0].cost_of("liquid") == 60


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "/**/hazard_node:\n  ros_parameters:\n    max_range: 2.0\n",
            "ros_parameters/max_range' is outside",
        ),
        ("ros__parameters:\n  max_range: 2.0\n", "no node's name"),
        ("max_range: 2.0\n", "'max_range' is outside"),
        ("hazard:\n  ros__parameters:\n    max_range: 2.0\n", "nothing for the hazard node"),
        ("", "nothing for the hazard node"),
        ("- 1\n", "no parameter file"),
        (HEAD + "    max_range:2.0\n", "a space after the colon"),
        (HEAD + "    max_range:2.0\n    margin: 0.1\n", "cannot read"),
        (HEAD + "    max_rang: 2.0\n", "unknown key 'max_rang'"),
        (HEAD + "    rear.optinal: true\n", "unknown key 'rear.optinal'"),
        (HEAD + "    rear.rectified: true\n", "choose one with --camera"),
    ],
)
def test_a_mistaken_file_is_refused_and_never_gives_the_defaults(tmp_path, text, words):
    with pytest.raises(LqdmError, match=words):
        read_settings(put(tmp_path / "p.yaml", text), [])


def test_a_repeated_block_adds_to_the_first_as_it_does_in_the_node(tmp_path):
    text = HEAD + "    max_range: 2\n    margin: 0.1\n" + HEAD + "    margin: 0.2\n"
    settings, _ = read_settings(put(tmp_path / "p.yaml", text), [])
    assert settings == MapSettings(max_range=2, margin=0.2)


def test_a_setting_without_an_equals_sign_is_refused():
    with pytest.raises(LqdmError, match="NAME=VALUE"):
        read_settings(None, ["max_range:2.0"])
    assert read_settings(None, ["max_range:=2.0"])[0].max_range == 2


@pytest.mark.parametrize("rear", ["    rear.optional: true\n", "    rear:\n      optional: true\n"])
def test_a_cameras_own_parameters_are_read(tmp_path, rear):
    path = put(tmp_path / "p.yaml", HEAD + rear + "    max_range: 2\n")
    assert read_settings(path, [])[0].max_range == 2
    _, camera = read_settings(path, ["rear.camera_frame=lens"], "rear")
    assert camera == CameraSettings(optional=True, camera_frame="lens")


@pytest.mark.parametrize("node", ["/{}/lqdm/hazard_node", "/{}/**", "/**/{}/hazard_node"])
def test_of_several_robots_the_right_one_is_taken_or_asked_for(tmp_path, node):
    text = HEAD + "    margin: 0.2\n/base/**:\n  ros__parameters:\n    speed: 1\n"
    for name, setting in (("one", "max_range: 2"), ("two", "clear_after: 9")):
        text += f"{node.format(name)}:\n  ros__parameters:\n    {setting}\n"
    path = put(tmp_path / "p.yaml", text)
    assert read_settings(path, [], None, "/one/camera/image")[0] == MapSettings(
        margin=0.2, max_range=2
    )
    assert read_settings(path, [], None, "two")[0] == MapSettings(margin=0.2, clear_after=9)
    with pytest.raises(LqdmError, match=r"/one.*/two.*--namespace"):
        read_settings(path, [], None, "/camera/image")
