"""The `stereo_view` node. It takes its depth from depth_pose if that runs, and needs none of the others."""

from collections import deque
from dataclasses import replace
from typing import Any

from fov_extrapolation_msgs.msg import Percept

from fov_extrapolation_ros.messages.scene import SceneReader, camera_of
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.camera_input import Arrival
from fov_extrapolation_ros.nodes.conversion import unpack
from fov_extrapolation_ros.nodes.inbox import Inbox
from fov_extrapolation_ros.nodes.stage_node import StageNode
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage

# A depth_pose that has said nothing yet may be compiling its networks.
_WAIT_S, _FIRST_WAIT_S = 1.0, 20.0


class StereoViewNode(StageNode):
    changeable = ("baseline",)

    def __init__(self, **options: Any) -> None:
        super().__init__("stereo_view", **options)
        self.inbox, self._reader = Inbox(_WAIT_S), SceneReader(unpack, self.device)
        self._percepts: deque[Percept] = deque(maxlen=8)
        self._wait_s, self._depth_from = _FIRST_WAIT_S, "nothing"

    def load(self) -> None:
        self._stage = StereoViewStage(self.settings)

    def listen(self) -> None:
        super().listen()
        self._upstream = self.create_subscription(
            Percept, "percept", self._on_percept, qos.stream(), qos_overriding_options=qos.OVERRIDABLE
        )

    def stop_listening(self) -> None:
        super().stop_listening()
        self.destroy_subscription(self._upstream)

    def on_image(self, arrival: Arrival) -> None:
        if arrival.follows_jump:  # its stamps will come again
            self._percepts.clear()
            self.inbox.clear()
        super().on_image(arrival)

    def _on_percept(self, percept: Percept) -> None:
        self._percepts.appendleft(percept)
        self._wait_s = _WAIT_S

    def _percept_of(self, arrival: Arrival) -> Any:
        return next((each for each in self._percepts.copy() if each.header.stamp == arrival.image.header.stamp), None)

    def is_ready(self, item: Any, waited_s: float) -> bool:
        is_alone = waited_s >= self._wait_s or not self.count_publishers(self._upstream.topic_name)
        return self.camera.is_calibrated and (is_alone or self._percept_of(item) is not None)

    def answer(self, item: Any) -> None:
        percept = self._percept_of(item)
        if percept is None:  # and none is waited for until depth_pose speaks again
            self._wait_s = 0.0
        if self.read_topics():
            frame, seen = self.camera.frame(item), percept and percept.observation
            is_same = seen and (seen.camera.height, seen.camera.width) == frame.camera.shape
            self._stage.baseline_m = self.get_parameter("baseline").value
            self._depth_from = "depth_pose" if is_same else "this image"
            frame = replace(frame, camera=camera_of(seen.camera)) if is_same else frame
            self.publish(self._stage(frame, self._reader.scene(seen.scene) if is_same else None))

    def facts(self) -> dict[str, object]:
        return super().facts() | {"depth_from": self._depth_from}
