"""The `aggregator` node."""

from typing import Any

from fov_extrapolation_msgs.msg import Coordinates, Keyframe
from message_filters import SimpleFilter, Subscriber, TimeSynchronizer
from nav_msgs.msg import Odometry

from fov_extrapolation_ros.inputs.transforms import nanoseconds, stamp_ns
from fov_extrapolation_ros.messages.scene import KEYFRAME_HISTORY, SceneReader
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.conversion import unpack
from fov_extrapolation_ros.nodes.stage_node import StageNode
from fov_extrapolation_ros.stages import scene
from fov_extrapolation_ros.stages.aggregator import AggregatorStage

_SYNCHRONISER_QUEUE = 30  # images that arrive while depth_pose works on one
_KEYFRAME_WAIT_S = 0.2


class AggregatorNode(StageNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("aggregator", **options)
        self._reader = SceneReader(unpack, self.device)
        self._keyframes: dict[tuple[int, int, int], scene.Keyframe] = {}
        self._given_up: set[tuple[int, int, int]] = set()
        self._latest_ns = 0

    def load(self) -> None:
        self._stage = AggregatorStage(self.settings)

    def listen(self) -> None:
        super().listen()
        self._images = SimpleFilter()
        upstream = [
            Subscriber(self, kind, topic, qos_profile=qos.STREAM, qos_overriding_options=qos.OVERRIDABLE)
            for kind, topic in ((Odometry, "odometry"), (Coordinates, "coordinates"))
        ]
        self._synchroniser = TimeSynchronizer([self._images, *upstream], _SYNCHRONISER_QUEUE)
        self._synchroniser.registerCallback(lambda image, _odometry, coordinates: self.inbox.put((image, coordinates)))
        keyframes = self.create_subscription(Keyframe, "keyframes", self._on_keyframe, qos.KEYFRAMES)
        self._upstream = [keyframes, *(each.sub for each in upstream)]

    def stop_listening(self) -> None:
        super().stop_listening()
        for subscription in self._upstream:
            self.destroy_subscription(subscription)

    def on_image(self, image: Any) -> None:
        if stamp_ns(image) < self._latest_ns:
            # The synchroniser keeps the latest stamps, and so would discard all that follows a loop.
            for queue in self._synchroniser.queues:
                queue.clear()
        self._latest_ns = stamp_ns(image)
        self._images.signalMessage(image)

    def _on_keyframe(self, message: Keyframe) -> None:
        key = message.serial, stamp_ns(message), message.revision
        # The worker reads this, so it is replaced and never changed.
        others = [(known, keyframe) for known, keyframe in self._keyframes.items() if known != key]
        self._keyframes = dict([*others, (key, self._reader.keyframe(message))][-KEYFRAME_HISTORY:])

    def _missing(self, coordinates: Coordinates) -> set[tuple[int, int, int]]:
        named = {(w.serial, nanoseconds(w.stamp), w.revision) for w in coordinates.keyframes}
        return named - set(self._keyframes)

    def is_ready(self, item: Any, waited_s: float) -> bool:
        return self.camera.is_calibrated and (waited_s > _KEYFRAME_WAIT_S or self._missing(item[1]) <= self._given_up)

    def answer(self, item: Any) -> None:
        image, coordinates = item
        self._given_up = self._missing(coordinates)
        if self.read_topics():
            frame = self.camera.frame(image)
            self.publish(self._stage(frame, self._reader.coordinates(coordinates), self._keyframes.values()))

    def waiting_for(self) -> str:
        return super().waiting_for() or f"depth_pose to publish {self.resolve_topic_name('coordinates')}"
