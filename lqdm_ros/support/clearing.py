"""The operator's ways to dismiss one hazard or one region, to undo that, and to clear many."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PointStamped, PolygonStamped
from std_msgs.msg import Int32
from std_srvs.srv import Trigger

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_ros.support.managed import ManagedNode


class Clearing:
    """Its topics are never latched: an old request must not clear a new hazard."""

    def __init__(self, node: ManagedNode, pipeline: HazardPipeline) -> None:
        self._log = node.get_logger()
        self._pipeline = pipeline
        self.last = "none"  # what came of the last request
        for topic, kind, act, verb in (
            ("clear_hazard", Int32, self._by_id, "cleared"),
            ("clear_point", PointStamped, self._by_point, "cleared"),
            ("clear_region", PolygonStamped, self._by_region, "cleared"),
            ("undo_dismissal", Int32, self._undo, "undone"),
        ):
            subscription = node.create_subscription(kind, topic, partial(self._try, act, verb), 10)
            node.on_cleanup_do.callback(node.destroy_subscription, subscription)
        for name, answer in (
            ("clear_hazards", lambda: f"cleared {pipeline.operator.clear_all()} hazards"),
            ("clear_spills", lambda: f"cleared {pipeline.operator.clear_spills()} spills"),
            ("list_dismissals", self._list),
        ):
            service = node.create_service(Trigger, name, partial(self._serve, answer))
            node.on_cleanup_do.callback(node.destroy_service, service)

    def _serve(self, answer: Callable[[], str], _: Any, response: Any) -> Any:
        response.success = True
        response.message = answer()
        return response

    def _try(self, act: Callable[[Any], str], verb: str, message: Any) -> None:
        try:
            self.last = act(message)
        except LqdmError as error:
            self.last = f"nothing was {verb}: {error}"
            self._log.warning(self.last)
        else:
            self._log.info(self.last)

    def _by_id(self, message: Int32) -> str:
        self._pipeline.operator.dismiss(message.data)
        return f"cleared hazard #{message.data}"

    def _by_point(self, message: PointStamped) -> str:
        (xy,) = self._in_odom(message, [message.point])
        return self._by_id(Int32(data=self._pipeline.operator.hazard_at(xy)))

    def _by_region(self, message: PolygonStamped) -> str:
        area = self._pipeline.operator.dismiss_region(
            self._in_odom(message, message.polygon.points)
        )
        return f"cleared {area:.3f} m2"

    def _undo(self, message: Int32) -> str:
        self._pipeline.operator.undo_dismissal(message.data)
        return f"undid dismissal #{message.data}"

    def _list(self) -> str:
        frame, dismissed = self._pipeline.operator.dismissals()
        lines = []
        for hazard in dismissed:
            x, y = hazard.centre
            where = f"at ({x:.2f}, {y:.2f}) in {frame}"
            lines.append(f"#{hazard.id} {hazard.class_name}, {hazard.area:.3f} m2 {where}")
        return "; ".join(lines) or "nothing is dismissed in this site"

    def _in_odom(self, message: Any, points: list[Any]) -> Array:
        """Returns N x 2 in the odometry frame, from points in the frame of the message."""
        xy = np.array([(point.x, point.y) for point in points]).reshape(-1, 2)
        if not np.isfinite(xy).all():
            raise LqdmError("a coordinate is not a finite number")
        frame = message.header.frame_id
        if not frame:
            raise LqdmError("header.frame_id is empty")
        return move_xy(self._pipeline.lookup(self._pipeline.settings.map_frame, frame), xy)
