"""The third stage: the view from beside the camera, and which of its pixels to trust."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.devices import choose_device, to_pixels, to_planes
from fov_extrapolation_ros.geometry.ground import flat_world
from fov_extrapolation_ros.geometry.sampling import box_blur
from fov_extrapolation_ros.geometry.stereo import read_columns, view_from_the_right
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.settings import Settings


@dataclass(frozen=True)
class StereoView:
    """One frame's result at full size. Each output is computed when it is first read."""

    frame: Frame
    baseline_m: float
    disparity_px: Tensor  # (H, W) on the left view's grid

    @property
    def depth_m(self) -> Tensor:
        return self.frame.camera.fx * self.baseline_m / self.disparity_px

    @cached_property
    def _from_the_right(self) -> tuple[Tensor, Tensor]:
        columns, _, seen = view_from_the_right(self.disparity_px[None, None])
        return read_columns(to_planes(self.frame.bgr, seen.device)[None], columns)[0], seen[0, 0]

    @cached_property
    def right_bgr(self) -> np.ndarray:
        return to_pixels(self._from_the_right[0])

    @cached_property
    def confidence(self) -> Tensor:
        """0 where the left view shows nothing. Elsewhere a wrong disparity matters as much as the picture varies."""
        right, seen = self._from_the_right
        contrast = box_blur(right.mean(0).diff(dim=1, append=right.mean(0)[:, -1:]).abs(), 7)
        return seen * (-20 * contrast).exp().clamp(max=1)


class StereoViewStage:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.device = choose_device(settings.device)

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> StereoView:
        settings = self._settings
        inverse_depth = flat_world(frame.camera, settings.camera_height, settings.camera_pitch, self.device)
        return StereoView(frame, settings.baseline, frame.camera.fx * settings.baseline * inverse_depth)
