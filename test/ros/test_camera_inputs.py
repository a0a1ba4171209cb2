"""Cameras as drivers really publish them, through the real nodes."""

import os
import signal
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rclpy
import world
from diagnostic_msgs.msg import DiagnosticArray
from live import Live, only
from rclpy.qos import qos_profile_sensor_data
from recordings import encoded
from sensor_msgs.msg import CompressedImage, Image

from lqdm_core.common.media.photos import jpeg
from lqdm_core.common.stamps import nanoseconds
from lqdm_ros.support import messages
from lqdm_ros.support.image_subscription import receive_large_frames
from lqdm_ros.support.managed import ERROR, OK, WARN

NODE = "segmentation_node"


def test_each_kind_of_video_is_joined_between_key_frames(tiny_model):
    foxglove = pytest.importorskip("foxglove_msgs.msg")
    ffmpeg = pytest.importorskip("ffmpeg_image_transport_msgs.msg")
    kinds = {
        "image/h264": lambda head, data: CompressedImage(header=head, format="h264", data=data),
        "image/foxglove": lambda head, data: foxglove.CompressedVideo(
            timestamp=head.stamp, frame_id=head.frame_id, format="h264", data=data
        ),
        "image/ffmpeg": lambda head, data: ffmpeg.FFMPEGPacket(
            header=head, encoding="hevc_nvenc", data=data
        ),
    }
    with Live() as robot:
        robot.listen("liquid/mask", Image)
        robot.start(NODE, **only(tiny_model))
        for (topic, make), width in zip(kinds.items(), (96, 128, 160), strict=True):
            codec = "libx265" if "ffmpeg" in topic else "libx264"
            packets, stamps = encoded([robot.photo()[:, :width].copy()] * 4, codec), []

            def send(stamp, topic=topic, make=make, packets=packets, stamps=stamps):
                stamps.append(stamp)
                data = array("B", packets[len(stamps) % 4][1])
                robot.publish(topic, make(messages.header(stamp, "lens"), data))

            robot.extras = [send]
            robot.wait(lambda w=width: getattr(robot.last.get("liquid/mask"), "width", 0) == w)
            header = robot.last["liquid/mask"].header
            assert nanoseconds(header.stamp) in stamps and header.frame_id == "lens"


def test_video_in_image_messages_loses_no_packet_of_a_burst(tiny_model):
    with Live() as robot:
        packets = [array("B", data) for _, data in encoded([robot.photo()] * 8, key_every=8)]
        stamps = []

        def send(count):
            for data in packets[:count]:
                stamps.append(robot.now())
                head = messages.header(stamps[-1], "lens")
                robot.publish("image", Image(header=head, encoding="h264", data=data))

        robot.extras = [lambda _: send(1)]
        robot.listen("picture_info", DiagnosticArray)
        node = robot.start(NODE, **only(tiny_model)).popen
        robot.play(1, "picture_info")
        robot.play(2, "/diagnostics")
        node.send_signal(signal.SIGSTOP)
        send(8)
        node.send_signal(signal.SIGCONT)
        last = robot.last
        robot.until(lambda: nanoseconds(last["picture_info"].header.stamp) == stamps[-1])


def test_raw_frames_arrive_and_lost_ones_get_a_remedy_and_then_the_compressed_topic(tiny_model):
    vga = np.random.default_rng(0).integers(90, 99, (480, 640, 3), np.uint8)
    with Live("camera_info") as robot:

        def send_raw(stamp):
            frame = messages.image(vga, "rgb8", messages.header(stamp, robot.frame))
            robot.publish("image", frame, qos_profile_sensor_data)

        def send_jpeg(stamp):
            head, data = messages.header(stamp, robot.frame), array("B", jpeg(vga))
            robot.publish("image/compressed", CompressedImage(header=head, data=data))

        robot.extras = [send_raw]
        robot.listen("picture_info", DiagnosticArray)
        robot.start(NODE, **only(tiny_model))
        robot.play(10, "picture_info")
        if int(Path("/proc/sys/net/core/rmem_max").read_text()) > 2 * vga.nbytes:
            robot.extras, before = [], robot.counts["picture_info"]
            for count in range(1, 11):  # every one, each sent only once
                send_raw(robot.now())
                robot.until(lambda n=count: robot.counts["picture_info"] >= before + n, timeout=20)

        robot.extras = []
        robot.says(NODE, "none arrive from its publisher", ERROR)
        assert any(line in robot.status[NODE].message for line in ("sysctl -w", "export FAST"))
        robot.extras = [send_jpeg]
        robot.says(NODE, "segmenting", OK)
        assert robot.value(NODE, "image_topic").endswith("image/compressed")


@pytest.mark.parametrize(("distro", "name"), [("jazzy", "FASTRTPS"), ("kilted", "FASTDDS")])
def test_the_profile_goes_in_the_variable_that_this_fast_dds_reads(monkeypatch, distro, name):
    monkeypatch.setattr(os, "environ", {"ROS_DISTRO": distro})
    receive_large_frames()
    assert "<receiveBufferSize>" in Path(os.environ[f"{name}_DEFAULT_PROFILES_FILE"]).read_text()
    assert len(os.environ) == 2


def test_a_large_frame_is_reduced_for_the_hazard_node_and_for_no_one_else(tiny_model):
    with Live("image") as robot:
        robot.spoil = lambda photo: photo.repeat(4, axis=0).repeat(4, axis=1)
        robot.qos["image"], widths = 1, []
        taker = rclpy.create_node("hazard_node", context=robot.node.context)
        robot.callback(taker.destroy_node)
        robot.node.executor.add_node(taker)
        topic = f"{robot.namespace}/liquid/mask"
        taker.create_subscription(Image, topic, lambda mask: widths.append(mask.width), 1)
        process = robot.start(NODE, **only(tiny_model))
        robot.wait(lambda: 640 in widths)
        robot.listen("liquid/mask", Image)
        robot.wait(lambda: widths[-1] == 1280)
        libraries = Path(f"/proc/{process.popen.pid}/maps").read_text()
        assert "/cv2" in libraries and "/av/" not in libraries and "heif" not in libraries


def test_no_stamps_are_made_up_for_and_a_calibration_that_cannot_be_true_is_named(tiny_model):
    with Live("tf", "camera_info") as robot:

        def send(_):
            head = messages.header(0, robot.frame)
            robot.publish("image", messages.image(robot.spoil(robot.photo()), "rgb8", head))

        robot.extras = [send]
        robot.start(NODE, **only(tiny_model))
        robot.start("hazard_node", stale_after=60)
        robot.says("hazard_node", "mapping", OK)
        robot.says(NODE, "no stamps", WARN)
        robot.spoil = lambda photo: photo[30:-30]
        robot.says("hazard_node", "320 x 180, and the calibration is of another shape", ERROR)
        robot.spoil = lambda photo: photo
        robot.camera = replace(world.PLUMB_BOB, fx=115, fy=116, cx=81, cy=59)
        robot.says("hazard_node", "principal point (81, 59) is far from the middle", ERROR)
        robot.assert_cloud_stopped()
