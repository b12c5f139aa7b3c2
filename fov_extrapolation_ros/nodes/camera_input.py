"""A node's camera: its images and its latest calibration."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from fov_extrapolation_ros.inputs.calibration import Calibration, from_camera_info
from fov_extrapolation_ros.inputs.frames import Frame, RawFrame, RobotPose
from fov_extrapolation_ros.inputs.pixels import decode
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.inputs.topics import IMAGE_TYPES, INFO_TYPE
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.conversion import unpack
from fov_extrapolation_ros.nodes.subscriptions import MatchedSubscription


class CameraInput:
    def __init__(self, node: Node, prepare: Preparation, on_image: Callable[[Any], None]) -> None:
        self._prepare = prepare
        self._calibration: Calibration | None = None
        self.images = MatchedSubscription(node, "image", IMAGE_TYPES, on_image, qos.STREAM.depth)
        self.infos = MatchedSubscription(node, "camera_info", [INFO_TYPE], self._on_info, qos.STREAM.depth)

    def _on_info(self, info: Any) -> None:
        self._calibration = from_camera_info(info, self.images.topic)

    @property
    def is_calibrated(self) -> bool:
        return self._calibration is not None or not self._prepare.needs_camera_info

    def frame(self, image: Any, pose: RobotPose | None = None) -> Frame:
        frame_id = image.header.frame_id.lstrip("/")
        return self._prepare(RawFrame(stamp_ns(image), frame_id, decode(image, unpack), self._calibration, pose))
