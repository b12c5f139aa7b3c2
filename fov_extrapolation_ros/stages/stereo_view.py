"""The third stage: views from beside the camera, and which of their pixels to trust."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array, to_planes, uploaded
from fov_extrapolation_ros.backends.kernels import resizing
from fov_extrapolation_ros.backends.kernels import stereo as stereo_kernels
from fov_extrapolation_ros.backends.scene_model import SceneModel, uses_large
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import flat_world
from fov_extrapolation_ros.geometry.sampling import box_blur, resize
from fov_extrapolation_ros.geometry.stereo import refined_right_view, refinement_of, warp_rightward
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.memory.scene import MEAN_TO_SIGMA, WORST_ERROR, Scene
from fov_extrapolation_ros.networks.mobilenet import input_shape
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.perception.scale import KNOWN_SCALE_ERROR
from fov_extrapolation_ros.settings import Settings

_FUSABLE_SHIFT, _GUESSED_SHIFT = 0.03, 0.01  # shares of the picture's width
_REFINED_FROM_PX = 6.0


@dataclass(frozen=True)
class _Steps:
    warp: Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    refine: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]]
    full_size: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    resize: Callable[[Tensor, tuple[int, ...]], Tensor]


@dataclass(frozen=True)
class StereoView:
    """One frame's result at full size. Each output is computed when it is first read.

    A negative baseline gives the view from the left, which is still called `right` here and on its topic.
    """

    frame: Frame
    baseline_m: float
    pixels: Tensor  # (H, W, 3) uint8
    small_image: Tensor  # (1, 3, h, w), as the networks take it
    inverse_depth: Tensor  # (1, 1, h, w)
    error: Tensor  # of the same size: the standard deviation of log depth, without that of the scale
    scale_error: Tensor  # one value
    steps: _Steps

    def at(self, baseline_m: float) -> "StereoView":
        """Another view from the same disparity."""
        return replace(self, baseline_m=baseline_m)

    @property
    def has_scale(self) -> bool:
        """Whether its metres are known."""
        return float(self.scale_error) < KNOWN_SCALE_ERROR

    @property
    def fusable_baseline_m(self) -> float:
        """The one that shifts the nearest things by as much as the eyes fuse with ease."""
        nearest, camera = float(self.inverse_depth[..., ::2, ::2].quantile(0.99)), self.frame.camera
        return _FUSABLE_SHIFT * camera.width / (camera.fx * nearest)

    def unscaled(self, baseline_m: float) -> "StereoView":
        """`at` a baseline that was chosen by the depth itself, which an error of the scale does not make wrong."""
        return replace(self, baseline_m=baseline_m, scale_error=0 * self.scale_error)

    @cached_property
    def depth_m(self) -> Tensor:
        return 1 / self.steps.resize(self.inverse_depth, self.frame.camera.shape)[0, 0]

    @cached_property
    def disparity_px(self) -> Tensor:
        """On the input's grid: its column less the other view's."""
        return self._disparity_px(self.frame.camera.shape)[0, 0]

    def _disparity_px(self, shape: tuple[int, ...]) -> Tensor:
        focal_px = self.frame.camera.fx * shape[1] / self.frame.camera.width
        return self.steps.resize(focal_px * self.baseline_m * self.inverse_depth, shape)

    def _mirrored(self, maps: Tensor, axis: int = -1) -> Tensor:
        """A view to the left is the mirror image of one to the right."""
        return maps.flip(axis) if self.baseline_m < 0 else maps

    def _refinement(self) -> Tensor:
        disparity_px = self._disparity_px(tuple(self.small_image.shape[2:])).abs()
        warped = self.steps.warp(self._mirrored(self.small_image), self._mirrored(disparity_px))
        doubt, addition, fade = (each.float().nan_to_num(0, 0, 0) for each in self.steps.refine(*warped))
        # A view that has hardly moved needs no refining, whatever the networks say.
        moved = (disparity_px.amax() / _REFINED_FROM_PX).clamp(max=1)
        refinement = refinement_of(warped[0], moved * doubt, addition, moved * fade)[0]
        refinement[-1] *= self._sureness(tuple(refinement.shape[1:]))
        return refinement

    def _sureness(self, shape: tuple[int, ...]) -> Tensor:
        """On the other view's grid: it halves where the disparity may be off by `_GUESSED_SHIFT`."""
        disparity_px = self._mirrored(self._disparity_px(shape).abs())
        variance = self._mirrored(self.steps.resize(self.error, shape)).square() + self.scale_error.square()
        doubt = variance * (disparity_px / (_GUESSED_SHIFT * shape[1])).square()
        return 1 / (1 + self.steps.warp(doubt, disparity_px)[0][0, 0])

    def _view(self, left: Tensor, refinement: Tensor) -> tuple[Tensor, Tensor]:
        disparity_px = self._mirrored(-self.disparity_px) if self.baseline_m < 0 else self.disparity_px
        pixels, confidence = self.steps.full_size(self._mirrored(left, 1), disparity_px, refinement)
        return self._mirrored(pixels, 1), self._mirrored(confidence)

    @cached_property
    def _refined(self) -> tuple[Tensor, Tensor]:
        refinement = self._refinement()
        pixels, confidence = self._view(self.pixels, refinement)
        if (is_real := self.frame.is_real) is not None:  # what rectifying made up moves with the picture
            made_up = uploaded(255 * (~is_real).view(np.uint8), pixels.device)[..., None].expand(-1, -1, 3)
            confidence = confidence * (self._view(made_up, torch.zeros_like(refinement))[0][..., 0] == 0)
        return pixels, confidence

    @cached_property
    def warped_bgr(self) -> np.ndarray:
        """Before the refiner."""
        return to_array(self._view(self.pixels, self.small_image.new_zeros(5, 1, 1))[0])

    @cached_property
    def right_bgr(self) -> np.ndarray:
        return to_array(self._refined[0])

    @property
    def confidence(self) -> Tensor:
        """0 for a pixel that the input does not show, whatever the merger thinks of it."""
        return self._refined[1]


def _unrefined(warped: Tensor, _disparity_px: Tensor, _seen: Tensor) -> tuple[Tensor, ...]:
    """Without networks: a wrong disparity matters as much as the picture varies."""
    grey = warped.mean(1, keepdim=True)
    doubt = 1 - (-20 * box_blur(grey.diff(append=grey[..., -1:]).abs(), 4).clamp(min=0)).exp()
    return doubt, torch.zeros_like(warped), torch.zeros_like(doubt)


class StereoViewStage:
    def __init__(self, settings: Settings, is_photo: bool = False) -> None:
        """`is_photo` says that its pictures stand alone, and may each take a second."""
        self._settings, self._backend, self._is_photo = settings, Backend(settings), is_photo
        backend = self._backend
        self.device, self.baseline_m = backend.device, settings.baseline
        refine: Callable[..., tuple[Tensor, ...]] = _unrefined
        if settings.networks:
            network = backend.load(StereoNetwork)
            self._predictor, refine = backend.compiled(network.predictor), backend.compiled(network.mender)
        warp = backend.step(warp_rightward, stereo_kernels.warp_rightward)
        full_size = backend.step(refined_right_view, stereo_kernels.refined_right_view)
        self._steps = _Steps(warp, refine, full_size, backend.kernel(resize, resizing.resize))

    @cached_property
    def _scene_model(self) -> SceneModel | None:
        """Beside `depth_pose` it is never needed, and so never loaded."""
        is_wanted = self._settings.depth_model or uses_large(self._settings, self.device, self._is_photo)
        return SceneModel(self._settings, self._backend, self._is_photo) if is_wanted else None

    @torch.inference_mode()
    def __call__(self, frame: Frame, scene: Scene | None = None) -> StereoView:
        """With `depth_pose`'s scene of this frame, the disparity is that depth's. Else it is predicted here."""
        small = frame.camera.resized(*input_shape(frame.camera)[::-1])
        pixels, small_image = uploaded(frame.bgr, self.device), to_planes(frame.bgr, self.device, small.shape)[None]
        if scene:  # its error includes that of the scale
            depth = scene.inverse_depth[None, None], scene.depth_error[None, None], small_image.new_zeros(())
        else:
            depth = self._predicted(frame, small, small_image)
        return StereoView(frame, self.baseline_m, pixels, small_image, *depth, self._steps)

    def _predicted(self, frame: Frame, small: Camera, small_image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Inverse depth, and its errors of shape and of scale."""
        settings = self._settings
        if not settings.networks:
            flat = flat_world(small, settings.assumed_camera_height, settings.camera_pitch, self.device)[None, None]
            return flat, torch.full_like(flat, WORST_ERROR), flat.new_zeros(())
        log_parallax, error, scale_error = self._predictor(small_image)
        inverse_depth = log_parallax.exp() / small.fx
        if model := self._scene_model:
            maps = model(frame.bgr, seen := model.seen(frame.camera))
            # In a street the predictor is as good and errs otherwise, so their mean is better than either.
            is_street = MEAN_TO_SIGMA * torch.maximum(scale_error, maps.scale_error) < KNOWN_SCALE_ERROR
            share = 0.5 * is_street * (not settings.depth_model)
            own = self._steps.resize(inverse_depth, tuple(maps.error.shape[2:])).log()
            inverse_depth = torch.lerp(maps.log_parallax - math.log(seen.fx), own, share).exp()
            error, scale_error = maps.error, maps.scale_error
        return inverse_depth, MEAN_TO_SIGMA * error, MEAN_TO_SIGMA * scale_error.reshape(())
