"""Node parameters, declared from a settings class that holds their descriptions and ranges."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from lqdm_core.errors import LqdmError
from lqdm_core.parameter_file import without_blanks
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
