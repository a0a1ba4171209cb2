"""The hazard node and the report node, over DDS."""

import json
from datetime import datetime
from pathlib import Path

import chromium
import numpy as np
import world
from alert_server import SECRET, AlertServer
from live import Live
from nav_msgs.msg import OccupancyGrid
from PIL import Image
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import String
from std_srvs.srv import Trigger
from storeys import walls
from vision_msgs.msg import Detection3DArray

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_core.tools.cli.report import write_report
from lqdm_ros.support import messages
from lqdm_ros.support.managed import OK, WARN
from lqdm_ros.support.subscriptions import LATCHED

SPILL, MAP_FROM_ODOM = world.spill(), planar_pose(5, 5, 1)
FIELDS = {
    "format_version",
    "event",
    "id",
    "layer",
    "time",
    "site",
    "frame",
    "centre",
    "area",
    "photo",
}


def test_a_spill_and_a_pane_are_listed_and_reported_once_though_both_nodes_are_killed():
    with Live("tf", "camera_info", "image", "floor", "glass", "liquid") as robot:
        lines, links = [], {("map", "odom"): MAP_FROM_ODOM}
        robot.simulated = 1_900_000_000 * SECOND
        robot.extras = [lambda stamp: robot.publish("/tf", messages.transforms(stamp, links))]
        robot.listen(
            "events", String, messages.LATCHED_LOG, lambda message: lines.append(message.data)
        )
        robot.listen("hazards", Detection3DArray, LATCHED)

        def start():
            robot.status.clear()
            for node in ("report_node", "hazard_node"):
                robot.start(node, use_sim_time=True)
            robot.until(lambda: len(robot.status) == 2, "the nodes", 120)
            robot.says("report_node", "reporting", OK)
            robot.play(3, "hazard_cloud")

        start()
        robot.look(world.scene(SPILL, world.pane((3, -1), (3, 1))))
        robot.wait(
            lambda: len(lines) == 2 and len(robot.last["hazards"].detections) == 2, "reports"
        )
        spill, pane = robot.last["hazards"].detections
        place, true_centre = (
            spill.bbox.center.position,
            move_xy(MAP_FROM_ODOM, np.array(SPILL.centre)),
        )
        assert robot.last["hazards"].header.frame_id == "map"
        assert np.hypot(*(true_centre - (place.x, place.y))) < 0.06
        assert [result.hypothesis.class_id for result in pane.results] == ["glass", "stuff"]
        np.testing.assert_allclose(sorted((pane.bbox.size.x, pane.bbox.size.y)), (0.1, 2), atol=0.2)

        for node in ("report_node", "hazard_node"):
            robot.kill(node)
        robot.look(world.scene(), world.pose(yaw=np.pi))
        start()
        assert robot.call("clear_spills", Trigger).success
        robot.wait(
            lambda: len(lines) == 3 and len(robot.last["hazards"].detections) == 1, "its end"
        )

        folder = Path(robot.ros_home, "lqdm_ros", robot.namespace.strip("/"), "reports")
        assert (folder / "events.jsonl").read_text().splitlines() == lines
        appeared, cleared = (e for e in map(json.loads, lines) if e["layer"] == "liquid")
        assert appeared.keys() >= FIELDS and datetime.fromisoformat(appeared["time"]).year == 2030
        assert (cleared["event"], str(cleared["id"])) == ("cleared", spill.id)
        assert Image.open(folder / appeared["photo"]).width >= 360


def static_map(storey):
    grid = OccupancyGrid(header=messages.header(0, "map"), data=walls(storey).ravel().tolist())
    grid.info.width = grid.info.height = 300
    grid.info.resolution = 0.1
    return grid


def test_spills_on_two_storeys_reach_the_page_and_a_server_that_goes_down_and_comes_back(tmp_path):
    sends = "tf", "camera_info", "image", "floor", "glass", "liquid"
    with AlertServer() as server, Live(*sends) as robot:
        lines, links = [], {("map", "odom"): MAP_FROM_ODOM}
        robot.simulated = robot.now() - 600 * SECOND
        robot.extras = [lambda stamp: robot.publish("/tf", messages.transforms(stamp, links))]
        robot.listen("events", String, messages.LATCHED_LOG, lines.append)
        robot.publish("/map", static_map(1), LATCHED)
        notify = tmp_path / "notify.conf"
        notify.write_text(server.url)
        parameters = {"use_sim_time": True, "robot": "amr-1", "notify": str(notify)}
        robot.start("report_node", **parameters)
        robot.start("hazard_node", use_sim_time=True, site="Ground")
        robot.until(lambda: len(robot.status) == 2, "the nodes", 120)
        robot.says("report_node", "reporting", OK)
        robot.look(world.scene(SPILL))
        robot.wait(lambda: server.messages, "the first alert")

        server.is_up = False
        robot.look(world.scene(), world.pose(yaw=np.pi))
        robot.play(3)
        site = Parameter("site", value="Mezzanine").to_parameter_msg()
        robot.call(
            "hazard_node/set_parameters", SetParameters, SetParameters.Request(parameters=[site])
        )
        robot.publish("/map", static_map(2), LATCHED)
        robot.play(3)
        robot.look(world.scene(world.spill(-2)), world.pose(yaw=np.pi))
        robot.wait(lambda: len(lines) == 2, "the second spill")
        robot.look(world.scene(), world.pose(yaw=1.6))  # or, once cleared, it is marked again
        robot.says("report_node", "alerts are waiting", WARN)
        said = robot.processes["report_node"].output() + str(robot.status)
        assert server.dropped and "alerts are waiting" in said and SECRET not in said
        robot.kill("report_node")
        server.is_up = True
        robot.start("report_node", **parameters)
        robot.wait(lambda: len(server.messages) == 2, "the alert that waited", 120)
        write_report(Path(robot.ros_home, "lqdm_ros", robot.namespace[1:]), tmp_path / "page.html")
        assert robot.call("clear_spills", Trigger).success
        robot.wait(lambda: len(server.messages) == 3, "the ends")

    for message, name in zip(server.messages, ("Ground", "Mezzanine"), strict=False):
        assert f"Where: {name}, at" in message["message"] and message["attachments"]
    assert server.titles[2] == "2 spills ended"
    with chromium.launch() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        assert page.inner_text("h1") == "2 open spills" and "amr-1" in page.inner_text("header")
        assert page.locator(".site h2").all_inner_texts() == ["Ground 1 open", "Mezzanine 1 open"]
        numbers = page.locator(".map .pin").all_inner_texts()
        assert server.titles[:2] == [f"Spill {number} needs cleaning up" for number in numbers]
        assert page.locator(".card img").count() == page.locator(".map use").count() == 2
