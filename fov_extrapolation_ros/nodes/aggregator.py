"""The `aggregator` node."""

from collections import deque
from typing import Any

from fov_extrapolation_msgs.msg import Coordinates, Keyframe
from message_filters import SimpleFilter, Subscriber, TimeSynchronizer
from nav_msgs.msg import Odometry

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.messages.scene import KEYFRAME_HISTORY, SceneReader
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.camera_input import Arrival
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
        self._keyframes: dict[tuple[int, int], scene.Keyframe] = {}
        self._given_up: set[tuple[int, int]] = set()
        self._recent: deque[Arrival] = deque(maxlen=_SYNCHRONISER_QUEUE)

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
        self._synchroniser.registerCallback(self._on_match)
        upstream[0].registerCallback(self._offer_again)
        keyframes = self.create_subscription(Keyframe, "keyframes", self._on_keyframe, qos.KEYFRAMES)
        self._upstream = [keyframes, *(each.sub for each in upstream)]

    def stop_listening(self) -> None:
        super().stop_listening()
        for subscription in self._upstream:
            self.destroy_subscription(subscription)

    def on_image(self, arrival: Arrival) -> None:
        if arrival.follows_jump:
            # The synchroniser keeps the latest stamps, and so would discard all that follows a loop.
            for queue in self._synchroniser.queues:
                queue.clear()
        self._recent.append(arrival)
        self._images.signalMessage(arrival.image)

    def _on_match(self, image: Any, _odometry: Odometry, coordinates: Coordinates) -> None:
        same_stamp = [each for each in self._recent if stamp_ns(each.image) == stamp_ns(image)]
        self.inbox.put((same_stamp, coordinates))

    def _offer_again(self, odometry: Odometry) -> None:
        """The synchroniser holds one image per stamp, so a repeated stamp may have been used up already."""
        same_stamp = [each for each in self._recent if stamp_ns(each.image) == stamp_ns(odometry)]
        if len(same_stamp) > 1:
            self._images.signalMessage(same_stamp[-1].image)

    def _on_keyframe(self, message: Keyframe) -> None:
        key = message.serial, message.revision
        # The worker reads this, so it is replaced and never changed.
        others = [(known, keyframe) for known, keyframe in self._keyframes.items() if known != key]
        self._keyframes = dict([*others, (key, self._reader.keyframe(message))][-KEYFRAME_HISTORY:])

    def _missing(self, coordinates: Coordinates) -> set[tuple[int, int]]:
        named = {(w.serial, w.revision) for w in coordinates.keyframes}
        return named - set(self._keyframes)

    def is_ready(self, item: Any, waited_s: float) -> bool:
        return self.camera.is_calibrated and (waited_s > _KEYFRAME_WAIT_S or self._missing(item[1]) <= self._given_up)

    def answer(self, item: Any) -> None:
        arrivals, coordinates = item
        self._given_up = self._missing(coordinates)
        if self.read_topics():
            frames = map(self.camera.frame, reversed(arrivals))
            frame = next((each for each in frames if len(arrivals) == 1 or each.checksum == coordinates.checksum), None)
            if frame is None:
                raise InputError(
                    "depth_pose answered an image that this node did not get: give the camera's images stamps"
                )
            self.publish(self._stage(frame, self._reader.coordinates(coordinates), self._keyframes.values()))

    def waiting_for(self) -> str:
        return super().waiting_for() or f"depth_pose to publish {self.resolve_topic_name('coordinates')}"
