"""The second stage: the wide view, from this frame, the keyframes and their coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.devices import choose_device, to_pixels, to_planes
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import resize, resize_nearest
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import Label, Source
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.blending import Blend, blend, paint_sides, place_in_wide
from fov_extrapolation_ros.stages.propagation import Layers, propagate, stack_scene
from fov_extrapolation_ros.stages.scene import Coordinates, Keyframe, working


@dataclass(frozen=True)
class WideView:
    """One frame's result at full size. Each output is computed when it is first read."""

    frame: Frame
    camera: Camera
    own: Coordinates
    blend: Blend
    layers: tuple[Layers, ...]

    @property
    def margin(self) -> int:
        return (self.camera.width - self.frame.camera.width) // 2

    @cached_property
    def bgr(self) -> np.ndarray:
        if not self.margin:
            return self.frame.bgr
        left, right = paint_sides(self.blend, [each.image for each in self.layers], self.camera.shape, self.margin)
        return np.hstack([to_pixels(left), self.frame.bgr, to_pixels(right)])

    @cached_property
    def uncertainty(self) -> Tensor:
        return self._around(resize(self.blend.uncertainty, self.camera.shape), 0.0)

    @cached_property
    def source(self) -> Tensor:
        source = torch.where(self.blend.remembered, Source.REMEMBERED.value, Source.IMAGINED.value).byte()
        return self._around(resize_nearest(source, self.camera.shape), Source.OBSERVED.value)

    @cached_property
    def labels(self) -> Tensor:
        return self._joined(self.blend.labels, self.own.scene.labels)

    @cached_property
    def depth_m(self) -> Tensor:
        """A best guess everywhere, which `depth_uncertainty` qualifies."""
        inverse_depth = self._joined(self.blend.inverse_depth, self.own.scene.inverse_depth)
        return (1 / inverse_depth).masked_fill(self.labels == Label.SKY, torch.inf)

    @cached_property
    def depth_uncertainty(self) -> Tensor:
        return self._joined(self.blend.depth_error, self.own.scene.depth_error)

    def _joined(self, wide: Tensor, narrow: Tensor) -> Tensor:
        return self._around(resize_nearest(wide, self.camera.shape), resize_nearest(narrow, self.frame.camera.shape))

    def _around(self, sides: Tensor, centre: Tensor | float) -> Tensor:
        joined = sides.clone()
        joined[:, self.margin : self.camera.width - self.margin] = centre
        return joined


class AggregatorStage:
    def __init__(self, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self._layers: dict[tuple[int, int, int], Layers] = {}

    @torch.inference_mode()
    def __call__(self, frame: Frame, coordinates: Coordinates, keyframes: Iterable[Keyframe]) -> WideView:
        """A keyframe that the coordinates name but that is not given is done without."""
        if frame.camera.shape != coordinates.narrow.shape:
            raise InputError(
                f"the aggregator's image is {frame.camera.width} pixels wide and depth_pose's "
                f"{coordinates.narrow.width}: give both nodes the same image, `crop` and `max_height`"
            )
        given = {(each.serial, each.stamp_ns): each for each in keyframes}
        warps = [warp for warp in coordinates.keyframes if (warp.serial, warp.stamp_ns) in given]
        wanted = {(k.serial, k.stamp_ns, k.revision): k for k in (given[w.serial, w.stamp_ns] for w in warps)}
        self._layers = {key: self._layers.get(key) or Layers.of(keyframe) for key, keyframe in wanted.items()}
        layers = tuple(self._layers.values())

        smooth, discrete = stack_scene(to_planes(frame.bgr, self.device), coordinates.scene)
        now = place_in_wide(smooth, discrete, coordinates.narrow, coordinates.wide)
        narrow = working(coordinates.narrow)
        past = propagate(layers, warps, narrow, now.colour, now.observed) if warps else None
        return WideView(frame, coordinates.wide, coordinates, blend(now, past), layers)
