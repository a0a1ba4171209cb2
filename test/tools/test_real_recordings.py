"""Replay gives the clean drive's spill, or maps nothing and names the cause."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from recordings import copy_bag, encoded, only, spills

from lqdm_core.common.media.bags import open_bag
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim.drive import START, STORE, Drive, true_outline, write_bag

IMAGE = "/camera/image_raw"
INFO = "/camera/camera_info"
FRAMES = 6
SPILL = true_outline(Drive().scene.spills[0])[0]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "bag"
    write_bag(path, Drive(camera=Camera.from_field_of_view(320, 240, 70)), FRAMES)
    return path


@pytest.fixture
def replay(lqdm, clean, tmp_path):
    """Each change takes a message of its topic and gives a new one, or alters it in place."""

    def run(changes, *arguments):
        def change(topic, time, message):
            return [(topic, time, changes.get(topic, lambda _: None)(message) or message)]

        copy_bag(clean, tmp_path / "bag", change)
        return lqdm("replay", "bag", "--out", "o", *arguments)

    return run


@pytest.fixture
def finds_the_spill(tmp_path):
    def check(outcome):
        assert outcome[0] == 0, outcome[1]
        (spill,) = spills(tmp_path / "o")
        assert np.hypot(*(spill["centre"] - SPILL)) < 0.1
        return outcome[1]

    return check


def pixels(message):
    return message.data.reshape(message.height, message.width, 3)


def scaled_k(factor):
    def change(info):
        info.k = info.k * np.repeat([factor, factor, 1], 3)

    return {INFO: change}


def letterbox(image):
    image.data = pixels(image)[30:-30].ravel()
    image.height = 180


def stamped(seconds):
    def change(message):
        stamp = message.header.stamp
        if seconds is None:
            stamp.sec = stamp.nanosec = 0
        else:
            stamp.sec += seconds

    return change


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (scaled_k(0.5), "far from the middle"),
        (scaled_k(6), "outside the image"),
        ({IMAGE: letterbox}, "320 x 180, and the calibration is of another shape, 320 x 240"),
        ({IMAGE: stamped(-37)}, "stamped 37.0 s before the TF"),
        ({IMAGE: stamped(10**9)}, "the camera's own clock"),
    ],
)
def test_a_camera_that_cannot_be_true_maps_nothing(replay, tmp_path, tiny_model, changes, words):
    status, text = replay(changes, *only(tiny_model))
    assert status == 1
    assert words in text
    assert not (tmp_path / "o").exists()


def test_images_and_depth_with_no_stamps_take_the_time_of_recording(replay, finds_the_spill):
    changes = dict.fromkeys((IMAGE, "/camera/depth"), stamped(None))
    text = finds_the_spill(replay(changes, "--depth", "/camera/depth"))
    assert "no stamps" in text
    assert "not used" not in text


def test_twelve_bits_in_sixteen(replay, finds_the_spill):
    def deepen(image):
        deep = (image.data.astype("<u2") * 16).view(np.uint8)
        return replace(image, encoding="rgb16", step=2 * image.step, data=deep)

    finds_the_spill(replay({IMAGE: deepen}))


@pytest.mark.parametrize(
    ("kind", "codec", "below"),
    [
        ("sensor_msgs/msg/CompressedImage", "libx264", "h264"),
        ("foxglove_msgs/msg/CompressedVideo", "libx264", "foxglove"),
        ("ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "libx265", "ffmpeg"),
    ],
)
def test_video_that_starts_between_key_frames(
    lqdm, clean, tmp_path, finds_the_spill, kind, codec, below
):
    with open_bag(clean) as bag:
        images = [frame.rgb() for frame in bag.frames(IMAGE, [])]
    packets = iter(encoded([images[0], *images], codec, key_every=2)[1:])

    def change(topic, time, message):
        if topic != IMAGE:
            return [(topic, time, message)]
        head = message.header
        data = np.frombuffer(next(packets)[1], np.uint8)
        fields = {
            "h264": (head, "h264", data),
            "foxglove": (head.stamp, head.frame_id, data, "h264"),
            "ffmpeg": (head, 320, 240, "hevc;yuv420p;bgr8;rgb8", 0, 0, False, data),
        }
        return [(f"{IMAGE}/{below}", time, STORE.types[kind](*fields[below]))]

    copy_bag(clean, tmp_path / "bag", change)
    with closing(sqlite3.connect(tmp_path / "bag/bag.db3", isolation_level=None)) as database:
        database.execute("DELETE FROM message_definitions")  # as Humble records
    text = finds_the_spill(lqdm("replay", "bag", "--out", "o"))
    assert "5 frames" in text
    assert "1 not used: the video is waiting for a key frame" in text


@pytest.mark.parametrize(
    ("height", "mounting"), [(0.2, []), (0.8, []), (0.2, ["--height", 0.7, "--tilt", 25])]
)
def test_a_base_link_above_the_floor(replay, lqdm, tiny_model, finds_the_spill, height, mounting):
    def rename(message):
        (link,) = message.transforms
        if link.child_frame_id == "base_footprint":
            link.child_frame_id = "base_link"
        else:
            link.header.frame_id = "base_link"
            link.transform.translation.z -= height

    status, text = replay({"/tf": rename, "/tf_static": rename}, *only(tiny_model))
    assert status == 1
    assert "floor_frame_height" in text
    settings = "--set", "floor_frame=base_link", "--set", f"floor_frame_height={height}"
    finds_the_spill(lqdm("replay", "bag", "--out", "o", *settings, *mounting))


@pytest.mark.parametrize("calibrated_once", [False, True])
def test_a_later_file_of_a_split_bag(lqdm, clean, tmp_path, finds_the_spill, calibrated_once):
    (tmp_path / "lap").mkdir()
    for number, name in enumerate(("lap_0", "lap_12")):

        def part(topic, time, message, is_later=bool(number)):
            is_sent = not (calibrated_once and topic == INFO and time > START)
            is_in_this_file = (time > START + SECOND // 4) == is_later
            return [(topic, time, message)] if is_sent and is_in_this_file else []

        copy_bag(clean, tmp_path / name, part)
        shutil.move(tmp_path / name / f"{name}.db3", tmp_path / "lap")
    assert "4 frames" in finds_the_spill(lqdm("replay", "lap/lap_12.db3", "--out", "o"))
    (tmp_path / "lap/lap_0.db3").unlink()
    if not calibrated_once:
        assert "give its folder" in lqdm("replay", "lap/lap_12.db3", "--out", "p")[1]


def test_the_spill_is_reported_with_its_photo_on_the_bags_map(
    lqdm, clean, tmp_path, finds_the_spill
):
    def add_map(topic, time, message):
        if topic != "/tf_static":
            return [(topic, time, message)]
        (link,) = message.transforms
        types = STORE.types
        head = replace(link.header, frame_id="map")
        still = types["geometry_msgs/msg/Quaternion"](0.0, 0.0, 0.0, 1.0)
        nowhere = replace(link.transform, rotation=still)
        nowhere.translation = replace(nowhere.translation, z=0.0)
        message.transforms.append(
            replace(link, header=head, child_frame_id="odom", transform=nowhere)
        )
        origin = types["geometry_msgs/msg/Pose"](
            types["geometry_msgs/msg/Point"](-1.0, -2.0, 0.0), still
        )
        info = types["nav_msgs/msg/MapMetaData"](head.stamp, 0.1, 60, 40, origin)
        cells = np.pad(np.zeros((38, 58), np.int8), 1, constant_values=100).ravel()
        grid = types["nav_msgs/msg/OccupancyGrid"](head, info, cells)
        return [(topic, time, message), ("/map", time, grid)]

    copy_bag(clean, tmp_path / "bag", add_map)
    finds_the_spill(lqdm("replay", "bag", "--out", "o"))
    reports = tmp_path / "o/reports"
    (event,) = map(json.loads, (reports / "events.jsonl").read_text().splitlines())
    assert (event["event"], event["layer"], event["frame"]) == ("appeared", "liquid", "map")
    assert (reports / event["photo"]).is_file()
    assert any((reports / "sites").iterdir())
    assert lqdm("report", "o", "--out", "page.html")[0] == 0


def test_a_class_that_no_model_has_is_reported(replay):
    settings = "class_costs=[water:60, LIQUID:90]", "container_classes=[things, botle]"
    _, text = replay({}, "--set", settings[0], "--set", settings[1])
    assert "class_costs: no model has the class 'water'" in text
    assert "'botle'" in text
    assert "LIQUID" not in text
    assert "things" not in text
