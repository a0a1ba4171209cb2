"""Each test plants faults in a live system, and the doctor must name them."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import world
from geometry_msgs.msg import Twist
from live import Live, only
from PIL import Image
from rclpy.qos import qos_profile_sensor_data

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, camera_mount
from lqdm_ros.support import messages


@pytest.fixture
def robot():
    with Live("tf", "camera_info", "image") as live:
        yield live


@pytest.fixture
def doctor(robot, lqdm):
    def examine(*arguments):
        with ThreadPoolExecutor() as pool:
            future = pool.submit(
                lqdm, "doctor", "--namespace", robot.namespace, "--seconds", 1.5, *arguments
            )
            robot.wait(future.done)
        status, text = future.result()
        faults = "\n".join(line for line in text.splitlines() if line.startswith("FAULT"))
        assert status == bool(faults), text
        return faults, text

    return examine


def test_a_healthy_system_passes_and_its_grid_lies_on_the_floor(
    robot, doctor, tiny_model, tmp_path
):
    robot.start("segmentation_node", **only(tiny_model), threads=1)
    robot.start("hazard_node", stale_after=60, pose_wait=10)
    robot.says("hazard_node", "mapping")
    robot.says("segmentation_node", "segmenting")
    faults, text = doctor()
    assert not faults and ("no CUDA" in text) != torch.cuda.is_available()
    assert "masks of liquid\n" in text and "no floor masks" in text
    assert "NOTHING WILL STOP THE ROBOT" in text
    picture = np.asarray(Image.open(tmp_path / "out/doctor.png")).astype(int)
    drawn = picture[:, 100, 0] - picture[:, 100, 2] > 120
    for metres in (1, 2):  # the rows where the renderer has the floor that far ahead
        rays = robot.camera.pixel_rays.reshape(240, 320, 3)[:, 100] @ world.MOUNT[:3, :3].T
        row = np.abs(
            rays[:, 0]
            * robot.view.depth[:, 100]
            / robot.camera.pixel_rays.reshape(240, 320, 3)[:, 100, 2]
            - metres
        ).argmin()
        assert drawn[row - 1 : row + 2].any()
    assert drawn.mean() < 0.15


def test_a_namespaced_robots_own_tf_is_found(robot, doctor):
    robot.tf = f"{robot.namespace}/tf"
    robot.mount(camera_mount(1.23, 30))
    assert "the camera is 1.23 m above" in doctor()[1]


def test_each_of_several_cameras_is_checked(robot, doctor, tmp_path):
    robot.prefixes = ["front/"]
    robot.start("hazard_node", cameras=["front", "rear"])
    robot.start("guard_node")
    robot.says("guard_node", "stopped")
    faults, text = doctor()
    assert "front: the camera is 0.80 m above" in text and "it has no footprint" in faults
    assert "rear/segmentation_node is not running" in faults and "rear: no images" in faults
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["doctor_front.png"]


def test_in_the_wrong_namespace_it_names_the_right_one(robot, doctor):
    robot.start("hazard_node")
    robot.says("hazard_node", "stopped")
    assert f"or give --namespace {robot.namespace}" in doctor("--namespace", "elsewhere")[0]


def test_a_black_image_is_a_fault(robot, doctor):
    robot.spoil = lambda photo: photo * 0
    assert "the camera is blind" in doctor()[0]


@pytest.mark.parametrize(("pose_wait", "is_late"), [(0.5, True), (10, False)])
def test_late_tf_is_judged_by_the_nodes_own_pose_wait(robot, doctor, pose_wait, is_late):
    robot.sends.remove("tf")
    robot.extras = [lambda stamp: robot.move(stamp - 2 * SECOND, robot.pose)]
    robot.start("hazard_node", pose_wait=pose_wait)
    robot.says("hazard_node", "stopped")
    assert ("behind the images" in doctor()[0]) == is_late


def test_no_images_no_calibration_no_nodes_and_no_subscriber(robot, doctor):
    robot.sends = {"tf"}
    for subscription in list(robot.node.subscriptions):
        robot.node.destroy_subscription(subscription)
    faults, _ = doctor()
    for words in (
        "image: nothing publishes it",
        "no calibration",
        "hazard_node is not running",
        "no subscriber",
    ):
        assert words in faults


def test_mismatched_qos_and_a_node_on_the_wrong_clock(robot, doctor, tiny_model):
    robot.qos["image"] = qos_profile_sensor_data
    forced = {f"qos_overrides.{robot.namespace}/image.subscription.reliability": "reliable"}
    robot.start("segmentation_node", **only(tiny_model), use_sim_time=True, **forced)
    robot.says("segmentation_node", "no images")
    faults, _ = doctor()
    assert "mismatched QoS" in faults and "use_sim_time:=false" in faults


def test_simulated_images_against_a_node_on_wall_time(robot, doctor):
    robot.simulated = 50 * SECOND
    robot.start("hazard_node", floor_frame="base_link")
    robot.says("hazard_node", "stopped")
    faults, _ = doctor()
    assert "use_sim_time:=true" in faults and "the frame 'base_link' is not in TF" in faults


def test_an_unknown_encoding_a_zero_calibration_and_a_missing_frame(robot, doctor):
    def send(stamp):
        head = messages.header(stamp, "lens")
        info = messages.camera_info(robot.camera, head)
        info.k, info.p = np.zeros(9), np.zeros(12)
        robot.publish("camera_info", info)
        robot.publish("image", messages.image(robot.photo(), "cmyk8", head))

    robot.sends, robot.extras = {"tf"}, [send]
    faults, _ = doctor()
    for words in ("unknown encoding 'cmyk8'", "uncalibrated", "the frame 'lens' is not in TF"):
        assert words in faults


def test_a_calibration_of_another_size_is_a_fault(robot, doctor):
    robot.photo()
    robot.camera = replace(robot.camera, cx=2 * robot.camera.cx, cy=2 * robot.camera.cy)
    assert "K is of another size" in doctor()[0]


@pytest.mark.parametrize(
    ("mount", "words"),
    [
        (world.MOUNT @ BODY_FROM_OPTICAL.T, "not an optical frame"),
        (camera_mount(0.8, -35), "cannot see the floor"),
    ],
    ids=["body frame", "looking up"],
)
def test_a_wrong_mounting(robot, doctor, mount, words):
    robot.mount(mount)
    assert words in doctor()[0]


def test_the_guards_wiring_is_checked_and_the_blind_zone_and_top_speed_are_given(robot, doctor):
    robot.camera, robot.sends = Camera.from_field_of_view(320, 240, 70), {*robot.sends, "liquid"}
    robot.look(world.scene())
    robot.start("hazard_node")
    robot.start("guard_node", deceleration=1.0, robot_radius=0.22)
    robot.publish("cmd_vel_out", Twist())
    robot.says("guard_node", "passing")
    faults, text = doctor()
    assert f"nothing publishes {robot.namespace}/cmd_vel_in" in faults and "no base" in faults
    assert "simulated_robot also publishes" in faults
    blind = 0.8 / np.tan(np.radians(22) + np.arctan(0.75 * np.tan(np.radians(35))))
    assert float(re.search(r"floor shows from ([\d.]+) m", text)[1]) == pytest.approx(
        blind, abs=0.02
    )
    found = re.search(
        r"speed: ([\d.]+) m/s, .* 2.5 m, .* 1 m/s2 and a measured .* ([\d.]+) s", text
    )
    speed, latency = map(float, found.groups())
    assert speed * (0.2 + 2 * latency + 0.13) + speed**2 / 2 == pytest.approx(2.5 - 0.22, abs=0.06)

    robot.node.destroy_publisher(robot._publishers.pop("cmd_vel_out"))
    robot.publish("cmd_vel_in", Twist())
    robot.listen("cmd_vel_out", Twist)
    faults, text = doctor()
    assert "cmd_vel" not in faults and "through the guard to simulated_robot" in text
