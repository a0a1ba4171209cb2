"""Node parameters, declared from a settings class that holds their descriptions and ranges."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from lqdm_core.errors import LqdmError
from lqdm_core.parameter_file import plain
from lqdm_core.validation import explain

Settings = TypeVar("Settings", bound=BaseModel)


class Parameters(Generic[Settings]):
    """`value` is always valid: a parameter that would make it invalid is refused.

    Those in `fixed` are also refused while `is_configured()`.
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
            limits = [
                f"{sign} {getattr(rule, key)}"
                for rule in field.metadata
                for key, sign in (("ge", ">="), ("le", "<="))
                if hasattr(rule, key)
            ]
            # Dynamic typing lets 4 stand for 4.0. ROS has no empty list, so [""] stands for it.
            descriptor = ParameterDescriptor(
                description=field.description or "",
                additional_constraints=", ".join(limits),
                dynamic_typing=True,
            )
            default = [""] if field.default == [] else field.default
            given[name] = plain(node.declare_parameter(full_name, default, descriptor).value)
        try:
            self.value: Settings = kind.model_validate(given)
        except ValidationError as error:
            raise LqdmError(f"bad parameter {prefix}{explain(error)}") from error
        node.add_on_set_parameters_callback(self._on_set)

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {self._names[p.name]: plain(p.value) for p in parameters if p.name in self._names}
        if self._is_configured() and (fixed := [name for name in changes if name in self._fixed]):
            reason = f"{fixed[0]} can change only while the node is unconfigured"
            return SetParametersResult(successful=False, reason=reason)
        try:
            self.value = self._kind.model_validate({**self.value.model_dump(), **changes})
        except ValidationError as error:
            return SetParametersResult(successful=False, reason=explain(error))
        return SetParametersResult(successful=True)
