"""The hazard node and the report node, over DDS."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import world
from live import Live
from PIL import Image
from std_msgs.msg import String
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection3DArray

from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import move_xy, planar_pose
from lqdm_ros.support import messages
from lqdm_ros.support.managed import OK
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
