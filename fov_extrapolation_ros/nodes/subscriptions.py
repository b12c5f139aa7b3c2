"""Inputs whose publishers we do not control."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.topics import COMPRESSED_TYPE, IMAGE_TYPES, RAW_TYPE
from fov_extrapolation_ros.messages.outputs import PICTURES
from fov_extrapolation_ros.nodes.conversion import message_type
from fov_extrapolation_ros.nodes.parameters import values_under

_PACKET_DEPTH = 100  # a lost video packet spoils all pictures up to the next keyframe


def _require(kind: str, topic: str) -> None:
    try:
        message_type(kind)
    except ModuleNotFoundError as error:
        package = kind.split("/")[0].replace("_", "-")
        raise InputError(f"{topic} is a {kind}: install ros-$ROS_DISTRO-{package}, and start again") from error


class MatchedSubscription:
    """Follows its publishers' type and QoS. A reliable subscriber would hear nothing from a best-effort one."""

    def __init__(
        self, node: Node, topic: str, kinds: Sequence[str], callback: Callable[[Any], None], depth: int
    ) -> None:
        self._node, self.kinds, self._callback, self._depth = node, kinds, callback, depth
        self._name, self.topic = topic, node.resolve_topic_name(topic)
        likeliest = COMPRESSED_TYPE if COMPRESSED_TYPE in kinds and self.topic.endswith("/compressed") else kinds[0]
        self._terms = (likeliest, ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE)
        self._subscription: Any = self._subscribe()

    @property
    def is_best_effort(self) -> bool:
        return bool(self._terms[1] == ReliabilityPolicy.BEST_EFFORT)

    def _subscribe(self) -> Any:
        kind, reliability, durability = self._terms
        depth = _PACKET_DEPTH if kind in IMAGE_TYPES and kind != RAW_TYPE else self._depth
        wanted = QoSProfile(depth=depth, reliability=reliability, durability=durability)
        for policy, value in values_under(self._node, f"qos_overrides.{self.topic}.subscription").items():
            choices = type(getattr(wanted, policy))
            setattr(wanted, policy, value if choices is int else choices[value.upper()])
        return self._node.create_subscription(message_type(kind), self._name, self._callback, wanted)

    def match(self) -> None:
        offers = [each for each in self._node.get_publishers_info_by_topic(self.topic) if each.topic_type in self.kinds]
        if not offers:
            return
        _require(offers[0].topic_type, self.topic)
        lossy = any(each.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for each in offers)
        latched = all(each.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for each in offers)
        terms = (
            offers[0].topic_type,
            ReliabilityPolicy.BEST_EFFORT if lossy else ReliabilityPolicy.RELIABLE,
            DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        keeps_type = terms[0] == self._terms[0]
        if terms != self._terms:
            self.close()
            self._terms = terms
        # A process may know a topic under one type only, so its other nodes get a turn to let go of the old one.
        if self._subscription is None and keeps_type:
            with suppress(rclpy_implementation.RCLError):
                self._subscription = self._subscribe()

    def similar_topics(self) -> list[str]:
        """Without the outputs of this pipeline and of other cameras'."""
        outputs = tuple(f"/{topic}" for topic in PICTURES)
        return [
            topic
            for topic, kinds in self._node.get_topic_names_and_types()
            if set(kinds) & set(self.kinds) and topic != self.topic and not topic.endswith(outputs)
        ]

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
