import json
import math
import re
import subprocess
import sys

import numpy as np
from live import Live
from PIL import Image
from rclpy.serialization import deserialize_message
from rosbags.rosbag2 import Reader
from scipy.spatial import KDTree
from sensor_msgs.msg import CameraInfo
from sensor_msgs.msg import Image as ImageMessage
from tf2_msgs.msg import TFMessage
from tiny import put
from visualization_msgs.msg import MarkerArray

from lqdm_core.common.stamps import nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim.drive import Drive, write_bag
from lqdm_ros.support.subscriptions import LATCHED


def demo(*arguments):
    command = [sys.executable, "-m", "lqdm_ros.demo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_the_demo_steers_round_its_spill_and_its_glass_on_the_starters_masks(tmp_path):
    done = demo("--frames", 8, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    # The spill leaves the image before the bent bracket is corrected. That is worth 13 cm, and
    # the localiser's noise as much again, at the 4 m from which the error is measured.
    assert float(re.search(r"placing error: ([\d.]+) cm", done.stdout)[1]) <= 25
    ghost, gap = re.search(r"glass error: .*?(\d+) cm .*?(\d+) cm", done.stdout).groups()
    assert int(ghost) <= 40
    assert int(gap) <= 75  # the wall's far end leaves the image as it comes into range
    assert float(re.search(r"arrived .* nearer than ([\d.]+) m .*no Nav2", done.stdout)[1]) > 0.1
    assert re.search(r"kind of spill \d+: (coloured|dark)\n", done.stdout)  # it is tea
    assert "frame rate" in done.stdout and Image.open(tmp_path / "demo.gif").n_frames == 8
    assert done.stdout.endswith(f"{tmp_path}/report.html\n")
    assert 'outlined">' in (tmp_path / "report.html").read_text()


def test_the_demo_on_a_folder_maps_each_image_alone_and_lists_bad_files(tmp_path, spill_photo):
    put(tmp_path / "in/a wet.png", spill_photo)
    put(tmp_path / "in/b.jpg", "junk")
    put(tmp_path / "in/c dry.png", np.full((300, 200, 3), 120, np.uint8))
    put(tmp_path / "in/d.png", np.zeros((300, 200, 3), np.uint8))
    done = demo("--input", tmp_path / "in", "--out", tmp_path / "out", "--height", 0.7)
    assert done.returncode == 1 and "b.jpg: not a readable image" in done.stderr
    assert re.search(r"a wet: 0\.\d+ m2 of spill, 1\.[456]\d m ahead", done.stdout)
    assert "d: the image is black" in done.stdout
    assert "c dry: no spill" in done.stdout and "0.7 m high" in done.stdout


def test_replay_gives_the_live_nodes_hazards_to_within_one_cell(lqdm, tmp_path):
    write_bag(tmp_path / "bag", Drive(camera=Camera.from_field_of_view(320, 240, 70)), 6)
    assert lqdm("replay", "bag", "--out", "o")[0] == 0
    hazards = json.loads((tmp_path / "o/hazards.json").read_text())["hazards"]
    (replayed,) = (hazard for hazard in hazards if hazard["layer"] == "liquid")

    kinds = {"/tf": TFMessage, "/camera/camera_info": CameraInfo, "/camera/image_raw": ImageMessage}
    with Reader(tmp_path / "bag") as bag:
        recorded = [
            (c.topic, stamp, deserialize_message(raw, kinds[c.topic]))
            for c, stamp, raw in bag.messages()
            if c.topic in kinds
        ]
    with Live(
        "tf", "camera_info", "image", camera=Drive().camera, mount=Drive().floor_from_camera
    ) as robot:
        robot.simulated = recorded[0][1] - 900 * 10**9  # a dry floor first, until all is connected
        robot.pose = Drive().pose(0)  # or the bag would begin with a leap of odometry
        mapped = set()
        robot.listen_to_costmap(lambda grid: mapped.add(nanoseconds(grid.header.stamp)))
        robot.listen("markers", MarkerArray, LATCHED)
        robot.start("segmentation_node")
        robot.start("hazard_node", use_sim_time=True, stale_after=60, spill_margin=0.0)
        robot.play(5, "hazard_cloud")
        robot.sends.clear()
        topics = {"/camera/camera_info": "camera_info", "/camera/image_raw": "image", "/tf": "/tf"}
        for topic, stamp, message in recorded:
            robot.simulated = stamp - 100_000_000 + 1  # never the stamp itself, which marks a mask
            robot.tick()
            robot.until(lambda stamp=stamp: max(mapped) > stamp - 10 * 10**9, "the node's clock")
            robot.publish(topics[topic], message)
            if topic.endswith("image_raw"):
                robot.until(lambda stamp=stamp: stamp in mapped, "the frame", 120)
        area = len(robot.marks()) * 0.05**2

        def final_outlines():
            """A spill keeps its area as it is corrected, so its centre must match too."""
            markers = robot.last["markers"].markers
            centres = [m.pose.position for m in markers if m.ns == "liquid/label"]
            is_final = any(math.dist((c.x, c.y), robot.marks().mean(0)) < 1e-3 for c in centres)
            outlines = [marker for marker in markers if marker.ns == "liquid" and is_final]
            return [m for m in outlines if abs(float(m.text.split()[-2]) - area) < 0.001]

        def let_time_pass():  # the markers go out on a timer
            robot.simulated += 50_000_000
            robot.tick()

        (outline, *_) = robot.until(final_outlines, "the last frame's markers", 60, let_time_pass)
        live = np.array([(point.x, point.y) for point in outline.points])
    assert abs(area - replayed["area"]) <= 0.01
    assert KDTree(replayed["outline"]).query(live)[0].max() <= 0.0501


def test_the_benchmark_measures_every_part(lqdm, tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "29")  # the benchmark picks another, which this undoes
    arguments = ("--frames", 1, "--km", 0, "--seconds", 2, "--size", "160x120", "--json", "b.json")
    status, text = lqdm("benchmark", "--model", tiny_model, *arguments)
    assert status == 0, text
    result = json.loads((tmp_path / "b.json").read_text())
    assert result["inference"].keys() == {"dry floor", "spill in view"}
    assert result["map"]["last tenth"]["cells"] > 100
    nodes = result["nodes"]["last third"]
    # Each figure is read from its node: a name that the node does not report reads as 0.
    assert all(nodes[name] > 0 for name in ("inference_ms", "hazard_ms", "input_hz"))
    assert 0 < nodes["costmaps_hz"] <= 30  # the camera's rate: a grid of the timer's is not counted
    assert nodes["segmentation_node_mb"] > nodes["hazard_node_mb"] > 50
