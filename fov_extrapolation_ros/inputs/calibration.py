"""What a CameraInfo or a calibration file says about the pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.settings import read_yaml

# KITTI's unrectified sensor is 1392×512. Converters copy its K and D beside images that are already
# rectified and smaller, which puts K's centre far from the image's while P's stays close.
_FOREIGN_CENTRE_OFFSET = 0.05


@dataclass(frozen=True)
class Lens:
    """The unrectified camera: K, D and R of a CameraInfo."""

    camera: Camera
    model: str
    distortion: tuple[float, ...]
    rectification: tuple[float, ...]


@dataclass(frozen=True)
class Calibration:
    rectified: Camera
    lens: Lens | None = None  # None when the pixels are already rectified


def interpret(width: int, height: int, k: Any, d: Any, r: Any, p: Any, model: str) -> Calibration | None:
    """None for an uncalibrated camera, whose matrices are zero."""
    matrices = [np.reshape(k, (3, 3)), np.reshape(p, (3, 4))]
    raw, rectified = (
        Camera.from_matrix(width, height, m) if np.isfinite(m).all() and min(m[0, 0], m[1, 1]) > 0 else None
        for m in matrices
    )
    rectified = rectified or raw
    if rectified is None or not width or not height:
        return None
    if raw is None or not (np.any(d) or model == "equidistant") or _describes_another_image(raw, rectified):
        return Calibration(rectified)
    rotation = np.ravel(r) if np.any(r) else np.eye(3).ravel()
    return Calibration(rectified, Lens(raw, model, tuple(map(float, d)), tuple(map(float, rotation))))


def _describes_another_image(raw: Camera, rectified: Camera) -> bool:
    across, down = (raw.cx - rectified.cx) / raw.width, (raw.cy - rectified.cy) / raw.height
    return min(across, down) > _FOREIGN_CENTRE_OFFSET


def from_camera_info(info: Any, image_topic: str) -> Calibration | None:
    """`info` is a ROS 2 or a ROS 1 message. By image_proc's convention `image_rect…` is rectified already."""
    k, d, r, p = (getattr(info, name if hasattr(info, name) else name.upper()) for name in "kdrp")
    calibration = interpret(info.width, info.height, k, d, r, p, info.distortion_model)
    if calibration and any(part.startswith("image_rect") for part in image_topic.split("/")):
        return Calibration(calibration.rectified)
    return calibration


def read_calibration(path: Path) -> Calibration:
    """A file as ROS's camera_calibration saves it."""
    content = read_yaml(path)

    def numbers(name: str, default: Any) -> np.ndarray:
        return np.array(content[name]["data"] if name in content else default, float)

    mend = "give a file with image_width, image_height and camera_matrix, as ROS's camera_calibration saves it"
    try:
        calibration = interpret(
            int(content["image_width"]),
            int(content["image_height"]),
            numbers("camera_matrix", np.zeros(9)),
            numbers("distortion_coefficients", []),
            numbers("rectification_matrix", np.eye(3)),
            numbers("projection_matrix", np.zeros(12)),
            str(content.get("distortion_model", "plumb_bob")),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a camera calibration ({type(error).__name__}: {error}): {mend}") from error
    if calibration is None:
        raise InputError(f"{path} holds no focal length or no image size: {mend}")
    return calibration
