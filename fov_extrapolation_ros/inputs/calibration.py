"""What a CameraInfo or a calibration file says about the pixels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera

# KITTI's unrectified sensor is 1392×512. Converters copy its K and D beside images that are already
# rectified and smaller, which puts K's centre far right of and below P's.
_FOREIGN_CENTRE_OFFSET = 0.05
# Autofocus and drivers that recompute their CameraInfo change it by less than this from frame to frame.
_FOCAL_WAVER, _WAVER_PX = 0.005, 1.0
_OTHER_SIZE = 4 / 3  # a centre that is off by this factor along both sides belongs to another image size
_FAR_OFF_CENTRE = 0.25  # of a side
# Each lens model's names, without case and punctuation. RealSense's SDK projects with all its Brown-Conrady
# models forwards, the inverse one too; they differ from OpenCV's only in terms of second order.
_MODELS = {
    "plumb_bob": "plumbbob|radtan|radialtangential|rationalpolynomial|none|(inverse|modified)?brownconrady",
    "equidistant": "equidistant|equi|fisheye|kannalabrandt4?",
}


@dataclass(frozen=True)
class Lens:
    """The unrectified camera: K, D and R of a CameraInfo."""

    camera: Camera
    model: str
    distortion: tuple[float, ...]
    rectification: tuple[float, ...]


@dataclass(frozen=True)
class Calibration:
    """A size of 0×0 stands for the image's own."""

    rectified: Camera
    lens: Lens | None = None  # None when there is no distortion
    why_rectified: str = ""  # if set, the reason to think that the pixels are rectified despite the lens
    remark: str = field(default="", compare=False)  # for the log
    fault: str = ""  # if set, why it cannot be used; it is raised only if no setting replaces this calibration

    def windowed(self, left: int, top: int, width: int, height: int) -> "Calibration":
        return self._changed(
            lambda each: replace(each, width=width, height=height, cx=each.cx - left, cy=each.cy - top)
        )

    def resized(self, width: int, height: int) -> "Calibration":
        return self._changed(lambda each: each.resized(width, height))

    def steadied(self, earlier: "Calibration | None") -> "Calibration":
        """With the earlier cameras where these only waver, since a new camera clears the memory and the map."""
        if earlier is None or not _is_alike(self.rectified, earlier.rectified):
            return self
        lens = self.lens
        if lens and earlier.lens and _is_alike(lens.camera, earlier.lens.camera):
            lens = replace(lens, camera=earlier.lens.camera)
        return replace(self, rectified=earlier.rectified, lens=lens)

    def _changed(self, change: Callable[[Camera], Camera]) -> "Calibration":
        lens = replace(self.lens, camera=change(self.lens.camera)) if self.lens else None
        return replace(self, rectified=change(self.rectified), lens=lens)


def lens_model(name: str, coefficients: int) -> str:
    """ROS's name for it, or empty if it is unknown."""
    plain = re.sub(r"[\W_]", "", name.lower())
    model = next((model for model, names in _MODELS.items() if re.fullmatch(names, plain)), "")
    return "rational_polynomial" if model == "plumb_bob" and coefficients > 5 else model


def _is_alike(a: Camera, b: Camera) -> bool:
    return (
        a.shape == b.shape
        and max(abs(a.fx - b.fx), abs(a.fy - b.fy)) <= max(_WAVER_PX, _FOCAL_WAVER * a.fx)
        and max(abs(a.cx - b.cx), abs(a.cy - b.cy)) <= max(_WAVER_PX, _FOCAL_WAVER * a.width / 2)
    )


def _off_centre(camera: Camera) -> float:
    return float(np.hypot(camera.cx - camera.width / 2, camera.cy - camera.height / 2) / (camera.width or np.inf))


def interpret(width: int, height: int, k: Any, d: Any, r: Any, p: Any, model: str) -> Calibration | None:
    """None for an uncalibrated camera, whose matrices are zero."""
    calibration = _as_given(width, height, k, d, r, p, lens_model(model, len(d)) or model)
    if calibration is None or calibration.fault or not (width and height):
        return calibration
    camera = calibration.rectified
    shares = np.array([camera.cx / width, camera.cy / height])
    # A driver that changes its resolution may keep the old matrices. The size is then left to the image.
    if (2 * shares > _OTHER_SIZE).all() or (2 * shares < 1 / _OTHER_SIZE).all():
        return calibration.windowed(0, 0, 0, 0)
    if np.abs(shares - 0.5).max() > _FAR_OFF_CENTRE:
        centre = f"the centre ({camera.cx:.0f}, {camera.cy:.0f}) lies far from the middle of {width}×{height} pixels"
        return replace(calibration, remark=f"{centre}, which is right only for a cropped image")
    return calibration


def _as_given(width: int, height: int, k: Any, d: Any, r: Any, p: Any, model: str) -> Calibration | None:
    matrices = np.reshape(k, (3, 3)), np.reshape(p, (3, 4))
    # Some drivers fill an unknown matrix with the identity.
    raw, rectified = (
        Camera.from_matrix(width, height, m) if np.isfinite(m).all() and min(m[0, 0], m[1, 1]) > 1 else None
        for m in matrices
    )
    is_distorted = bool(np.any(d)) or model == "equidistant"
    if raw and matrices[0][2, :2].any():
        if is_distorted or not rectified:
            fault = "its camera matrix is transposed, as MATLAB writes it: give the rows fx 0 cx, 0 fy cy, 0 0 1"
            return Calibration(raw, fault=fault)
        raw = None
    rectified = rectified or raw
    if rectified is None or not np.isfinite(np.r_[d, np.ravel(r)]).all():
        return None
    if raw is None or (not is_distorted and _is_alike(raw, rectified)):
        return Calibration(rectified)
    rotation = np.ravel(r) if np.any(r) else np.eye(3).ravel()
    if not is_distorted and np.allclose(rotation, np.eye(3).ravel(), atol=1e-6):
        return _without_distortion(raw, rectified)
    distortion = tuple(map(float, d)) or (0.0,) * 5
    lens = Lens(raw, model if is_distorted and model else "plumb_bob", distortion, tuple(map(float, rotation)))
    offset = min((raw.cx - rectified.cx) / (width or np.inf), (raw.cy - rectified.cy) / (height or np.inf))
    is_foreign = offset > _FOREIGN_CENTRE_OFFSET and _off_centre(raw) > _off_centre(rectified)
    return Calibration(rectified, lens, "K and D describe a larger sensor, as in KITTI's bags" if is_foreign else "")


def _without_distortion(from_k: Camera, from_p: Camera) -> Calibration:
    """Nothing needs rectifying, so K and P should agree. Simulators set K and leave P at its default."""
    conflict = f"K (fx {from_k.fx:.1f}) and P (fx {from_p.fx:.1f}) disagree although there is no distortion"
    if _off_centre(from_k) > _off_centre(from_p) + _FOREIGN_CENTRE_OFFSET:
        return Calibration(from_p, remark=f"{conflict}: using P, since K is for another image size")
    return Calibration(from_k, remark=f"{conflict}: using K")


def from_camera_info(info: Any, image_topic: str) -> Calibration | None:
    """`info` is a ROS 2 or a ROS 1 message. Binning needs no handling: cameras are scaled to their image."""
    k, d, r, p = (getattr(info, name if hasattr(info, name) else name.upper()) for name in "kdrp")
    calibration = interpret(info.width, info.height, k, d, r, p, info.distortion_model)
    if calibration and info.roi.width and info.roi.height:
        calibration = calibration.windowed(info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height)
    if calibration and calibration.lens and any(part.startswith("image_rect") for part in image_topic.split("/")):
        return replace(calibration, why_rectified="its topic is named image_rect")
    return calibration
