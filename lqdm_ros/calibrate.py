"""The running robot's topics, offered to `lqdm calibrate` as a bag offers its own."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import rclpy
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from lqdm_core.tools.calibrate import ADVICE
from lqdm_ros.support.image_subscription import receive_large_frames
from lqdm_ros.support.subscriptions import MatchedSubscription, message_type

DISCOVERY_S = 3.0  # for DDS to find the robot's publishers
QUEUE_DEPTH = 30


class LiveTopics:
    path = "the running system"

    def __init__(self, executor: SingleThreadedExecutor, node: Any, seconds: float) -> None:
        self._executor = executor
        self._node = node
        self._seconds = seconds
        time.sleep(DISCOVERY_S)
        self.types = {
            topic: publishers[0].topic_type
            for topic, _ in node.get_topic_names_and_types()
            if (publishers := node.get_publishers_info_by_topic(topic))
        }

    def messages(self, topics: list[str]) -> Iterator[tuple[str, int, Any]]:
        """Yields each topic, time of arrival and message, until the time is up."""
        arrived: deque[tuple[str, int, Any]] = deque()

        def keep(topic: str, message: Any) -> None:
            arrived.append((topic, time.time_ns(), message))

        for topic in topics:
            candidates = [(topic, message_type(self.types[topic]))]
            latched = "_static" in topic
            MatchedSubscription(self._node, candidates, partial(keep, topic), QUEUE_DEPTH, latched)
        print(f"Recording for {self._seconds:g} s: {ADVICE}", file=sys.stderr, flush=True)
        end = time.monotonic() + self._seconds
        while time.monotonic() < end:
            self._executor.spin_once(timeout_sec=0.1)
            while arrived:
                yield arrived.popleft()


@contextmanager
def open_live(seconds: float) -> Iterator[LiveTopics]:
    receive_large_frames()
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    with ExitStack() as stack:
        stack.callback(context.try_shutdown)
        node = rclpy.create_node("lqdm_calibrate", context=context)
        stack.callback(node.destroy_node)
        executor = SingleThreadedExecutor(context=context)
        stack.callback(executor.shutdown)
        executor.add_node(node)
        yield LiveTopics(executor, node, seconds)
