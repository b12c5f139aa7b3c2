"""Settings as ROS parameters."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from fov_extrapolation_ros.settings import Checked, refuse_unknown

Declared = TypeVar("Declared", bound=Checked)


def values_under(node: Node, prefix: str) -> dict[str, Any]:
    parameters: dict[str, Any] = node.get_parameters_by_prefix(prefix)
    return {name: parameter.value for name, parameter in parameters.items()}


def declare_settings(node: Node, kind: type[Declared], changeable: Collection[str] = ()) -> Declared:
    """The node must declare its overrides automatically: that is how a misspelt one is noticed."""
    given = values_under(node, "")
    refuse_unknown(given, kind)
    settings = kind(**{each.name: given[each.name] for each in fields(kind) if each.name in given})
    for each in fields(kind):
        value, limits = getattr(settings, each.name), each.metadata["limits"]
        descriptor = ParameterDescriptor(
            description=each.metadata["description"], read_only=each.name not in changeable
        )
        if limits and isinstance(value, int):
            descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1], step=1)]
        elif limits:
            low, high = map(float, limits)
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
        if each.name in given:
            node.undeclare_parameter(each.name)
        node.declare_parameter(each.name, value, descriptor, ignore_override=True)
    return settings
