"""The hazards as `markers` and as `hazards`. Python builds messages slowly, so parts are reused."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA, Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose
from visualization_msgs.msg import Marker, MarkerArray

from lqdm_core.costmap.drawing import LAYER_COLOURS
from lqdm_core.mapping.hazard import HazardSummary
from lqdm_core.outputs import Output, Outputs
from lqdm_ros.support import messages
from lqdm_ros.support.managed import ManagedNode
from lqdm_ros.support.subscriptions import LATCHED

MOST_IN_DETAIL, ROUGH_OUTLINE_M = 40, 0.12


class _Items:
    """Of each hazard in the last list, what was built for it. All share one header."""

    def __init__(self) -> None:
        self.header = Header()
        self._built: dict[int, tuple[HazardSummary, Any]] = {}

    def of(self, output: Output, build: Callable[[HazardSummary, Header], Any]) -> list[Any]:
        new = messages.header(output.stamp, output.frame_id)
        self.header.stamp, self.header.frame_id = new.stamp, new.frame_id
        old, self._built = self._built, {}
        for hazard in output.content:
            self._built[id(hazard)] = old.get(id(hazard)) or (hazard, build(hazard, self.header))
        return [item for _, item in self._built.values()]


class HazardLists:
    """Call `publish_one` apart from the cloud, which must not wait for a long list."""

    def __init__(self, node: ManagedNode) -> None:
        self._markers = node.advertise(MarkerArray, "markers", LATCHED), _Items()
        self._hazards = node.advertise(Detection3DArray, "hazards", LATCHED), _Items()
        self._due: dict[Callable[[Output], None], Output] = {}

    def offer(self, outputs: Outputs) -> None:
        lists = {self._send_hazards: outputs.site_hazards, self._send_markers: outputs.hazards}
        self._due |= {send: output for send, output in lists.items() if output}

    def publish_one(self) -> None:
        if send := next(iter(self._due), None):
            send(self._due.pop(send))

    def _send_markers(self, output: Output) -> None:
        """The whole list each time: first a DELETEALL, then an outline and a label per hazard."""
        (publisher, items), is_rough = self._markers, len(output.content) > MOST_IN_DETAIL
        pairs = items.of(output, lambda hazard, head: _markers(hazard, head, is_rough))
        first = Marker(header=items.header, action=Marker.DELETEALL)
        publisher.publish(MarkerArray(markers=[first, *(m for pair in pairs for m in pair)]))

    def _send_hazards(self, output: Output) -> None:
        publisher, items = self._hazards
        detections = items.of(output, _detection)
        publisher.publish(Detection3DArray(header=items.header, detections=detections))


def _markers(hazard: HazardSummary, head: Header, is_rough: bool) -> tuple[Marker, Marker]:
    red, green, blue = (value / 255 for value in LAYER_COLOURS[hazard.layer])
    common = {
        "header": head,
        "id": hazard.id,
        "color": ColorRGBA(r=red, g=green, b=blue, a=1.0),
        "text": f"{hazard.class_name} #{hazard.id}, {hazard.area:.3f} m2",
    }
    corners = hazard.outline
    if is_rough and len(corners) > 4:
        fewer = cv2.approxPolyDP(np.array(corners, np.float32), ROUGH_OUTLINE_M, True)
        corners = fewer[:, 0].tolist() if len(fewer) > 2 else corners
    outline = Marker(ns=hazard.layer, type=Marker.LINE_STRIP, **common)
    outline.points = [Point(x=x, y=y, z=0.02) for x, y in [*corners, corners[0]]]
    outline.scale.x = 0.02
    label = Marker(ns=f"{hazard.layer}/label", type=Marker.TEXT_VIEW_FACING, **common)
    label.pose.position = Point(x=hazard.centre[0], y=hazard.centre[1], z=0.2)
    label.scale.z = 0.12
    return outline, label


def _detection(hazard: HazardSummary, head: Header) -> Detection3D:
    """Its results name its layer and then its class, and its box is the tightest."""
    item = Detection3D(header=head, id=str(hazard.id))
    for name in (hazard.layer, hazard.class_name):
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = name, 1.0
        result.pose.pose.position.x, result.pose.pose.position.y = hazard.centre
        item.results.append(result)
    offset, size, degrees = cv2.minAreaRect(np.subtract(hazard.outline, hazard.centre).astype("f4"))
    box, half_turn = item.bbox, math.radians(degrees) / 2
    box.center.position.x, box.center.position.y = np.add(hazard.centre, offset).tolist()
    box.center.orientation.z, box.center.orientation.w = math.sin(half_turn), math.cos(half_turn)
    box.size.x, box.size.y = size
    return item
