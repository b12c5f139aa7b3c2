"""The keyframes that depth is triangulated against, and the choice among them by parallax."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, invert, rigid
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.perception.motion import ray_error_rad

_KEPT = 6
_WIDE_BASELINE = 0.17  # as a share of the near depth
_MATCHING_ERROR_PX = 0.15


@dataclass(frozen=True)
class Reference:
    world_from_camera: np.ndarray
    spin_rad_s: np.ndarray
    texture: Tensor
    coarse_texture: Tensor  # at half size


@dataclass(frozen=True)
class Views:
    textures: Tensor  # (2, H, W)
    coarse_textures: Tensor
    mappings: np.ndarray  # (2, 2, 3, 4): into the textures, and into the coarse ones
    errors_px: np.ndarray  # infinite for a slot that is empty
    inverse_depth_error: float  # that the error of the poses causes


@lru_cache(maxsize=8)
def _halved(grid: Camera) -> Camera:
    return Camera(grid.width // 2, grid.height // 2, grid.fx / 2, grid.fy / 2, grid.cx / 2 - 0.25, grid.cy / 2 - 0.25)


class References:
    def __init__(self) -> None:
        self._kept: list[Reference] = []
        self._near_depth_m = 1.0

    @property
    def newest(self) -> Reference:
        return self._kept[-1]

    def add(self, reference: Reference, near_depth_m: float) -> None:
        """They thin out with their distance, and reach as far back as the wide baseline."""
        self._kept, self._near_depth_m = [*self._kept, reference], near_depth_m
        if len(self._kept) > _KEPT:
            places = np.array([each.world_from_camera[:3, 3] for each in self._kept])
            behind = np.r_[np.cumsum(np.linalg.norm(np.diff(places, axis=0), axis=1)[::-1])[::-1], 0] / near_depth_m
            gaps = (behind[:-2] - behind[2:]) / (behind[1:-1] + 0.03)
            del self._kept[0 if behind[1] > _WIDE_BASELINE else 1 + int(gaps.argmin())]

    def stretch(self, factor: float) -> None:
        centre = self.newest.world_from_camera[:3, 3]
        for n, each in enumerate(self._kept):
            pose = rigid(each.world_from_camera[:3, :3], centre + factor * (each.world_from_camera[:3, 3] - centre))
            self._kept[n] = replace(each, world_from_camera=pose)
        self._near_depth_m *= factor

    def views(self, grid: Camera, own: Reference, jitter_rad: float) -> Views:
        """The newest, which matches best, and an older one that adds parallax while it shows much of this view."""
        kept = self._kept or [own]
        steps = np.array([invert(each.world_from_camera) @ own.world_from_camera for each in kept])
        baselines_m, turns = np.linalg.norm(steps[:, :3, 3], axis=1) + 1e-6, np.array([angle_rad(s) for s in steps])
        misfit = np.abs(np.log(baselines_m / self._near_depth_m / _WIDE_BASELINE)) + 3 * turns / grid.least_field_rad
        chosen = [len(kept) - 1, int(misfit[:-1].argmin()) if len(kept) > 1 else 0]
        errors_rad = np.array(
            [ray_error_rad(steps[n], jitter_rad, own.spin_rad_s - kept[n].spin_rad_s) for n in chosen]
        )
        errors_px = np.where(np.arange(2) < len(self._kept), _MATCHING_ERROR_PX + errors_rad * grid.fx / 2, np.inf)
        return Views(
            torch.stack([kept[n].texture for n in chosen]),
            torch.stack([kept[n].coarse_texture for n in chosen]),
            np.stack([mapping(each, each, steps[chosen]) for each in (grid, _halved(grid))]),
            errors_px,
            float((errors_rad / baselines_m[chosen]).min()),
        )
