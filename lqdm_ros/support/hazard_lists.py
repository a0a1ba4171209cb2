"""The hazards as `markers` and as `hazards`. Python builds messages slowly, so parts are reused."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import cv2
import numpy as np
from geometry_msgs.msg import Point
from std_msgs.msg import ColorRGBA, Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose
from visualization_msgs.msg import Marker, MarkerArray

from lqdm_core.common.media.drawing import LAYER_COLOURS
from lqdm_core.mapping.hazards.hazard import HazardSummary
from lqdm_core.mapping.outputs import Output, Outputs
from lqdm_ros.support import messages
from lqdm_ros.support.managed import ManagedNode
from lqdm_ros.support.subscriptions import LATCHED

MAX_IN_DETAIL = 40  # a longer list has rough outlines, as each corner takes time to build
ROUGH_OUTLINE_M = 0.12


class _Parts:
    """What was built for each hazard of the last list. All of it shares one header."""

    def __init__(self) -> None:
        self.header = Header()
        # By the identity of a summary, which is kept alive so that no other gets that identity.
        self._built: dict[int, tuple[HazardSummary, Any]] = {}

    def update(self, output: Output, build: Callable[[HazardSummary, Header], Any]) -> list[Any]:
        """Returns each hazard's part. The pipeline gives an unchanged hazard the same summary."""
        self.header.stamp = messages.header(output.stamp, output.frame_id).stamp
        self.header.frame_id = output.frame_id
        old = self._built
        self._built = {}
        for hazard in output.content:
            self._built[id(hazard)] = old.get(id(hazard)) or (hazard, build(hazard, self.header))
        return [part for _, part in self._built.values()]


class HazardLists:
    """Call `publish_one` apart from the cloud, which must not wait for a long list."""

    def __init__(self, node: ManagedNode) -> None:
        self._markers = node.advertise(MarkerArray, "markers", LATCHED)
        self._hazards = node.advertise(Detection3DArray, "hazards", LATCHED)
        self._marker_parts = _Parts()
        self._hazard_parts = _Parts()
        self._due: dict[Callable[[Output], None], Output] = {}  # the longest waiting first

    def offer(self, outputs: Outputs) -> None:
        if outputs.site_hazards:
            self._due[self._send_hazards] = outputs.site_hazards
        if outputs.hazards:
            self._due[self._send_markers] = outputs.hazards

    def publish_one(self) -> None:
        if send := next(iter(self._due), None):
            send(self._due.pop(send))

    def _send_markers(self, output: Output) -> None:
        """Sends the whole list: first a DELETEALL, then an outline and a label per hazard."""
        is_rough = len(output.content) > MAX_IN_DETAIL
        pairs = self._marker_parts.update(output, partial(_markers, is_rough=is_rough))
        delete_all = Marker(header=self._marker_parts.header, action=Marker.DELETEALL)
        self._markers.publish(MarkerArray(markers=[delete_all, *chain.from_iterable(pairs)]))

    def _send_hazards(self, output: Output) -> None:
        detections = self._hazard_parts.update(output, _detection)
        head = self._hazard_parts.header
        self._hazards.publish(Detection3DArray(header=head, detections=detections))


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
    """Returns it with the tightest box, and results that name its layer and then its class."""
    item = Detection3D(header=head, id=str(hazard.id))
    for name in (hazard.layer, hazard.class_name):
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id = name
        result.hypothesis.score = 1.0
        result.pose.pose.position.x, result.pose.pose.position.y = hazard.centre
        item.results.append(result)
    from_centre = np.subtract(hazard.outline, hazard.centre).astype(np.float32)
    offset, size, degrees = cv2.minAreaRect(from_centre)
    yaw = math.radians(degrees)
    box = item.bbox
    box.center.position.x, box.center.position.y = np.add(hazard.centre, offset).tolist()
    box.center.orientation.z = math.sin(yaw / 2)
    box.center.orientation.w = math.cos(yaw / 2)
    box.size.x, box.size.y = size
    return item
