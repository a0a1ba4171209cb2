import json
import tracemalloc

import numpy as np
import pytest
from tiny import put

from lqdm_core.bags.writer import write_bag
from lqdm_core.data.dataset import Dataset, DatasetSource
from lqdm_core.geometry.camera import Camera
from lqdm_core.media.inputs import read_video
from lqdm_core.sim.drive import Drive, true_outline


@pytest.mark.parametrize("storage", ["mcap", "sqlite"])
def test_a_rendered_bag_replays_to_a_video_a_map_hazards_and_a_dataset(lqdm, tmp_path, storage):
    assert (
        lqdm("synth", "--bag", storage, "--out", "bag", "--count", 6, "--size", "320x240")[0] == 0
    )
    assert lqdm("replay", "bag", "--out", "o", "--dataset", 3, "--depth", "/camera/depth")[0] == 0
    saved = json.loads((tmp_path / "o/hazards.json").read_text())
    (hazard,) = saved["hazards"]
    assert (saved["format_version"], saved["frame"], hazard["class_name"]) == (1, "odom", "liquid")
    assert np.hypot(*(hazard["centre"] - true_outline(Drive().scene.spills[0])[0])) < 0.1
    assert (
        len(list(read_video(tmp_path / "o/replay.mp4"))) == 6 and (tmp_path / "o/map.png").exists()
    )
    dataset = Dataset(DatasetSource(path=tmp_path / "o/dataset"), "train")
    assert (
        len(dataset) == 2
        and dataset.class_names == ["background", "liquid"]
        and dataset[1].labels.any()
    )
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
        status, text = lqdm("replay", *arguments, "--model", tiny_model)
        assert status == 1 and words in text
    assert lqdm("replay", "bag/bag.mcap", "--out", "lone", "--model", tiny_model)[0] == 0


def test_a_bag_ten_times_as_long_takes_no_more_memory(lqdm, tmp_path, tiny_model):
    drive = Drive(camera=Camera.from_field_of_view(320, 240, 70))
    view = drive.view(0)
    drive.view = lambda done: view
    peaks = []
    for run, frames in enumerate((8, 8, 80)):  # the first run warms the imports
        write_bag(tmp_path / f"bag{run}", drive, frames)
        tracemalloc.start()
        assert lqdm("replay", f"bag{run}", "--model", tiny_model)[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]
