import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from unsteady import SMALL, UnsteadyDrive, hall

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, invert, planar_pose, rigid, separation
from lqdm_ros.demo.robot import CAMERA_FRAME, Robot
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED


def test_a_live_drive_mends_the_joint_that_holds_the_camera(lqdm, tmp_path):
    drive = UnsteadyDrive(hall(), SMALL, off=(0, 3, 0), seconds=8, bracket=planar_pose(0.3, 0))
    photos = [drive.photo(time) for time in drive.times]
    floor_from_base = rigid((0, 0, 0.1), Rotation.identity())
    link_from_camera = planar_pose(0, 0.015) @ BODY_FROM_OPTICAL
    links = {
        ("base_footprint", "base_link"): floor_from_base,
        ("base_link", "camera_link"): invert(floor_from_base)
        @ drive.urdf
        @ invert(link_from_camera),
        ("camera_link", CAMERA_FRAME): link_from_camera,
    }
    with Robot("/weaver") as robot, ThreadPoolExecutor() as background:

        def show(index):
            stamp = drive.stamp(drive.times[index])
            for each in range(stamp - SECOND // 5, stamp, SECOND // 20):
                robot.move(each, drive.odometry(each))
            head = messages.header(stamp, CAMERA_FRAME)
            robot.publish("camera_info", messages.camera_info(drive.camera, head))
            robot.publish("image", messages.image(photos[index], "rgb8", head), 50)

        robot.tf = "/weaver/tf"
        robot.publish("tf_static", messages.transforms(0, links), LATCHED)
        show(0)
        options = "--seconds", 5, "--image", "/weaver/image", "--json", "found.json"
        result = background.submit(lqdm, "calibrate", *options)
        topics = ["/weaver/image", "/weaver/tf", "/weaver/tf_static", "/weaver/camera_info"]
        robot.until(lambda: result.done() or all(map(robot.node.count_subscribers, topics)), "it")
        robot.spin(0.5)
        for index in range(1, len(photos)):
            show(index)
            robot.spin(0.03)
        status, printed = result.result()
    assert status == 0, printed
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["tilt"] == pytest.approx(28, abs=0.5)
    assert (found["parent"], found["child"]) == ("base_link", "camera_link")
    xyz, rpy = (np.array(text.split(), float) for text in re.findall('"(.+?)"', found["origin"]))
    mended = floor_from_base @ rigid(xyz, Rotation.from_euler("xyz", rpy)) @ link_from_camera
    distance, angle = separation(mended, drive.mounting)
    assert distance < 0.03 and np.degrees(angle) < 1
