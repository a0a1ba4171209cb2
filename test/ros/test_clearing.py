"""An operator clears one hazard, or one region, over DDS."""

import numpy as np
import world
from geometry_msgs.msg import Point, Point32, PointStamped, Polygon, PolygonStamped
from live import Live
from std_msgs.msg import Header, Int32
from visualization_msgs.msg import MarkerArray

from lqdm_ros.support.subscriptions import LATCHED

ON_ROBOT = Header(frame_id="base_footprint")


def test_each_way_clears_what_it_names_and_a_bad_request_clears_nothing():
    spills = [world.spill(2.2, y, 0.35) for y in (-0.9, -0.3, 0.3, 0.9)]
    with Live("tf", "camera_info", "liquid") as robot:
        robot.listen("markers", MarkerArray, LATCHED)
        robot.look(world.scene(*spills))
        robot.start("hazard_node")

        def marked():
            marks = robot.marks()
            return [bool((np.hypot(*(marks - s.centre).T) < 0.2).any()) for s in spills]

        def ask(topic, message, answer):
            if topic not in robot._publishers:
                robot._publishers[topic] = robot.node.create_publisher(type(message), topic, 1)
            robot.wait(robot._publishers[topic].get_subscription_count)
            robot.publish(topic, message)
            robot.wait(
                lambda: answer in (robot.value("hazard_node", "last_clearing") or ""), answer
            )

        robot.wait(lambda: all(marked()))
        robot.sends -= {"liquid"}
        robot.says("hazard_node", "the cloud is stopped")

        ask("clear_hazard", Int32(data=99), "there is no hazard #99 (there are: 1, 2, 3, 4)")
        ask("clear_point", PointStamped(header=Header(frame_id="mpa")), "'mpa' is not in TF")
        ask("clear_point", PointStamped(header=ON_ROBOT), "no hazard is within")
        ask("clear_region", PolygonStamped(header=ON_ROBOT), "needs three corners")
        assert all(marked())

        (label,) = (
            marker
            for marker in robot.last["markers"].markers
            if np.hypot(
                *np.subtract((marker.pose.position.x, marker.pose.position.y), spills[0].centre)
            )
            < 0.2
        )
        ask("clear_hazard", Int32(data=label.id), "cleared hazard")
        robot.wait(lambda: marked() == [False, True, True, True])
        corners = [Point32(x=x, y=y) for x, y in ((1.5, 0.0), (3.0, 0.0), (3.0, 0.6), (1.5, 0.6))]
        ask("clear_region", PolygonStamped(header=ON_ROBOT, polygon=Polygon(points=corners)), "m2")
        robot.wait(lambda: marked() == [False, True, False, True])
        ask(
            "clear_point",
            PointStamped(header=ON_ROBOT, point=Point(x=2.2, y=1.1)),
            "cleared hazard",
        )
        robot.wait(lambda: marked() == [False, True, False, False])
