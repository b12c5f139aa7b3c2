"""One picture with what is known about it, as it arrives and as the stages take it."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.optical import footprint_of, has_body_axes, optical_child

DEFAULT_CAMERA_FRAME = "camera_optical"


@dataclass(frozen=True)
class RobotPose:
    odom_frame: str
    base_frame: str
    odom_from_base: np.ndarray
    base_from_camera: np.ndarray
    mount_is_known: bool = True  # else a camera that looks forward from the base is assumed
    is_derived: bool = False  # its frames are our own, so no output can be placed in them

    @property
    def odom_from_camera(self) -> np.ndarray:
        return np.asarray(self.odom_from_base @ self.base_from_camera)

    def from_earlier(self, earlier: "RobotPose | None") -> np.ndarray | None:
        """This camera from the earlier one, if both poses come from the same source."""
        if earlier is None or (earlier.odom_frame, earlier.mount_is_known) != (self.odom_frame, self.mount_is_known):
            return None
        return np.asarray(invert(self.odom_from_camera) @ earlier.odom_from_camera)


@dataclass(frozen=True)
class Letterbox:
    width: int  # with the bars
    height: int
    side: int  # columns of each bar
    top: int  # rows of each bar

    def picture(self, bgr: np.ndarray) -> np.ndarray:
        return bgr[self.top : self.height - self.top, self.side : self.width - self.side]


@dataclass(frozen=True)
class RawFrame:
    stamp_ns: int
    frame_id: str
    bgr: np.ndarray
    calibration: Calibration | None
    pose: RobotPose | None = None
    arrived_ns: int = 0
    letterbox: Letterbox | None = None  # that `bgr` was cut out of
    pixel_aspect: float = 1.0  # width over height of the stored pixels, which `bgr` has been stretched to make square
    mount: np.ndarray | None = None  # see Frame
    body_axes: bool | None = None  # whether `frame_id` is a body frame; None leaves that to its name
    has_footprint: bool = False  # see Frame

    @property
    def time_ns(self) -> int:
        return self.stamp_ns or self.arrived_ns

    @property
    def has_body_axes(self) -> bool:
        return has_body_axes(self.frame_id) if self.body_axes is None else self.body_axes

    def as_frame(self, bgr: np.ndarray, camera: Camera) -> "Frame":
        """With these rectified pixels, in a frame that has optical axes."""
        name, pose, mount = self.frame_id or DEFAULT_CAMERA_FRAME, self.pose, self.mount
        if mount is None and pose and pose.mount_is_known and pose.base_frame != name:
            mount = pose.base_from_camera
        name = optical_child(name) if self.has_body_axes else name
        has_footprint = self.has_footprint or bool(pose and pose.base_frame == footprint_of(pose.base_frame))
        return Frame(self.stamp_ns, name, bgr, camera, pose, self.arrived_ns, mount=mount, has_footprint=has_footprint)


@dataclass(frozen=True)
class Frame:
    """Rectified, scaled and cropped."""

    stamp_ns: int
    frame_id: str
    bgr: np.ndarray
    camera: Camera
    pose: RobotPose | None = None
    arrived_ns: int = 0
    mask: np.ndarray | None = None  # bool (H, W), True where the picture is usable; read-only, and shared by frames
    # base_from_camera with optical axes, known even without odometry. The base is `base_footprint` if TF has one.
    mount: np.ndarray | None = None
    # Like `mask`, which hides these too: False where rectifying looked past the raw image, and repeated its border.
    is_real: np.ndarray | None = None
    has_footprint: bool = False  # whether `mount` is from a frame on the ground

    @property
    def time_ns(self) -> int:
        """What all reckoning goes by. Outputs carry `stamp_ns`, even when that is 0."""
        return self.stamp_ns or self.arrived_ns

    @property
    def checksum(self) -> int:
        """Tells images with equal stamps apart."""
        return zlib.crc32(self.bgr[::7].tobytes())


def frame_id_of(image: Any) -> str:
    return str(image.header.frame_id.lstrip("/") or DEFAULT_CAMERA_FRAME)
