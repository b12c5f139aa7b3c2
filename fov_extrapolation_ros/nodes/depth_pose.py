"""The `depth_pose` node."""

import time
from collections.abc import Callable
from threading import Event
from typing import Any

from rclpy.clock import Clock, ClockType
from std_srvs.srv import Empty
from tf2_ros import TransformBroadcaster

from fov_extrapolation_ros.nodes.camera_input import Arrival
from fov_extrapolation_ros.nodes.pose_input import PoseInput
from fov_extrapolation_ros.nodes.stage_node import StageNode
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.stages.depth_pose import DepthPose, DepthPoseStage


class DepthPoseNode(StageNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("depth_pose", **options)
        self._reset_asked = Event()
        self._latest: Percept | None = None
        # Nodes of this process. The worker reads the set, so it is replaced and never changed.
        self.followers: frozenset[Callable[[DepthPose], None]] = frozenset()
        self._broadcaster = TransformBroadcaster(self)
        self._poses = PoseInput(self, self.settings)
        self.create_timer(0.5, self._poses.odometry.match, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.create_service(Empty, "reset", self._on_reset)

    def load(self) -> None:
        # Serials go on rising across restarts, so that no old keyframe is taken for a new one.
        self._stage = DepthPoseStage(self.settings, first_serial=time.time_ns() // 1000)

    def _on_reset(self, _request: Empty.Request, response: Empty.Response) -> Empty.Response:
        self.inbox.clear()
        self._reset_asked.set()
        return response

    def on_image(self, arrival: Arrival) -> None:
        if arrival.follows_jump:
            self._poses.jump_back(arrival)
            self.inbox.clear()
        super().on_image(arrival)

    def is_ready(self, item: Any, waited_s: float) -> bool:
        return self.camera.is_calibrated and self._poses.has_pose_for(item, waited_s)

    def answer(self, item: Any) -> None:
        if self._reset_asked.is_set():
            self._reset_asked.clear()
            self._stage.reset()
        described = self._poses.description
        result = self._stage(self.camera.frame(item, self._poses.located))
        told, self._latest = self._latest.findings if self._latest else {}, result.percept
        for kind in result.percept.findings.keys() - told.keys():
            self.get_logger().warning(result.percept.findings[kind])
        self._broadcaster.sendTransform(self.maker.links(result))
        for follower in self.followers:
            follower(result)
        self.publish(result)
        if self._poses.description != described or not self.health.has_answered:
            self.get_logger().info(f"pose source: {self._poses.description}", throttle_duration_sec=2.0)

    def warning(self) -> str:
        own = [*self._latest.warnings, *self._latest.findings.values()] if self._latest else []
        return "; ".join(filter(None, [*own, super().warning()]))

    def facts(self) -> dict[str, object]:
        percept = self._latest
        return super().facts() | {
            "pose_source": self._poses.description,
            "damaged_poses": self._poses.damaged,
            "motion_from": percept.basis if percept else "nothing",
            "scale_from": percept.scale_source if percept else "nothing",
            "scale_error": f"{percept.scale_error:.2f}" if percept else "",
            "camera_height_m": f"{percept.ground.height_m:.2f}" if percept and percept.ground else "",
        }
