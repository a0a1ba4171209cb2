import io
import threading
from array import array

import numpy as np
import pytest
import world
from diagnostic_msgs.msg import DiagnosticArray
from live import Live, only
from nav_msgs.msg import OccupancyGrid
from PIL import Image as NamedImage
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from tiny import LQDM_HEADS, save_tiny, tiny_network, tiny_spec
from vision_msgs.msg import LabelInfo

from lqdm_core import Segmenter
from lqdm_core.common.media.frames import decode_mask
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.segmentation.models.model_file import save_model
from lqdm_ros.support import messages
from lqdm_ros.support.image_subscription import NewestWorker
from lqdm_ros.support.managed import ERROR, OK
from lqdm_ros.support.subscriptions import LATCHED

NODE = "segmentation_node"


@pytest.fixture
def robot():
    with Live("image") as live:
        live.listen("liquid/mask", Image)
        yield live


def test_both_models_publish_all_five_topics_with_the_images_header(
    robot, tiny_model, tiny_glass_model
):
    robot.start(NODE, **only(tiny_model) | {"glass_model": str(tiny_glass_model)}, device="cpu")
    topics = [
        f"{layer}/{name}"
        for layer in ("liquid", "glass")
        for name in ("mask", "confidence", "overlay", "boundary")
    ]
    for topic in topics[1:]:
        robot.listen(topic, Image)
    stamps = []
    robot.extras.append(stamps.append)
    robot.wait(lambda: all(topic in robot.last for topic in topics))
    for topic in topics:
        message = robot.last[topic]
        assert (message.width, message.height, message.header.frame_id) == (320, 240, robot.frame)
        assert message.encoding == ("rgb8" if "overlay" in topic else "mono8")
        assert nanoseconds(message.header.stamp) in stamps
    expected = Segmenter.load(tiny_model, "cpu")(robot.photo()).labels
    assert (decode_mask(robot.last["liquid/mask"]) == expected).mean() > 0.99

    robot.listen("glass/label_info", LabelInfo, LATCHED)  # late, and so only if it is latched
    info = robot.wait(lambda: robot.last.get("glass/label_info"))
    assert [(c.class_id, c.class_name) for c in info.class_map] == [
        (0, "background"),
        (1, "things"),
        (2, "stuff"),
    ]


def test_one_file_of_three_masks_gives_all_three_layers_and_the_clean_floor(robot, tmp_path):
    model = save_tiny(tmp_path / "trio.safetensors", LQDM_HEADS)
    robot.sends |= {"tf", "camera_info"}
    robot.listen("clean_floor", OccupancyGrid)
    robot.listen("floor/label_info", LabelInfo, LATCHED)
    for layer in ("glass", "floor"):
        robot.listen(f"{layer}/mask", Image)
    robot.start(NODE, **{f"{layer}_model": str(model) for layer in ("liquid", "glass", "floor")})
    robot.start("hazard_node", stale_after=60)
    robot.wait(
        lambda: {"clean_floor", "floor/label_info", "floor/mask", "glass/mask"} <= robot.last.keys()
    )
    expected = Segmenter.load(model, "cpu")(robot.photo())
    for layer, labels in (("glass", expected.glass), ("floor", expected.floor)):
        assert (decode_mask(robot.last[f"{layer}/mask"]) == labels).mean() > 0.99
    assert [c.class_name for c in robot.last["floor/label_info"].class_map] == [
        "background",
        "floor",
    ]


def test_a_rolled_rectified_camera_needs_nothing_set_and_a_blind_or_frozen_one_is_named(tiny_model):
    with Live("tf", "camera_info", mount=camera_mount(0.8, 22, 180)) as robot:

        def send(stamp):
            picture = messages.image(
                robot.spoil(robot.photo()), "rgb8", messages.header(stamp, robot.frame)
            )
            robot.publish("image_rect", picture)

        robot.simulated, robot.extras = 500 * SECOND, [send]
        robot.listen("liquid/mask", Image)
        robot.listen("picture_info", DiagnosticArray)
        robot.start(NODE, ("image:=image_rect",), **only(tiny_model))
        robot.start("hazard_node", use_sim_time=True, stale_after=10)
        robot.wait(lambda: robot.value(NODE, "quarter_turns") == "2")
        robot.play(3, "liquid/mask")
        upright = Segmenter.load(tiny_model, "cpu")(robot.photo()[::-1, ::-1].copy()).labels
        assert (decode_mask(robot.last["liquid/mask"])[::-1, ::-1] == upright).mean() > 0.99
        assert messages.read_picture_info(robot.last["picture_info"]).rectified

        robot.says("hazard_node", "mapping", OK)
        robot.spoil = lambda photo: photo * 0
        for node in (NODE, "hazard_node"):
            robot.says(node, "the camera is blind: the image is black", ERROR)
        robot.spoil = lambda photo: photo
        robot.says("hazard_node", "mapping", OK)
        robot.pose = world.pose(0.3)
        robot.says("hazard_node", "the camera is frozen", ERROR)


def test_it_follows_the_camera_from_best_effort_to_reliable_1080p_to_compressed(robot, tiny_model):
    def unplug():
        robot.node.destroy_publisher(robot._publishers.pop("camera"))

    def send(make, topic="camera", qos=2):
        robot.extras = [lambda stamp: robot.publish(topic, make(messages.header(stamp, "c")), qos)]

    def mask_is(width):
        robot.wait(lambda: "liquid/mask" in robot.last and robot.last["liquid/mask"].width == width)

    robot.sends.clear()
    robot.start(NODE, ("image:=camera",), **only(tiny_model))
    robot.says(NODE, "nothing publishes it", ERROR)
    send(lambda head: messages.image(robot.photo(), "bgr8", head), qos=qos_profile_sensor_data)
    mask_is(320)
    unplug()
    send(lambda head: messages.image(np.zeros((1080, 1920, 3), np.uint8), "rgb8", head))
    mask_is(1920)
    robot.wait(lambda: float(robot.value(NODE, "input_rate_hz")) > 0)
    unplug()
    png = io.BytesIO()
    NamedImage.fromarray(robot.photo()[:, :200]).save(png, "PNG")
    send(
        lambda head: CompressedImage(header=head, format="jpeg", data=array("B", png.getvalue())),
        "camera/compressed",
    )
    mask_is(200)


def test_qos_can_be_overridden(robot, tiny_model):
    topic = f"{robot.namespace}/image"
    robot.start(
        NODE,
        **only(tiny_model),
        **{f"qos_overrides.{topic}.subscription.reliability": "best_effort"},
    )
    robot.play(20, "liquid/mask")
    (subscription,) = robot.node.get_subscriptions_info_by_topic(topic)
    assert subscription.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT


def test_it_survives_a_thousand_malformed_frames_and_then_segments_a_good_one(robot, tiny_model):
    robot.start(NODE, **only(tiny_model))
    robot.play(15, "liquid/mask")
    rng = np.random.default_rng(0)

    def malformed():
        encoding = str(rng.choice(["rgb8", "yuyv", "nv12", "bayer_rggb16", "32FC1", "", "h264"]))
        height, width, step = rng.choice([0, 9, 640, 2**32 - 1], 3).tolist()
        data = array("B", rng.bytes(int(rng.integers(0, 80))))
        robot.publish(
            "image", Image(height=height, width=width, step=step, encoding=encoding, data=data)
        )
        robot.spin(0.002)

    robot.until(
        lambda: int(robot.value(NODE, "dropped") or 0) >= 1000, "1000 drops", 120, malformed, 0
    )
    assert robot.status[NODE].level == ERROR and "frames are dropped" in robot.status[NODE].message
    robot.last.pop("liquid/mask")
    robot.wait(lambda: robot.last.get("liquid/mask"))


def test_only_the_newest_frame_is_worked_on():
    done, started, release, finished = [], threading.Event(), threading.Event(), threading.Event()

    def work(item):
        started.set()
        release.wait()
        done.append(item)
        if item == 30:
            finished.set()

    worker = NewestWorker(work)
    worker.offer(0)
    assert started.wait(30)
    for item in range(1, 31):
        worker.offer(item)
    release.set()
    assert finished.wait(30) and done == [0, 30]
    worker.stop()


@pytest.mark.parametrize(("parameters", "rate"), [({}, 10), ({"max_rate": 2.0}, 2)])
def test_a_fast_camera_is_segmented_no_faster_than_max_rate(robot, tiny_model, parameters, rate):
    robot.start(NODE, **only(tiny_model), **parameters, device="cpu")
    robot.play(1, "liquid/mask")
    stamps = []
    robot.listen("picture_info", DiagnosticArray, also=lambda m: stamps.append(m.header.stamp))
    robot.until(lambda: len(stamps) > 2 * rate + 2, "masks", 90, robot.tick, period=0.02)
    # A slow machine only lowers the count. A frame may be older than its turn, by one interval.
    seconds = (nanoseconds(stamps[-1]) - nanoseconds(stamps[0])) / SECOND
    assert len(stamps) - 1 <= rate * seconds + 2


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"liquid_model": "gone.safetensors"}, "no model file at 'gone.safetensors'"),
        ({"device": "cuda:63"}, "device 'cuda:63' was asked for"),
    ],
)
def test_a_bad_start_gets_one_message_and_a_non_zero_exit(robot, parameters, words):
    process = robot.start(NODE, **parameters)
    assert process.popen.wait(120) == 1
    assert words in process.output() and "Traceback" not in process.output()


def test_nan_from_the_model_gives_no_mask_stops_the_cloud_and_is_named(robot, tmp_path):
    spec = tiny_spec()
    spec.preprocessing.mean, spec.preprocessing.std = (128 / 255,) * 3, (1e-38,) * 3
    # Finite on the grey frame that warms it up, and overflowing on any other.
    save_model(tmp_path / "nan.safetensors", spec, tiny_network(spec))
    robot.sends |= {"tf", "camera_info"}
    robot.start_perception(**only(tmp_path / "nan.safetensors"))
    robot.says(NODE, "NaN", ERROR)
    robot.says("hazard_node", "the cloud is stopped", ERROR)
    assert not robot.counts["liquid/mask"] and not robot.counts["hazard_cloud"]


def test_the_starter_finds_a_spill_and_a_killed_node_stops_the_cloud_until_it_is_back():
    spill = world.spill(1.6)
    with Live(
        "tf", "camera_info", "image", camera=Camera.from_field_of_view(320, 240, 70)
    ) as robot:
        robot.look(world.scene(spill))
        # On simulated time, so that only the test, and never a slow machine, makes masks stale.
        robot.simulated = 500 * SECOND
        robot.start(NODE)
        robot.start("hazard_node", use_sim_time=True, stale_after=60)
        robot.wait(lambda: robot.marked_at(spill.centre, within=0.1) and len(robot.cloud_marks()))
        robot.kill(NODE)
        robot.play(2, "/diagnostics")
        robot.simulated += 100 * SECOND
        robot.says("hazard_node", "no fresh mask", ERROR)
        robot.assert_cloud_stopped()
        assert robot.marked_at(spill.centre, within=0.1)
        robot.start(NODE)
        robot.says("hazard_node", "mapping", OK)
        robot.play(3, "hazard_cloud")
