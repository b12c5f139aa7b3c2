"""The view ahead: the wide view, warped by its own depth to where the camera is predicted to be."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, uploaded
from fov_extrapolation_ros.geometry.sampling import fill_holes, resize_nearest
from fov_extrapolation_ros.geometry.splatting import surface_of
from fov_extrapolation_ros.geometry.views import projected, rays_through, transformed
from fov_extrapolation_ros.inputs import mask
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Source
from fov_extrapolation_ros.memory.scene import FARTHEST_M, MEAN_TO_SIGMA, cells, working
from fov_extrapolation_ros.rendering.drawn import DrawnView
from fov_extrapolation_ros.rendering.prediction import Prediction
from fov_extrapolation_ros.rendering.propagation import lenses_of, poses_between
from fov_extrapolation_ros.rendering.rendered import RenderedView
from fov_extrapolation_ros.rendering.softening import inpaint, softened
from fov_extrapolation_ros.rendering.sprites import patches_of
from fov_extrapolation_ros.rendering.uncertainty import GUESS_COLOUR_ERROR

# The blur, as a share of how far a pixel may be displaced. More would lower the mean error further, and show less.
_SOFTNESS = 0.3
_GUESS_BLUR = 0.03  # of the picture's height
_HIDDEN = 1.4  # a surface lay behind one that is this much nearer
_GUESS_DEPTH_ERROR = 0.5
_LEAST_COLOUR_ERROR, _ERROR_PER_CONTRAST = 0.025, 0.65
_THREE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class _Warp:
    """Maps on the cells of the view ahead."""

    positions: np.ndarray  # (2, H, W) normalised, in the wide view
    inverse_depth: np.ndarray
    depth_ratio: np.ndarray  # now, over then
    drift: np.ndarray  # by which it may be displaced, as a share of the picture's height
    is_new: np.ndarray  # the wide view does not show it


@dataclass(frozen=True)
class AheadView(DrawnView):
    wide: RenderedView
    miss: np.ndarray  # of the predicted pose

    @classmethod
    def of(cls, wide: RenderedView, later: Prediction) -> "AheadView":
        view = replace(wide.view, world_from_camera=later.world_from_camera, time_ns=later.time_ns)
        return cls(wide.snapshot, view, wide, later.miss)

    @cached_property
    def _gone(self) -> np.ndarray:
        """On the wide view's working grid: what is tracked, and the robot's own body. Neither stays in the scene."""
        grid, narrow = working(self.camera), working(self.frame.camera)
        gone, left = np.zeros(grid.shape, np.uint8), (grid.width - narrow.width) // 2
        middle, present = gone[:, left : left + narrow.width], self.snapshot.present
        for patch in patches_of(self.snapshot.tracks, replace(present.view, camera=narrow), present.view.time_ns):
            middle[patch.window] |= patch.mask | to_array(present.scene.moving[patch.window])
        if self.frame.mask is not None:
            middle |= ~mask.resized(self.frame.mask, *narrow.shape[::-1])
        return np.asarray(cv2.dilate(gone, _THREE) > 0)

    @cached_property
    @torch.inference_mode()
    def _warp(self) -> _Warp:
        wide, gone, grid = self.wide, self._gone, cells(self.camera)
        now = 1 / resize_nearest(wide.still_depth_m, gone.shape).clamp(max=FARTHEST_M)[None]
        device, views = now.device, [self.view, wide.view]
        if gone.any():
            now = fill_holes(now[None], uploaded(~gone, device).float()[None, None])[0]
        lens, (there, back) = lenses_of(views[:1], device), poses_between(views, views[::-1], device)
        alone = torch.eye(3, 4, device=device)[None, None]
        sums = wide.steps.splat(
            now, torch.zeros_like(now), lens, alone, there[None, None], lens, grid.shape, False, 1.0
        )
        surface, rays = surface_of(sums, 1 / FARTHEST_M), rays_through(lens, grid.shape)
        positions, ratio = projected(transformed(back, rays, surface), lens)
        (u, v), (inverse_depth, ratio), (x, y, _) = map(to_array, (positions[0], torch.cat([surface, ratio]), rays[0]))

        def read(maps: np.ndarray) -> np.ndarray:
            return _read(maps, np.stack([u, v]))

        # A cell is displaced by the errors of the predicted turn, of the predicted travel, and of its own depth.
        (right, down, ahead), miss, radius = to_array(there[:, 3]), self.miss.astype(np.float32), np.hypot(x, y)
        by_turn = (miss[3] ** 2 + miss[4] ** 2) * (1 + x * x) ** 2 + (miss[5] * radius) ** 2
        by_travel = miss[0] ** 2 + miss[1] ** 2 + (miss[2] * radius) ** 2
        error = read(to_array(resize_nearest(wide.still_depth_uncertainty, grid.shape))) ** 2
        error = (error - (self.snapshot.present.scale_error / MEAN_TO_SIGMA) ** 2).clip(0, _GUESS_DEPTH_ERROR**2)
        by_depth = error / 2 * ((x * ahead - right) ** 2 + (y * ahead - down) ** 2)
        drift = np.sqrt(by_turn + (by_travel + by_depth) * inverse_depth**2) * np.float32(grid.fy / grid.height)
        beyond = np.maximum((np.abs(u - 0.5) - 0.5) * (grid.width / grid.height), np.abs(v - 0.5) - 0.5).clip(min=0)
        is_hidden = read(to_array(now[0])) * ratio > _HIDDEN * inverse_depth + 1 / (10 * self.snapshot.typical_depth_m)
        is_new = (beyond > 0) | is_hidden | (read(gone.view(np.uint8)) > 0) | (not self.snapshot.is_usable)
        return _Warp(np.stack([u, v]), inverse_depth, ratio, drift + 2 * beyond, is_new)

    def _carried(self, maps: Tensor) -> np.ndarray:
        """From the wide view at full size to the cells."""
        small = to_array(resize_nearest(maps, self._gone.shape))
        return _read(small, self._warp.positions)

    def _enlarged(self, maps: np.ndarray) -> Tensor:
        return resize_nearest(uploaded(maps, self.snapshot.present.picture.device), self.camera.shape)

    def still_bgr(self) -> np.ndarray:
        pixels, (height, width) = self.wide.still_bgr(), self.camera.shape
        inpaint(pixels, self._gone)
        u, v = self._warp.positions
        columns, rows = (cv2.resize(each, (width, height)) for each in (u * width - 0.5, v * height - 0.5))
        pixels = cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        guessed = cv2.blur((self._source == Source.IMAGINED.value).astype(np.float32), (5, 5))
        return softened(pixels, np.hypot(_SOFTNESS * self._warp.drift, _GUESS_BLUR * guessed))

    @cached_property
    def _source(self) -> np.ndarray:
        source = self._carried(self.wide.still_source).clip(min=Source.REMEMBERED.value)
        return np.where(self._warp.is_new, np.uint8(Source.IMAGINED), source)

    @cached_property
    def still_source(self) -> Tensor:
        return self._enlarged(self._source)

    @cached_property
    def still_uncertainty(self) -> Tensor:
        """A displaced pixel is wrong by about the contrast that lies within its reach."""
        warp, picture = self._warp, cv2.resize(self.bgr, self._warp.drift.shape[::-1])
        contrast = cv2.cvtColor(cv2.absdiff(picture, softened(picture, 2 * warp.drift)), cv2.COLOR_BGR2GRAY)
        contrast = cv2.blur(contrast, (5, 5)) * np.float32(_ERROR_PER_CONTRAST / 255)
        error = np.hypot(self._carried(self.wide.still_uncertainty), _LEAST_COLOUR_ERROR + contrast)
        return self._enlarged(np.maximum(error, np.float32(GUESS_COLOUR_ERROR) * warp.is_new))

    @cached_property
    def still_labels(self) -> Tensor:
        return self._enlarged(
            np.where(self._warp.is_new, np.uint8(UNKNOWN_LABEL), self._carried(self.wide.still_labels))
        )

    @cached_property
    def still_depth_m(self) -> Tensor:
        is_sky = np.isinf(self._carried(self.wide.still_depth_m))
        return self._enlarged(np.where(is_sky, np.float32(np.inf), 1 / self._warp.inverse_depth))

    @cached_property
    def still_depth_uncertainty(self) -> Tensor:
        warp = self._warp
        error = self._carried(self.wide.still_depth_uncertainty) * warp.depth_ratio.clip(1, 4)
        error = np.hypot(error, np.float32(self.miss[2]) * warp.inverse_depth)
        return self._enlarged(np.maximum(error, np.float32(_GUESS_DEPTH_ERROR) * warp.is_new))


def _read(maps: np.ndarray, positions: np.ndarray) -> np.ndarray:
    columns, rows = positions[0] * maps.shape[1] - 0.5, positions[1] * len(maps) - 0.5
    return cv2.remap(maps, columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
