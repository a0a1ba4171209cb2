"""Bags as robots leave them."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags.convert import convert
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from tiny import decode_colour

from lqdm_core import LqdmError
from lqdm_core.common.media.bags import open_bag

IMAGE = "sensor_msgs/msg/Image"
INFO = "sensor_msgs/msg/CameraInfo"
COUNT = 20
ROS1 = get_typestore(Stores.ROS1_NOETIC)
ROS2 = get_typestore(Stores.ROS2_HUMBLE)


def picture(index):
    return np.random.default_rng(index).integers(0, 256, (120, 160, 3), np.uint8)


def header(store):
    fields = {"stamp": store.types["builtin_interfaces/msg/Time"](1, 0), "frame_id": "camera"}
    return store.types["std_msgs/msg/Header"](**fields, **({"seq": 0} if store is ROS1 else {}))


def image(store, index):
    return store.types[IMAGE](header(store), 120, 160, "rgb8", 0, 480, picture(index).ravel())


def record(path, storage="MCAP", compression="NONE", frames=range(COUNT)):
    writer = Writer(path, version=8, storage_plugin=StoragePlugin[storage])
    if compression != "NONE":
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/image", IMAGE, typestore=ROS2)
        for index in frames:
            writer.write(connection, index * 10**8, ROS2.serialize_cdr(image(ROS2, index), IMAGE))
    return next(file for file in path.iterdir() if file.suffix != ".yaml")


def intact_frames(path):
    with open_bag(path) as bag:
        frames = [decode_colour(message) for _, _, message in bag.messages(["/image"])]
        assert bag.count("/image") == len(frames)
    assert all(np.array_equal(frame, picture(index)) for index, frame in enumerate(frames))
    return len(frames)


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("MCAP", "STORAGE")]
    + [(s, c) for s in ("MCAP", "SQLITE3") for c in ("NONE", "FILE", "MESSAGE")],
)
def test_a_lone_file_a_bag_with_no_metadata_and_a_cut_one(tmp_path, capsys, storage, compression):
    file = record(tmp_path / "bag", storage, compression)
    whole = file.read_bytes()
    assert intact_frames(file) == intact_frames(file.parent) == COUNT
    assert not capsys.readouterr().err

    file.write_bytes(whole[: len(whole) * 3 // 5])
    assert 8 <= intact_frames(file.parent) <= 12
    assert "are intact, and all after them is lost" in capsys.readouterr().err

    if file.suffix == ".mcap":
        file.write_bytes(whole[:-50])
        assert intact_frames(file) == COUNT
        assert "no usable index" in capsys.readouterr().err

    file.write_bytes(whole)
    (tmp_path / "bag/metadata.yaml").unlink()
    assert intact_frames(file.parent) == COUNT
    assert "was not closed properly" in capsys.readouterr().err


def test_split_files_are_read_in_order_up_to_a_tail_of_zeros(tmp_path):
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag/metadata.yaml").touch()
    (tmp_path / "bag/bag_11.mcap").write_bytes(bytes(4096))
    for number, frames in ((9, range(3)), (10, range(3, 6))):
        record(tmp_path / str(number), frames=frames).rename(tmp_path / f"bag/bag_{number}.mcap")
    assert intact_frames(tmp_path / "bag") == 6
    with pytest.raises(LqdmError, match=r"holds no message.*not an MCAP file"):
        intact_frames(tmp_path / "bag/bag_11.mcap")


def test_messages_still_in_sqlites_log_are_read_and_the_bag_is_left_as_it_was(tmp_path):
    file = record(tmp_path / "bag", "SQLITE3", frames=range(2))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        row = (2 * 10**8, bytes(ROS2.serialize_cdr(image(ROS2, 2), IMAGE)))
        database.execute("INSERT INTO messages(topic_id, timestamp, data) VALUES(1, ?, ?)", row)
        dead = shutil.copytree(file.parent, tmp_path / "dead")
    before = {path: path.read_bytes() for path in dead.iterdir()}
    assert intact_frames(dead) == 3
    assert {path: path.read_bytes() for path in dead.iterdir()} == before


def test_a_ros1_bag_reads_directly_and_once_converted_and_a_cut_one_gets_its_cure(tmp_path):
    region = ROS1.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    matrices = (np.zeros(5), np.arange(9.0), np.zeros(9), np.zeros(12))
    info = ROS1.types[INFO](header(ROS1), 120, 160, "plumb_bob", *matrices, 0, 0, region)
    with Ros1Writer(tmp_path / "old.bag") as writer:
        for topic, kind, message in (("image", IMAGE, image(ROS1, 0)), ("/info", INFO, info)):
            connection = writer.add_connection(topic, kind, typestore=ROS1)
            writer.write(connection, 1, ROS1.serialize_ros1(message, kind))
    convert(
        [tmp_path / "old.bag"], tmp_path / "new", "sqlite3", 8, None, "file", None, None, *[()] * 4
    )
    for name in ("old.bag", "new"):
        assert intact_frames(tmp_path / name) == 1
        with open_bag(tmp_path / name) as bag:
            assert next(bag.messages(["/info"]))[2].k.tolist() == list(range(9))
    (tmp_path / "cut.bag").write_bytes((tmp_path / "old.bag").read_bytes()[:9000])
    with pytest.raises(LqdmError, match="rosbag reindex"):
        intact_frames(tmp_path / "cut.bag")
