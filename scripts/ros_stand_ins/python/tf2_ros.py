"""A stand-in for tf2_ros, on the transform tree that reads bags."""

import json
from threading import Lock
from typing import Any

from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from fov_extrapolation_ros.inputs.transforms import TransformTree
from fov_extrapolation_ros.nodes.conversion import RosBuilder

_LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TransformException(Exception):
    pass


class Buffer:
    def __init__(self) -> None:
        self._lock = Lock()
        self._tree = TransformTree()

    def add(self, message: TFMessage, static: bool) -> None:
        with self._lock:
            for link in message.transforms:
                self._tree.add(link, static)

    def clear(self) -> None:
        with self._lock:
            self._tree.clear()

    def all_frames_as_yaml(self) -> str:
        with self._lock:
            return json.dumps({child: {"parent": parent} for child, parent in self._tree.parents().items()})

    def lookup_transform(self, target_frame: str, source_frame: str, time: Any) -> TransformStamped:
        with self._lock:
            found = self._tree.lookup(target_frame, source_frame, time.nanoseconds or None)
        if found is None:
            raise TransformException(f"no transform from {source_frame} to {target_frame} at {time}")
        return RosBuilder().link(found[0], target_frame, source_frame, found[1])


class TransformListener:
    def __init__(self, buffer: Buffer, node: Any) -> None:
        node.create_subscription(TFMessage, "/tf", lambda message: buffer.add(message, False), 100)
        node.create_subscription(TFMessage, "/tf_static", lambda message: buffer.add(message, True), _LATCHED)


class TransformBroadcaster:
    topic, profile = "/tf", QoSProfile(depth=100)

    def __init__(self, node: Any) -> None:
        self._publisher = node.create_publisher(TFMessage, self.topic, self.profile)

    def sendTransform(self, transform: TransformStamped | list[TransformStamped]) -> None:
        self._publisher.publish(TFMessage(transforms=transform if isinstance(transform, list) else [transform]))


class StaticTransformBroadcaster(TransformBroadcaster):
    topic, profile = "/tf_static", _LATCHED
