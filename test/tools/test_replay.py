import json
import re
import tracemalloc

import numpy as np
import pytest
import world
from recordings import copy_bag, only, spills, without
from rig import Rig
from tiny import LQDM_HEADS, ROOT, put, save_tiny

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import UNFINISHED, results_folder
from lqdm_core.common.media.inputs import VideoWriter, read_video
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.sim import drive as writer
from lqdm_core.sim.drive import Drive, true_outline, write_bag
from lqdm_core.tools.replay import BagClock
from lqdm_core.tools.replay_results import write_hazards


@pytest.fixture(scope="module")
def small_bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "bag"
    write_bag(path, Drive(camera=Camera.from_field_of_view(64, 48, 70)), 6, rate=1)
    return path


@pytest.mark.parametrize("storage", ["mcap", "sqlite"])
def test_a_rendered_bag_replays_to_a_video_a_map_hazards_and_a_dataset(lqdm, tmp_path, storage):
    assert (
        lqdm("synth", "--bag", storage, "--out", "bag", "--count", 6, "--size", "320x240")[0] == 0
    )
    assert lqdm("replay", "bag", "--out", "o", "--dataset", 3, "--depth", "/camera/depth")[0] == 0
    saved = json.loads((tmp_path / "o/hazards.json").read_text())
    (hazard,) = (hazard for hazard in saved["hazards"] if hazard["layer"] == "liquid")
    assert (saved["format_version"], saved["frame"], hazard["class_name"]) == (1, "odom", "liquid")
    assert np.hypot(*(hazard["centre"] - true_outline(Drive().scene.spills[0])[0])) < 0.1
    assert len(list(read_video(tmp_path / "o/replay.mp4"))) == 6
    assert (tmp_path / "o/map.png").exists()
    dataset = Dataset(DatasetSource(path=tmp_path / "o/dataset"), "train")
    assert len(dataset) == 2
    assert dataset.class_names == ["background", "liquid"]
    assert dataset[1].labels.any()
    assert "Model-labelled" in (tmp_path / "o/dataset/MODEL_LABELLED.txt").read_text()


def test_what_stops_a_replay_is_named(lqdm, tmp_path, tiny_model):
    write_bag(tmp_path / "bag", Drive(camera=Camera.from_field_of_view(64, 48, 70)), 3)
    whole = (tmp_path / "bag/bag.mcap").read_bytes()
    (tmp_path / "cut.mcap").write_bytes(whole[:100])
    put(
        tmp_path / "p.yaml",
        "\ufeff/**/hazard_node:\r\n  ros__parameters:\r\n    floor_frame: base_link\r\n",
    )
    for arguments, words in [
        (["cut.mcap"], "cut.mcap is damaged"),
        (["bag", "--image", "/nope"], "it has: /camera/depth, /camera/image_raw"),
        (["bag", "--set", "max_range=-1"], "max_range"),
        (["bag", "--params-file", "p.yaml"], "the frame 'base_link' is not in TF"),
    ]:
        status, text = lqdm("replay", *arguments, *only(tiny_model))
        assert status == 1
        assert words in text
    assert lqdm("replay", "bag/bag.mcap", "--out", "lone", *only(tiny_model))[0] == 0


def test_a_camera_on_its_side_or_upside_down_gives_the_same_spill(lqdm, tmp_path):
    found = []
    for roll in (0, 90, 180):
        drive = Drive(
            camera=Camera.from_field_of_view(256, 256, 65),
            floor_from_camera=camera_mount(0.7, 25, roll),
        )
        drive.scene.spills[0].centre = (1.6, 0.15)
        drive.distance = 0.2
        write_bag(tmp_path / f"bag{roll}", drive, 2)
        assert lqdm("replay", f"bag{roll}", "--out", f"o{roll}")[0] == 0
        (spill,) = spills(tmp_path / f"o{roll}")
        found.append([spill["area"], *spill["centre"]])
    assert np.ptp(found, axis=0).max() < 0.015


def test_a_blackout_keeps_the_spill_and_is_named(lqdm, tmp_path):
    def black_out(topic, time, message):
        if topic.endswith("image_raw") and time > writer.START + SECOND:
            message.data = message.data * 0
        return [(topic, time, message)]

    drive = Drive(camera=Camera.from_field_of_view(256, 192, 70), distance=0)
    drive.scene.spills[0].centre = (1.6, 0.15)
    write_bag(tmp_path / "lit", drive, 7, rate=1)
    copy_bag(tmp_path / "lit", tmp_path / "bag", black_out)
    status, text = lqdm("replay", "bag", "--out", "o")
    assert status == 0
    assert "5 not used: the camera is blind" in text
    assert spills(tmp_path / "o")


def test_a_late_image_is_passed_over_and_a_loop_starts_again(lqdm, tmp_path, small_bag, tiny_model):
    def delay(topic, time, message):
        is_late = topic.endswith("image_raw") and time == writer.START + SECOND
        lateness = round(3.5 * SECOND) if is_late else 0
        return [(topic, time + lateness, message)]

    copy_bag(small_bag, tmp_path / "late", delay)
    assert "1 not used: its stamp is out of order" in lqdm("replay", "late", *only(tiny_model))[1]
    for stamps, believed in [
        ([10, 11, 2, 12], [1, 1, 0, 1]),
        ([10, 11, 9999, 12], [1, 1, 0, 1]),
        ([10, 11, 1, 2, 3], [1, 1, 0, 1, 1]),
    ]:
        clock = BagClock()
        assert [
            clock.accepts(stamp * SECOND, i * SECOND) for i, stamp in enumerate(stamps)
        ] == believed


def test_with_no_tf_static_a_given_mounting_makes_the_same_map_and_a_failure_leaves_nothing(
    lqdm, tmp_path, small_bag, tiny_model
):
    copy_bag(small_bag, tmp_path / "bare", without("/tf_static"))
    assert lqdm("replay", small_bag, "--out", "whole", *only(tiny_model))[0] == 0
    replay = ("replay", "bare", "--out", "o", *only(tiny_model))
    for arguments, words in (([], "with --height and --tilt"), (["--height", 0.7], "needs both")):
        status, text = lqdm(*replay, *arguments)
        assert status == 1
        assert words in text
        assert not (tmp_path / "o").exists()
    put(tmp_path / "o" / UNFINISHED / "replay.mp4", "what a killed run left")
    assert lqdm(*replay, "--height", 0.7, "--tilt", 25)[0] == 0
    assert spills(tmp_path / "o") == spills(tmp_path / "whole") != []
    assert "is not empty" in lqdm(*replay, "--height", 0.7, "--tilt", 25)[1]
    assert sorted(p.name for p in (tmp_path / "o").iterdir()) == [
        "hazards.json",
        "map.png",
        "replay.mp4",
        "reports",
    ]


def test_a_second_replay_into_one_folder_is_refused_and_spoils_nothing(
    lqdm, tmp_path, small_bag, tiny_model
):
    with results_folder(tmp_path / "o") as scratch:
        put(scratch / "replay.mp4", "the first run's")
        status, text = lqdm("replay", small_bag, "--out", "o", *only(tiny_model))
    assert status == 1
    assert "another run is writing to o" in text
    assert (tmp_path / "o/replay.mp4").read_text() == "the first run's"


def test_a_dataset_of_three_layers_needs_neither_poses_nor_calibration(lqdm, tmp_path, small_bag):
    copy_bag(small_bag, tmp_path / "bare", without("/tf", "/tf_static", "/camera/camera_info"))
    model = save_tiny(tmp_path / "trio.safetensors", LQDM_HEADS)
    replay = (
        "replay",
        "bare",
        "--out",
        "o",
        "--model",
        model,
        "--glass-model",
        model,
        "--floor-model",
        model,
    )
    status, text = lqdm(*replay)
    assert status == 1
    assert "no TF" in text
    assert "--dataset" in text
    assert text.count("\n") == 1
    status, text = lqdm(*replay, "--dataset", 2)
    assert status == 0
    assert "no map: " in text
    assert not (tmp_path / "o/hazards.json").exists()
    for folder, layer in (("masks", "liquid"), ("glass_masks", "glass"), ("floor_masks", "floor")):
        assert len(list((tmp_path / "o/dataset" / folder).glob("*.png"))) == 3
        coco = json.loads((tmp_path / f"o/dataset/annotations/instances_{layer}.json").read_text())
        assert len(coco["images"]) == 3


def test_another_sensors_calibration_and_another_robots_tf_are_never_taken(
    lqdm, tmp_path, small_bag, tiny_model
):
    def rename(topic, time, message):
        new = topic.replace("camera_info", "depth/camera_info")
        others = [("/other" + topic, time, message)] if topic == "/tf" else []
        return [("/robot" + new, time, message), *others]

    copy_bag(small_bag, tmp_path / "bag", rename)
    status, text = lqdm("replay", "bag", *only(tiny_model))
    assert status == 1
    assert "no calibration on /robot/camera/camera_info" in text
    assert (
        lqdm(
            "replay", "bag", "--camera-info", "/robot/camera/depth/camera_info", *only(tiny_model)
        )[0]
        == 0
    )


def test_hazards_json_keeps_its_released_form(tmp_path):
    def form(value):
        if isinstance(value, dict):
            return {key: form(item) for key, item in value.items()}
        return [form(value[0])] if isinstance(value, list) else type(value)

    rig = Rig()
    rig.look(world.scene(world.spill()), frames=2)
    write_hazards(tmp_path / "hazards.json", rig.pipeline)
    released, written = (
        json.loads(path.read_text())
        for path in (ROOT / "test/released/hazards_v1.json", tmp_path / "hazards.json")
    )
    assert form(written) == form(released)
    assert written["format_version"] == released["format_version"]
    assert written["hazards"] == released["hazards"]


def test_a_bag_ten_times_as_long_takes_no_more_memory(lqdm, tmp_path, tiny_model):
    drive = Drive(camera=Camera.from_field_of_view(320, 240, 70))
    view = drive.view(0)
    drive.view = lambda done: view
    peaks = []
    for run, frames in enumerate((8, 8, 80)):  # the first run warms the imports
        write_bag(tmp_path / f"bag{run}", drive, frames)
        tracemalloc.start()
        assert lqdm("replay", f"bag{run}", *only(tiny_model))[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_one_failed_write_of_the_video_fails_the_replay(lqdm, tmp_path, monkeypatch):
    write_bag(tmp_path / "bag", Drive(camera=Camera.from_field_of_view(160, 120, 70)), 8)
    add = VideoWriter.add
    calls = []

    def fail_once(writer, rgb):
        calls.append(rgb)
        if len(calls) == 1:
            raise LqdmError("cannot write the video")
        add(writer, rgb)

    monkeypatch.setattr(VideoWriter, "add", fail_once)
    status, text = lqdm("replay", "bag", "--out", "o")
    assert status == 1
    assert "cannot write the video" in text
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(("aside", "count"), [(0.0, 1), (0.9, 0)])
def test_it_counts_the_hazards_that_lay_in_the_way(lqdm, tmp_path, aside, count):
    drive = Drive(camera=Camera.from_field_of_view(320, 240, 70), distance=3.0)
    drive.scene.spills[0].centre = 2.6, aside
    write_bag(tmp_path / "bag", drive, 16)
    text = lqdm("replay", "bag", "--out", "o")[1]
    found = re.search(r"(\d+) hazards lay in the ([\d.]+) m that .*: ([\d.]+) per 100 m", text)
    hazards, metres, rate = map(float, found.groups())
    assert spills(tmp_path / "o")
    assert hazards == count
    assert metres == pytest.approx(3, abs=0.25)
    assert rate == pytest.approx(100 * count / metres, rel=0.03)
