"""The flat world: the guess for depth that needs no evidence."""

import math

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera

_BACKDROP_CAMERA_HEIGHTS = 15.0


def flat_world(camera: Camera, height_m: float, pitch_degrees: float, device: torch.device) -> Tensor:
    """(H, W) inverse depth of level ground that ends at an upright backdrop."""
    pitch = math.radians(pitch_degrees)
    down = (torch.arange(camera.height, device=device) - camera.cy) / camera.fy
    descent = down * math.cos(pitch) + math.sin(pitch)
    return (descent.clamp(min=1 / _BACKDROP_CAMERA_HEIGHTS) / height_m)[:, None].expand(camera.shape)
