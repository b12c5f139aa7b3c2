"""The memory as dense steps take it: a fixed number of slots on the device, and the steps themselves."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import uploaded
from fov_extrapolation_ros.backends.kernels import painting as painting_kernels
from fov_extrapolation_ros.backends.kernels import resizing as resizing_kernels
from fov_extrapolation_ros.backends.kernels import warping as warping_kernels
from fov_extrapolation_ros.geometry.painting import develop, paint
from fov_extrapolation_ros.geometry.sampling import reduced, resize
from fov_extrapolation_ros.geometry.splatting import splat
from fov_extrapolation_ros.geometry.views import lens_of, relative_poses
from fov_extrapolation_ros.geometry.warping import Channel, warp
from fov_extrapolation_ros.inputs.mask import resized
from fov_extrapolation_ros.memory.keyframes import Keyframe, Snapshot


@dataclass(frozen=True)
class Steps:
    """The renderer's heavy steps. The defaults are their definitions, which pass gradients."""

    splat: Callable[..., Tensor] = splat
    warp: Callable[..., tuple[Tensor, Tensor, Tensor, Tensor]] = warp
    paint: Callable[..., Tensor] = paint
    develop: Callable[..., Tensor] = develop
    resize: Callable[[Tensor, tuple[int, ...]], Tensor] = resize

    @classmethod
    def on(cls, backend: Backend) -> "Steps":
        return cls(
            backend.step(splat, warping_kernels.splat),
            backend.step(warp, warping_kernels.warp),
            backend.step(paint, painting_kernels.paint),
            backend.step(develop, painting_kernels.develop),
            backend.kernel(resize, resizing_kernels.resize),
        )


@dataclass(frozen=True)
class Slots:
    """Empty slots come first, then the keyframes from the oldest, and last the present frame."""

    snapshot: Snapshot
    frames: tuple[Keyframe, ...]  # the present frame stands in for the empty slots
    is_used: np.ndarray
    poses: np.ndarray  # (N, 4, 4) world_from_camera
    lenses: Tensor  # (N, 4)
    maps: Tensor  # (N, 7, h, w)
    points: Tensor  # (N, H, W) inverse depth, 0 where there is nothing to splat
    errors: Tensor  # (N, H, W) of those points
    slots_from_slots: Tensor  # (N, N, 3, 4)
    is_unmasked: Tensor  # (H, W)
    image_rows: int  # of the pictures that are painted
    half_width: float = 0.5  # only this much of each frame counts, to either side of its middle

    @classmethod
    def of(cls, snapshot: Snapshot, capacity: int) -> "Slots":
        """`capacity` is the number of keyframes. Any that is of another size than the present frame is left out."""
        present, device = snapshot.present, snapshot.present.picture.device
        keyframes = [each for each in snapshot.keyframes if each.camera.shape == present.camera.shape][-capacity:]
        empty = capacity - len(keyframes)
        frames = (*[present] * empty, *keyframes, present)
        is_used = np.array([False] * empty + [True] * len(keyframes) + [snapshot.is_usable])
        poses = np.stack([each.view.world_from_camera for each in frames])
        # What has only just left the view is placed well even at the edges of things.
        latest = [each.scene.inverse_depth * ~each.scene.moving for each in (*keyframes[-1:], present)]
        nothing = torch.zeros_like(latest[-1])
        points = torch.stack([*[nothing] * empty, *(each.still_points for each in keyframes[:-1]), *latest])
        points[-1] *= snapshot.is_usable
        maps = torch.stack([*[torch.zeros_like(present.maps)] * empty, *(each.maps for each in frames[empty:])])
        is_unmasked = torch.ones_like(present.scene.moving)
        if (mask := snapshot.frame.mask) is not None:  # the robot's own body is no part of the scene
            is_unmasked = uploaded(resized(mask, *nothing.shape[::-1]), device)
            points *= is_unmasked
            maps[:, Channel.INVERSE_DEPTH] *= reduced(is_unmasked.float(), 2) == 1
        lenses = uploaded(np.stack([lens_of(each.camera) for each in frames]), device)
        among = uploaded(relative_poses(poses, poses) * is_used[:, None, None, None], device)
        errors, rows = torch.stack([each.shape_error for each in frames]), present.camera.height
        return cls(snapshot, frames, is_used, poses, lenses, maps, points, errors, among, is_unmasked, rows)

    def cropped(self, half_width: float) -> "Slots":
        """As if every frame showed only this much to either side of its middle."""
        width, zoom = self.points.shape[2], 0.5 / half_width
        is_kept = ((torch.arange(width, device=self.device) + 0.5) / width - 0.5).abs() <= half_width
        # Seen through this, a point lies in a frame only if it lies in that part of it.
        among, (fx, _, cx, _) = self.slots_from_slots.clone(), self.lenses[:, None, :, None].unbind(2)
        among[:, :, 0] = zoom * among[:, :, 0] + (zoom - 1) * (cx - 0.5) / fx * among[:, :, 2]
        return replace(self, points=self.points * is_kept, slots_from_slots=among, half_width=half_width)

    @property
    def device(self) -> torch.device:
        return self.maps.device
