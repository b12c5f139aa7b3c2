"""The memory carried into views. Maps are (V, H, W) on the cells of V views, with slots or sources after V."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import in_float32, uploaded
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.geometry.sampling import dilate
from fov_extrapolation_ros.geometry.splatting import surface_of
from fov_extrapolation_ros.geometry.views import (
    Cylinder,
    View,
    lens_of,
    projected,
    rays_through,
    relative_poses,
    transformed,
)
from fov_extrapolation_ros.geometry.warping import COLOUR, NO_SCORE, Channel, read
from fov_extrapolation_ros.inputs import mask
from fov_extrapolation_ros.rendering.slots import Slots, Steps

_MAX_GAIN = 1.6
# Poses drift and things change, so recent frames lead in score.
_RECENCY, _RECENT_S = 1.0, 0.3
# The growth of a depth's relative error, and the displacement in radians, beyond which a memory is no better than
# a guess. The view all round is for finding one's way, where a rough place is still of use.
_PINHOLE_LIMITS, _CYLINDER_LIMITS = (0.15, 0.08), (0.6, 0.55)
_FARTHEST = 80  # typical depths


@dataclass(frozen=True)
class Warped:
    memory: Slots
    views: Sequence[View]
    rays: Tensor  # (V, 3, H, W)
    surface: Tensor  # inverse depth, by which the positions were found
    positions: Tensor  # (V, N, 2, H, W) in every slot
    valid: Tensor  # (V, N, H, W): whether it really shows the surface
    chosen: Tensor  # (V, K, H, W): each cell's sources, as slots, best first
    sources: Tensor  # (V, K, 13, H, W), as `Channel` names them
    observed: Tensor  # where the camera sees the cell

    def __getitem__(self, channel: Channel) -> Tensor:
        return self.sources[:, :, channel]

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the views at full size."""
        return self.views[0].camera.shape

    @cached_property
    def images(self) -> tuple[Tensor, ...]:
        return tuple(frame.picture.pixels(self.memory.image_rows) for frame in self.memory.frames)

    @cached_property
    def is_source(self) -> Tensor:
        return self[Channel.SCORE] > NO_SCORE

    @cached_property
    def present(self) -> Tensor:
        """(V, 7, H, W): the present frame's maps. Its border repeats outward."""
        maps, positions = self.memory.snapshot.present.maps[None], self.positions[:, -1:]
        smooth, labels = read(maps[:, : Channel.LABEL], positions), read(maps[:, Channel.LABEL :], positions, "nearest")
        return torch.cat([smooth, labels], 2)[:, 0]

    @cached_property
    def _overlap(self) -> tuple[Tensor, Tensor]:
        """At a few cells: every slot's colour (V, N, 3, h, w), and whether the present frame shows them too."""
        few = (..., slice(1, None, 3), slice(1, None, 3))
        valid = self.valid[few] & self.valid[:, -1:][few] & bool(self.memory.is_used[-1])
        return read(self.memory.maps[:, COLOUR], self.positions[few]), valid[:, :, None]

    @cached_property
    def gains(self) -> Tensor:
        """(V, N, 3), which bring each slot to the present exposure. Clipped colours say nothing of that."""
        colours, is_shared = self._overlap
        usable = is_shared & (torch.maximum(colours, colours[:, -1:]) < 0.95)
        # The constant pulls the gain to 1 where there is little overlap.
        before, after = ((values * usable).sum((3, 4)) + 2 for values in (colours, colours[:, -1:]))
        return (after / before).clamp(1 / _MAX_GAIN, _MAX_GAIN)

    @cached_property
    def mismatch(self) -> Tensor:
        """(V, N): each slot's mean colour error where the present frame can tell, and 0 if it cannot."""
        colours, is_shared = self._overlap
        errors = ((colours * self.gains[..., None, None]).clamp(max=1) - colours[:, -1:]).abs() * is_shared
        return errors.mean(2).sum((2, 3)) / (is_shared.sum((2, 3, 4)) + 3)

    @cached_property
    def colours(self) -> Tensor:
        """(V, K, 3, H, W): the sources' colours at the present exposure."""
        index = self.chosen.flatten(2)[:, :, None].expand(-1, -1, 3, -1)
        gains = self.gains.mT[:, None].expand(-1, index.shape[1], -1, -1).gather(3, index)
        return (self.sources[:, :, COLOUR] * gains.unflatten(3, self.surface.shape[1:])).clamp(max=1)

    def invented(self) -> Tensor | None:
        """The cells in the camera's view that hold pixels which rectifying made up, if only at their edge."""
        if (is_real := self.memory.snapshot.frame.is_real) is None:
            return None
        made_up = uploaded(~mask.resized(is_real, *self.memory.maps.shape[:1:-1]), self.memory.device).float()
        return self.observed & (dilate(read(made_up[None, None], self.positions[:, -1:])[:, 0, 0]) > 0)

    def positions_in(self, others: Sequence[View]) -> Tensor:
        """(V, 2, H, W): where each view's surface lies in the pinhole view of the same index."""
        device = self.memory.device
        points = transformed(poses_between(others, self.views, device), self.rays, self.surface)
        return projected(points, lenses_of(others, device))[0]


class DenseWarp(NamedTuple):
    """What the network reads of a warp: only tensors, so that they can be batched or enter a CUDA graph."""

    surface: Tensor
    positions: Tensor
    valid: Tensor
    chosen: Tensor
    sources: Tensor
    observed: Tensor
    present: Tensor
    gains: Tensor
    images: tuple[Tensor, ...]
    shape: tuple[int, int]

    @classmethod
    def of(cls, warped: Warped) -> "DenseWarp":
        return cls(*(getattr(warped, name) for name in cls._fields))

    def warped(self) -> Warped:
        """It has neither memory nor views. What a warp would work out from those is filled in."""
        warped = object.__new__(Warped)
        vars(warped).update(self._asdict())
        return warped


def lenses_of(views: Sequence[View], device: torch.device) -> Tensor:
    return uploaded(np.stack([lens_of(view.camera) for view in views]), device)


def poses_between(targets: Sequence[View], sources: Sequence[View], device: torch.device) -> Tensor:
    """(V, 3, 4): each target from the source of the same index."""
    poses = [invert(a.world_from_camera) @ b.world_from_camera for a, b in zip(targets, sources, strict=True)]
    return uploaded(np.stack(poses)[:, :3].astype(np.float32), device)


def propagate(memory: Slots, views: Sequence[View], grid: tuple[int, int], steps: Steps) -> Warped:
    """The views are of one kind, and have the present camera's place and time."""
    device, snapshot, is_cylinder = memory.device, memory.snapshot, isinstance(views[0].camera, Cylinder)
    poses, lenses = np.stack([view.world_from_camera for view in views]), lenses_of(views, device)
    # What is observed needs no source, so the present frame does not compete with the keyframes.
    is_offered = np.r_[memory.is_used[:-1], False]
    ages_s = np.array([views[0].time_ns - each.view.time_ns for each in memory.frames]).clip(min=0) / 1e9
    leads = -_RECENCY * np.log1p(ages_s / _RECENT_S)
    offsets = uploaded(np.where(is_offered, leads, NO_SCORE).astype(np.float32), device)
    into, back = (uploaded(relative_poses(*pair), device) for pair in ((poses, memory.poses), (memory.poses, poses)))
    most_growth, most_drift_rad = _CYLINDER_LIMITS if is_cylinder else _PINHOLE_LIMITS
    with torch.no_grad(), in_float32(lenses):
        sums = steps.splat(
            memory.points,
            memory.errors,
            memory.lenses,
            memory.slots_from_slots,
            into,
            lenses,
            grid,
            is_cylinder,
            most_growth,
        )
        surface = surface_of(sums, 1 / (_FARTHEST * snapshot.typical_depth_m))
        rays = rays_through(lenses, grid, is_cylinder)
        positions, valid, chosen, sources = steps.warp(
            surface, rays, back.transpose(0, 1), memory.lenses, memory.maps, offsets, memory.half_width, most_drift_rad
        )
    across, down = (positions[:, -1] - 0.5).abs().unbind(1)
    observed = (across <= memory.half_width) & (down <= 0.5)
    return Warped(memory, views, rays, surface, positions, valid, chosen, sources, observed)
