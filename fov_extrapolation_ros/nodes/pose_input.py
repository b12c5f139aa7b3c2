"""A node's odometry and TF."""

import time
from threading import Lock
from typing import Any

import numpy as np
import yaml
from rclpy.node import Node
from rclpy.time import Time
from tf2_ros import Buffer, StaticTransformBroadcaster, TransformException, TransformListener

from fov_extrapolation_ros.inputs.frames import RawFrame, frame_id_of
from fov_extrapolation_ros.inputs.kitti_tf import missing_links
from fov_extrapolation_ros.inputs.pose_source import PoseSource
from fov_extrapolation_ros.inputs.topics import POSE_TYPES
from fov_extrapolation_ros.inputs.transforms import matrix_of, stamp_ns
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.camera_input import Arrival
from fov_extrapolation_ros.nodes.conversion import RosBuilder
from fov_extrapolation_ros.nodes.guarded_node import GuardedNode
from fov_extrapolation_ros.nodes.subscriptions import MatchedSubscription
from fov_extrapolation_ros.settings import Settings

_FIRST_REFRESH_S, _REFRESH_S = 0.05, 0.5
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


class LiveTransforms:
    def __init__(self, node: Node) -> None:
        self.buffer = Buffer()
        self.listener = TransformListener(self.buffer, node)
        self._parents: dict[str, str] = {}
        self._refreshed_s = float("-inf")

    def refresh(self, if_older_s: float = 0.0) -> None:
        """Reading the tree is slow, so it is not done for every image."""
        if time.monotonic() - self._refreshed_s < if_older_s:
            return
        self._refreshed_s = time.monotonic()
        frames = yaml.load(self.buffer.all_frames_as_yaml(), _LOADER) or {}
        self._parents = {frame: facts["parent"] for frame, facts in frames.items()}

    def clear(self) -> None:
        self.buffer.clear()

    def parents(self) -> dict[str, str]:
        return self._parents

    def lookup(self, target: str, source: str, stamp: int | None) -> tuple[int, np.ndarray] | None:
        if target == source:
            return 0, np.eye(4)
        try:
            link = self.buffer.lookup_transform(target, source, Time(nanoseconds=stamp or 0))
        except TransformException:
            return None
        pose = matrix_of(link.transform.translation, link.transform.rotation)
        return None if pose is None else (stamp_ns(link), pose)


class PoseInput:
    def __init__(self, node: GuardedNode, settings: Settings) -> None:
        self._timeout_s, self._now_ns = settings.pose_timeout, node.now_ns
        self._lock = Lock()
        self._answered = False
        self.transforms = LiveTransforms(node)
        self._fixed_links, self._has_completed_tree = StaticTransformBroadcaster(node), False
        self._source = PoseSource(self.transforms, settings.odom_frame, settings.base_frame)
        self.odometry = MatchedSubscription(node, "odom", POSE_TYPES, self._on_odometry, qos.POSE_DEPTH)

    @property
    def description(self) -> str:
        return self._source.description

    @property
    def damaged(self) -> int:
        return self._source.damaged

    def _on_odometry(self, message: Any) -> None:
        with self._lock:
            self._source.add_odometry(message, self._now_ns())

    def jump_back(self, arrival: Arrival) -> None:
        with self._lock:
            self._source.jump_back(arrival.time_ns, frame_id_of(arrival.image))
            self._answered = False

    def has_pose_for(self, arrival: Arrival, waited_s: float) -> bool:
        """Also true when waiting would be in vain. The first image waits for a source, and its mount, to appear."""
        self.transforms.refresh(_REFRESH_S if self._answered else _FIRST_REFRESH_S)
        self._complete_tree(arrival)
        if waited_s >= self._timeout_s:
            return True
        source, at = self._source, (arrival.time_ns, frame_id_of(arrival.image))
        with self._lock:
            if not self._answered:
                pose = source.at(*at)
                return pose is not None and pose.mount_is_known and source.has_reached(*at)
            return source.has_reached(*at) or source.newest_ns(*at) is None

    def _complete_tree(self, arrival: Arrival) -> None:
        """The links are broadcast, since those who read our outputs need them too."""
        links = missing_links(self.transforms.parents(), frame_id_of(arrival.image), arrival.projection())
        if links and not self._has_completed_tree:
            self._has_completed_tree = True
            self._fixed_links.sendTransform([RosBuilder().link(arrival.time_ns, *each) for each in links])

    def located(self, raw: RawFrame) -> RawFrame:
        with self._lock:
            self._answered = True
            return self._source.located(raw)
