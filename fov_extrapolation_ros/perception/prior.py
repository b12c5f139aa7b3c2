"""What one image alone says of its scene, and how far that is believed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array, to_planes, uploaded
from fov_extrapolation_ros.backends.scene_model import SceneModel
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import flat_world
from fov_extrapolation_ros.geometry.poses import from_rotation_vector
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, is_movable
from fov_extrapolation_ros.memory.scene import MEAN_TO_SIGMA, WORST_ERROR, working
from fov_extrapolation_ros.networks.mobilenet import input_shape
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.perception.scale import KNOWN_SCALE_ERROR
from fov_extrapolation_ros.settings import Settings

_NEGLIGIBLE_ROLL = math.radians(10)
_FLAT_WORLD_ERROR, _MOVABLE_ERROR, _LEAST_ERROR = 0.6, 0.2, 0.05
_SURE_LABEL, _SURE_MOVABLE = 0.85, 0.6  # probabilities
_BORDER_LOGIT = -1.0
_CAR_HEIGHTS_M = 0.65, 2.3  # above a car's base frame, which may be at its axle or its IMU
HIGH_M, _MOST_ZOOM = 3.0, 2.4


@dataclass(frozen=True)
class Prior:
    """(H, W) maps on the working grid, on the host. Errors are standard deviations of log depth."""

    log_inverse_depth: np.ndarray
    error: np.ndarray  # of its shape
    labels: np.ndarray
    borders: np.ndarray  # where two people or vehicles meet
    scale_error: float  # of the metres as a whole; large for a scene that the network does not recognise

    @property
    def is_familiar(self) -> bool:
        return self.scale_error < KNOWN_SCALE_ERROR

    @cached_property
    def may_move(self) -> np.ndarray:
        """With a margin, as a measured depth spills over its outline."""
        movable = cv2.dilate(is_movable(self.labels).view(np.uint8), np.ones((7, 7), np.uint8))
        return np.asarray((movable > 0) | (self.labels == Label.SKY))


class FlatWorld:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self, bgr: np.ndarray, camera: Camera, roll_rad: float = 0.0, height_m: float = 0.0) -> Prior:
        settings, (upright, turn) = self._settings, _upright(working(camera), roll_rad)
        flat = flat_world(upright, settings.assumed_camera_height, settings.camera_pitch, torch.device("cpu")).log()
        values = _turning_back(upright, working(camera), turn)(to_array(flat))
        labels = np.full(values.shape, UNKNOWN_LABEL, np.uint8)
        return Prior(values, np.full_like(values, _FLAT_WORLD_ERROR), labels, np.zeros(values.shape, bool), WORST_ERROR)

    def motion(self, before: np.ndarray, after: np.ndarray, camera: Camera, inverse_depth: np.ndarray) -> None:
        return None


class Networks:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self._device, self._scene = backend.device, SceneModel(settings, backend)
        self._pose = backend.compiled(backend.load(PoseNetwork))

    def __call__(self, bgr: np.ndarray, camera: Camera, roll_rad: float = 0.0, height_m: float = 0.0) -> Prior:
        """`bgr` is of any size. `height_m` is the camera's above the ground, or 0 if that is not known."""
        upright, turn = _upright(camera, roll_rad)
        # From high up people are small, so the network looks closer.
        seen = self._scene.seen(upright, min(max(height_m / HIGH_M, 1), _MOST_ZOOM))
        if turn is not None:  # the network knows only upright pictures
            given = camera.resized(*bgr.shape[1::-1])
            warp = seen.matrix @ turn @ np.linalg.inv(given.matrix)
            bgr = cv2.warpAffine(bgr, warp[:2], seen.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        outputs = self._scene(cv2.resize(bgr, seen.shape[::-1]), seen)
        (log_parallax,), (error,), logits, stated, (borders,) = (to_array(each[0]) for each in outputs)
        if not np.isfinite(log_parallax.sum() + error.sum() + logits.sum()):
            raise InputError("the scene network overflowed: set `backend` to eager, which runs it in float32")
        on_grid = _turning_back(upright.resized(*error.shape[::-1]), working(camera), turn)
        depth, labels = on_grid(log_parallax) - np.float32(math.log(seen.fx)), _likeliest(logits, on_grid)

        # The network's metres are a car's, so a mount that says otherwise overrules it.
        is_car = not height_m or _CAR_HEIGHTS_M[0] < height_m < _CAR_HEIGHTS_M[1]
        scale_error = max(MEAN_TO_SIGMA * stated.item(), 0 if is_car else WORST_ERROR)
        if scale_error >= KNOWN_SCALE_ERROR:
            probability = on_grid(1 / np.exp(logits - logits.max(0)).sum(0))
            labels[probability < np.where(is_movable(labels), _SURE_MOVABLE, _SURE_LABEL)] = UNKNOWN_LABEL
            depth = np.maximum(depth, np.median(depth[::4, ::4]) - 2.5)  # a white wall may pass for sky
        error = np.maximum(MEAN_TO_SIGMA * on_grid(error), np.float32(_MOVABLE_ERROR) * is_movable(labels))
        error = error.clip(max(_LEAST_ERROR, 0.18 * scale_error))
        return Prior(depth, error, labels, on_grid(borders) > _BORDER_LOGIT, scale_error)

    def motion(self, before: np.ndarray, after: np.ndarray, camera: Camera, inverse_depth: np.ndarray) -> np.ndarray:
        """The pose network's guess at `after_from_before`, for two BGR pictures and the first one's depth."""
        rays, shape = PoseNetwork.rays(working(camera), self._device), input_shape(camera)
        # It learned on streets, so any other scene is scaled to a street's size for it.
        zoom = PoseNetwork.TYPICAL_INVERSE_DEPTH / float(np.median(inverse_depth))
        pictures = (to_planes(each, self._device, shape)[None] for each in (before, after))
        scaled = uploaded(zoom * inverse_depth, self._device)[None, None]
        motion = to_array(self._pose(*pictures, rays[None], scaled)[0])
        return from_rotation_vector(motion[:3], zoom * motion[3:])


def _likeliest(logits: np.ndarray, on_grid: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Enlarging the logits gives smooth outlines. Only the classes that lead somewhere need it."""
    leaders = np.nonzero((logits == logits.max(0)).any((1, 2)))[0].astype(np.uint8)
    scores = np.stack([on_grid(logits[label]) for label in leaders])
    return np.asarray(((scores == scores.max(0)) * leaders[:, None, None]).max(0))


def roll_of(base_from_camera: np.ndarray | None) -> float:
    """Radians about the optical axis, by which the picture must turn to stand upright."""
    if base_from_camera is None or abs(base_from_camera[2, 2]) > 0.95:  # straight up or down, no way is upright
        return 0.0
    right, down = -base_from_camera[2, :2]
    return math.radians(5 * round(math.degrees(math.atan2(right, down)) / 5))


def _upright(camera: Camera, roll_rad: float) -> tuple[Camera, np.ndarray | None]:
    """A camera that shows the whole picture upright, and the rotation into it; None if it is so already."""
    if abs(roll_rad) <= _NEGLIGIBLE_ROLL:
        return camera, None
    turn = from_rotation_vector([0, 0, roll_rad])[:3, :3]
    width, height = (np.abs(turn[:2, :2]) @ [camera.width, camera.height * camera.fx / camera.fy]).round().astype(int)
    centre = turn[:2, :2] @ [camera.cx - camera.width / 2, camera.cy - camera.height / 2] + [width / 2, height / 2]
    return replace(camera, width=int(width), height=int(height), fy=camera.fx, cx=centre[0], cy=centre[1]), turn


def _turning_back(upright: Camera, grid: Camera, turn: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
    """Brings a map of the upright camera onto the grid."""
    size = grid.width, grid.height
    if turn is None:
        return lambda values: cv2.resize(values, size)
    warp, flags = (upright.matrix @ turn @ np.linalg.inv(grid.matrix))[:2], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return lambda values: cv2.warpAffine(values, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
