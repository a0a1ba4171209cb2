"""What the nodes share: parameters, lifecycle, diagnostics and starting up."""

import contextlib
import signal
import traceback
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from lifecycle_msgs.srv import ChangeState
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidTopicNameException, ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from lqdm_core.common.errors import LqdmError, guarded
from lqdm_core.common.validation import explain
from lqdm_core.mapping.settings import without_blanks
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import MatchedSubscription, TopicCandidate

Settings = TypeVar("Settings", bound=BaseModel)

OK = DiagnosticStatus.OK
WARN = DiagnosticStatus.WARN
ERROR = DiagnosticStatus.ERROR


class Parameters(Generic[Settings]):
    """A node's parameters, declared from a settings class that has their descriptions and ranges.

    `value` is always valid: a parameter that would make it invalid is refused. Those in `fixed` are
    also refused while `is_configured()`.
    """

    def __init__(
        self,
        node: Node,
        kind: type[Settings],
        fixed: Collection[str],
        is_configured: Callable[[], bool],
        prefix: str = "",
    ) -> None:
        self._kind = kind
        self._fixed = fixed
        self._is_configured = is_configured
        self._names = {prefix + name: name for name in kind.model_fields}
        given = {}
        for full_name, name in self._names.items():
            field = kind.model_fields[name]
            default = [""] if field.default == [] else field.default  # ROS has no empty list
            parameter = node.declare_parameter(full_name, default, _descriptor(field))
            given[name] = without_blanks(parameter.value)
        try:
            self.value: Settings = kind.model_validate(given)
        except ValidationError as error:
            raise LqdmError(f"bad parameter {prefix}{explain(error)}") from error
        node.add_on_set_parameters_callback(self._on_set)

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {
            self._names[p.name]: without_blanks(p.value)
            for p in parameters
            if p.name in self._names
        }
        fixed = [name for name in changes if name in self._fixed]
        if fixed and self._is_configured():
            reason = f"{fixed[0]} can change only while the node is unconfigured"
            return SetParametersResult(successful=False, reason=reason)
        try:
            self.value = self._kind.model_validate({**self.value.model_dump(), **changes})
        except ValidationError as error:
            return SetParametersResult(successful=False, reason=explain(error))
        return SetParametersResult(successful=True)


def _descriptor(field: FieldInfo) -> ParameterDescriptor:
    limits = [
        f"{sign} {getattr(rule, key)}"
        for rule in field.metadata
        for key, sign in (("ge", ">="), ("le", "<="))
        if hasattr(rule, key)
    ]
    return ParameterDescriptor(
        description=field.description or "",
        additional_constraints=", ".join(limits),
        dynamic_typing=True,  # so that 4 may stand for 4.0
    )


class Health(NamedTuple):
    level: bytes
    message: str
    values: dict[str, Any]


class ManagedNode(LifecycleNode):
    """Subclasses make things in `configure` and `activate`, and say how to undo each.

    What `configure` made is undone on cleanup, and what `activate` made on deactivation.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        descriptor = ParameterDescriptor(
            description="Configure and activate at start", read_only=True
        )
        self.autostart = self.declare_parameter("autostart", True, descriptor).value
        self.is_configured = False
        self.is_active = False
        self.failure: str | None = None
        self.on_cleanup_do = contextlib.ExitStack()
        self.on_deactivate_do = contextlib.ExitStack()
        self._matched: list[MatchedSubscription] = []
        self._level = OK
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # Timers are steady, so that a missing /clock is reported instead of silencing the node.
        self._steady = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(1.0, self._report, clock=self._steady)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(_change_state, service.callback)

    def configure(self) -> None:
        raise NotImplementedError

    def activate(self) -> None:
        raise NotImplementedError

    def health(self) -> Health:
        raise NotImplementedError

    def now(self) -> int:
        return self.get_clock().now().nanoseconds

    def advertise(self, kind: type, topic: str, qos: Any) -> Any:
        """Returns a publisher that lasts until cleanup."""
        publisher = self.create_publisher(kind, topic, qos)
        self.on_cleanup_do.callback(self.destroy_publisher, publisher)
        return publisher

    def topic_candidates(self, topic: str, kind: type) -> list[TopicCandidate]:
        return [(self.resolve_topic_name(topic), kind)]

    def subscribe(
        self,
        candidates: list[TopicCandidate],
        callback: Callable[[Any], None],
        depth: int,
        latched: bool = False,
    ) -> MatchedSubscription:
        """Returns a subscription that lasts until deactivation."""
        subscription = MatchedSubscription(self, candidates, callback, depth, latched)
        self._matched.append(subscription)
        self.on_deactivate_do.callback(subscription.destroy)
        return subscription

    def create_active_timer(self, seconds: float, callback: Callable[[], None]) -> None:
        """Calls back at this period of steady time, until deactivation."""
        timer = self.create_timer(seconds, callback, clock=self._steady)
        self.on_deactivate_do.callback(self.destroy_timer, timer)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.is_configured = self._attempt(self.configure, self.on_cleanup_do)
        return _outcome(self.is_configured)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate_do.callback(self._matched.clear)
        self.create_active_timer(0.5, self._follow_publishers)
        self.is_active = self._attempt(self.activate, self.on_deactivate_do)
        return _outcome(self.is_active)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.is_active = False
        self.on_deactivate_do.close()
        return _outcome(True)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.is_configured = False
        self.on_cleanup_do.close()
        return _outcome(True)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        return self.on_cleanup(state)

    def _attempt(self, transition: Callable[[], None], undo: contextlib.ExitStack) -> bool:
        """Returns whether the transition worked. If not, it is undone and `failure` says why."""
        self.failure = None
        try:
            transition()
        except (LqdmError, ParameterException, InvalidTopicNameException) as error:
            self.failure = str(error)
        except Exception:  # rclpy would swallow it without a word
            self.failure = traceback.format_exc()
        if self.failure:
            undo.close()
        return self.failure is None

    def _follow_publishers(self) -> None:
        for subscription in self._matched:
            subscription.refresh()

    def _idle_health(self) -> Health:
        return Health(ERROR, self.failure, {}) if self.failure else Health(WARN, "not active", {})

    def _report(self) -> None:
        level, message, values = self.health() if self.is_active else self._idle_health()
        if level != self._level and level == OK:
            self.get_logger().info(message)
        elif level != self._level:
            self.get_logger().warning(message)
        elif level == ERROR:
            self.get_logger().warning(message, throttle_duration_sec=10, skip_first=True)
        self._level = level
        status = DiagnosticStatus(
            level=level,
            name=self.get_fully_qualified_name().lstrip("/"),
            hardware_id="lqdm_ros",
            message=message,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        self._diagnostics.publish(
            DiagnosticArray(header=messages.header(self.now(), ""), status=[status])
        )


def _change_state(change: Callable[..., Any], request: Any, response: Any) -> Any:
    """Refuses a transition that the state does not allow. rclpy would raise, and end the node."""
    with contextlib.suppress(RuntimeError):
        return change(request, response)
    return ChangeState.Response(success=False)


def _outcome(success: bool) -> TransitionCallbackReturn:
    return TransitionCallbackReturn.SUCCESS if success else TransitionCallbackReturn.FAILURE


def _start(node: ManagedNode) -> None:
    for trigger in (node.trigger_configure, node.trigger_activate):
        if trigger() != TransitionCallbackReturn.SUCCESS:
            raise LqdmError(node.failure)


def _spin_until_signal(node: ManagedNode) -> None:
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    signals = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    while not signals:
        executor.spin_once(timeout_sec=0.1)


def run_node(make: Callable[[], ManagedNode]) -> int:
    """Runs the node until it is told to stop, and returns the exit status."""

    def spin() -> None:
        # rclpy's own handlers shut the context down, and then a node could send no last message.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        try:
            node = make()
        except ParameterException as error:
            raise LqdmError(f"bad parameter: {error}") from error
        try:
            if node.autostart:
                _start(node)
            _spin_until_signal(node)
        finally:
            node.on_deactivate_do.close()
            node.on_cleanup_do.close()
            rclpy.try_shutdown()

    return guarded(spin)
