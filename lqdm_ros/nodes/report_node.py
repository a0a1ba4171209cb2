"""The hazard map's changes and the cameras' frames in; events, photos and alerts out."""

import json
import socket
import sys
import time
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.mapping.reports.reporter import Reporter, ReportSettings
from lqdm_core.mapping.sites.store import node_folder
from lqdm_ros.support.image_subscription import ImageSubscription, receive_large_frames
from lqdm_ros.support.managed import OK, WARN, Health, ManagedNode, Parameters, run_node
from lqdm_ros.support.messages import LATCHED_LOG
from lqdm_ros.support.subscriptions import image_candidates

HEARTBEAT_S = 60.0


class ReportNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("report_node")
        fixed = ReportSettings.model_fields
        self._settings = Parameters(self, ReportSettings, fixed, lambda: self.is_configured)

    def configure(self) -> None:
        folder = node_folder(self.get_namespace()) / "reports"
        settings = self._settings.value
        # The launch file puts the nodes in /lqdm, or in /ROBOT/lqdm.
        namespace = self.get_namespace().removesuffix("/lqdm").strip("/")
        name = settings.robot or namespace or socket.gethostname()
        self._reporter = Reporter(folder, settings.model_copy(update={"robot": name}))
        self.on_cleanup_do.callback(self._reporter.close)
        if self._reporter.alert_problem:
            self.get_logger().error(self._reporter.alert_problem)
        self._events = self.advertise(String, "events", LATCHED_LOG)

    def activate(self) -> None:
        settings = self._settings.value
        reporter = self._reporter
        self._cameras: list[ImageSubscription] = []
        if settings.photos:
            for camera in settings.cameras or [""]:
                self._subscribe_to_camera(camera)
        changes = self.topic_candidates("hazard_changes", String)
        views = self.topic_candidates("hazard_views", String)
        on_changes = partial(self._on_json, self._on_changes)
        self._changes = self.subscribe(changes, on_changes, LATCHED_LOG.depth, latched=True)
        self.subscribe(views, partial(self._on_json, reporter.add_views), 5)
        self._next_heartbeat = 0.0
        self.create_active_timer(5.0, reporter.flush)
        self.create_active_timer(5.0, reporter.delete_old_photos)
        self.create_active_timer(0.5, reporter.send_alerts)
        self.create_active_timer(1.0, self._note_running)

    def _note_running(self) -> None:
        """Writes a heartbeat, but only while a hazard node runs: else nobody looks for spills."""
        if self._changes.publishers and time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_S
            self._reporter.note_running(datetime.fromtimestamp(self.now() / SECOND, timezone.utc))

    def _subscribe_to_camera(self, camera: str) -> None:
        frames = self._reporter.frames[camera]
        prefix = f"{camera}/" if camera else ""

        def on_image(message: DiagnosticArray) -> None:
            frames.was_segmented(nanoseconds(message.header.stamp))

        # The segmentation node reports bad frames.
        candidates = image_candidates(self, f"{prefix}image")
        images = ImageSubscription(self, candidates, frames.add, lambda _: None)
        self._cameras.append(images)
        self.on_deactivate_do.callback(images.close)
        self.create_active_timer(0.5, images.refresh)
        self.subscribe(self.topic_candidates(f"{prefix}picture_info", DiagnosticArray), on_image, 5)

    def _on_json(self, take: Callable[[Any], None], message: String) -> None:
        try:
            take(json.loads(message.data))
        except (ValueError, KeyError, TypeError) as error:
            self.get_logger().warning(f"ignored a message that no hazard node sent: {error!r}")

    def _on_changes(self, changes: list[dict[str, Any]]) -> None:
        for line in self._reporter.add_changes(changes):
            self._events.publish(String(data=line))

    def health(self) -> Health:
        reporter = self._reporter
        warnings = [problem for problem in (reporter.problem, reporter.alert_problem) if problem]
        if not self._changes.publishers:
            warnings.append(f"nothing is reported: no hazard node publishes {self._changes.topic}")
        for images in self._cameras:
            if not (images.publishers and images.received):
                warnings.append(f"reports get no photo from {images.topic}: {images.why_silent()}")
        values = {"folder": reporter.folder, "open_reports": reporter.open_reports}
        return Health(WARN if warnings else OK, "; ".join(warnings) or "reporting", values)


def main() -> int:
    receive_large_frames()
    return run_node(ReportNode)


if __name__ == "__main__":
    sys.exit(main())
