"""The ground plane, and the flat world: the guess for depth that needs no evidence."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import rigid

_FALL = 0.015  # metres for each metre
_BACKDROP_CAMERA_HEIGHTS = 15.0


@dataclass(frozen=True)
class Ground:
    """In a camera's frame."""

    down: np.ndarray  # the unit normal
    height_m: float
    is_seen: bool = True  # else only the mount says so

    @property
    def plane(self) -> np.ndarray:
        """Its product with a ray is the ground's inverse depth along that ray."""
        return self.down / self.height_m

    @property
    def level_from_camera(self) -> np.ndarray:
        """The level frame stands on the ground under the camera, with z up and x the way that the camera faces."""
        ahead = np.array([0, 0, 1.0] if abs(self.down[2]) < 0.95 else [0, -1.0, 0])
        forward = ahead - (ahead @ self.down) * self.down
        forward /= np.linalg.norm(forward)
        return rigid([forward, np.cross(forward, self.down), -self.down], [0, 0, self.height_m])

    def farthest(self, camera: Camera) -> np.ndarray:
        """(H, W) least log inverse depth, since nothing lies under the ground. It may fall away a little."""
        descent = np.tensordot(self.down.astype(np.float32), rays_of(camera), 1) - np.float32(_FALL)
        return np.asarray(np.log(np.maximum(descent, 1e-6) / np.float32(self.height_m)))

    def moved(self, after_from_before: np.ndarray) -> "Ground | None":
        down = after_from_before[:3, :3] @ self.down
        height_m = self.height_m + float(down @ after_from_before[:3, 3])
        return Ground(down, height_m, self.is_seen) if height_m > 0.01 else None


def flat_world(camera: Camera, height_m: float, pitch_degrees: float, device: torch.device) -> Tensor:
    """(H, W) inverse depth of level ground that ends at an upright backdrop."""
    pitch = math.radians(pitch_degrees)
    down = (torch.arange(camera.height, device=device) - camera.cy) / camera.fy
    descent = down * math.cos(pitch) + math.sin(pitch)
    return (descent.clamp(min=1 / _BACKDROP_CAMERA_HEIGHTS) / height_m)[:, None].expand(camera.shape)


@lru_cache(maxsize=8)
def rays_of(camera: Camera) -> np.ndarray:
    """(3, H, W) directions with z = 1."""
    columns, rows = np.meshgrid(np.arange(camera.width, dtype=np.float32), np.arange(camera.height, dtype=np.float32))
    return np.stack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones_like(rows)])
