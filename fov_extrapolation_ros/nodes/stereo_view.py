"""The `stereo_view` node. It needs neither of the others."""

from typing import Any

from fov_extrapolation_ros.nodes.stage_node import StageNode
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage


class StereoViewNode(StageNode):
    changeable = ("baseline",)

    def __init__(self, **options: Any) -> None:
        super().__init__("stereo_view", **options)

    def load(self) -> None:
        self._stage = StereoViewStage(self.settings)

    def answer(self, item: Any) -> None:
        if self.read_topics():
            self._stage.baseline_m = self.get_parameter("baseline").value
            self.publish(self._stage(self.camera.frame(item)))
