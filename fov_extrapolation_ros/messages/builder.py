"""Standard messages, built the same way for rclpy and for bag files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import to_rotation_vector
from fov_extrapolation_ros.inputs.calibration import Lens


class Builder(ABC):
    @abstractmethod
    def make(self, kind: str, /, **fields: Any) -> Any:
        """`kind` is `package/Name`, and every field is given. Arrays of numbers are NumPy arrays."""

    def image(self, header: Any, pixels: np.ndarray, encoding: str) -> Any:
        data, (height, width) = np.ascontiguousarray(pixels).view(np.uint8).ravel(), pixels.shape[:2]
        return self.make(
            "sensor_msgs/Image",
            header=header,
            height=height,
            width=width,
            encoding=encoding,
            is_bigendian=0,
            step=data.size // height,
            data=data,
        )

    def time(self, stamp_ns: int) -> Any:
        return self.make("builtin_interfaces/Time", sec=stamp_ns // 10**9, nanosec=stamp_ns % 10**9)

    def header(self, stamp_ns: int, frame_id: str) -> Any:
        return self.make("std_msgs/Header", stamp=self.time(stamp_ns), frame_id=frame_id)

    def region(self, width: int = 0, height: int = 0) -> Any:
        kind = "sensor_msgs/RegionOfInterest"
        return self.make(kind, x_offset=0, y_offset=0, height=height, width=width, do_rectify=False)

    def camera_info(self, header: Any, camera: Camera, baseline_m: float = 0.0, lens: Lens | None = None) -> Any:
        lens = lens or Lens(camera, "plumb_bob", (0.0,) * 5, tuple(np.eye(3).ravel()))
        return self.make(
            "sensor_msgs/CameraInfo",
            header=header,
            height=camera.height,
            width=camera.width,
            distortion_model=lens.model,
            d=np.array(lens.distortion),
            k=lens.camera.matrix.ravel(),
            r=np.array(lens.rectification),
            p=np.c_[camera.matrix, [0.0 - camera.fx * baseline_m, 0, 0]].ravel(),
            binning_x=0,
            binning_y=0,
            roi=self.region(),
        )

    def _xyz(self, kind: str, values: Iterable[float]) -> Any:
        return self.make(f"geometry_msgs/{kind}", **dict(zip("xyzw", map(float, values), strict=False)))

    def _quaternion(self, pose: np.ndarray) -> Any:
        # SciPy's conversion is slow, and coordinates hold a pose for each keyframe.
        turn = to_rotation_vector(pose).tolist()
        angle = math.hypot(*turn)
        scale = math.sin(angle / 2) / angle if angle else 0
        return self._xyz("Quaternion", [*(scale * each for each in turn), math.cos(angle / 2)])

    def transform(self, pose: np.ndarray) -> Any:
        shift = self._xyz("Vector3", pose[:3, 3])
        return self.make("geometry_msgs/Transform", translation=shift, rotation=self._quaternion(pose))

    def pose(self, pose: np.ndarray) -> Any:
        position = self._xyz("Point", pose[:3, 3])
        return self.make("geometry_msgs/Pose", position=position, orientation=self._quaternion(pose))

    def link(self, stamp_ns: int, parent: str, child: str, parent_from_child: np.ndarray) -> Any:
        return self.make(
            "geometry_msgs/TransformStamped",
            header=self.header(stamp_ns, parent),
            child_frame_id=child,
            transform=self.transform(parent_from_child),
        )

    def tf(self, *links: Any) -> Any:
        return self.make("tf2_msgs/TFMessage", transforms=list(links))

    def odometry(
        self,
        header: Any,
        child: str,
        parent_from_child: np.ndarray,
        velocity: np.ndarray,
        pose_covariance: np.ndarray | None = None,
        twist_covariance: np.ndarray | None = None,
    ) -> Any:
        """Covariances are 6×6, shift before turn: the pose's along the parent's axes, the twist's along the child's.

        One that is not given is sent as zeros.
        """
        linear, angular = self._xyz("Vector3", velocity[:3]), self._xyz("Vector3", velocity[3:])
        twist = self.make("geometry_msgs/Twist", linear=linear, angular=angular)
        pose = self.pose(parent_from_child)
        return self.make(
            "nav_msgs/Odometry",
            header=header,
            child_frame_id=child,
            pose=self.make("geometry_msgs/PoseWithCovariance", pose=pose, covariance=_rows(pose_covariance)),
            twist=self.make("geometry_msgs/TwistWithCovariance", twist=twist, covariance=_rows(twist_covariance)),
        )


def _rows(covariance: np.ndarray | None) -> np.ndarray:
    return np.zeros(36) if covariance is None else np.asarray(covariance, np.float64).reshape(36)
