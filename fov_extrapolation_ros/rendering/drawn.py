"""A view as it is published: full-size maps of the still world, with the tracked things drawn in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, uploaded
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.memory.keyframes import Snapshot
from fov_extrapolation_ros.memory.scene import MEAN_TO_SIGMA
from fov_extrapolation_ros.rendering.sprites import Patch, patches_of

_SAME_DEPTH = 1.3  # a thing's feet are as far away as the ground that they stand on


@dataclass(frozen=True)
class DrawnView(ABC):
    """Each output is computed when it is first read."""

    snapshot: Snapshot
    view: View

    @property
    def frame(self) -> Frame:
        return self.snapshot.frame

    @property
    def camera(self) -> Any:
        return self.view.camera

    @abstractmethod
    def still_bgr(self) -> np.ndarray:
        """A new array."""

    @property
    @abstractmethod
    def still_source(self) -> Tensor: ...

    @property
    @abstractmethod
    def still_uncertainty(self) -> Tensor: ...

    @property
    @abstractmethod
    def still_labels(self) -> Tensor: ...

    @property
    @abstractmethod
    def still_depth_m(self) -> Tensor: ...

    @property
    @abstractmethod
    def still_depth_uncertainty(self) -> Tensor: ...

    def _things(self) -> list[Patch]:
        return patches_of(self.snapshot.tracks, self.view, self.snapshot.present.view.time_ns)

    @cached_property
    def _patches(self) -> list[Patch]:
        """Farthest first, and cut down to what is neither observed nor hidden behind something remembered."""
        shown = []
        for patch in sorted(self._things(), key=lambda each: -each.depth_m[::4, ::4].min()):
            source, depth_m = (to_array(each[patch.window]) for each in (self.still_source, self.still_depth_m))
            is_before = (source == Source.REMEMBERED.value) & (patch.depth_m < _SAME_DEPTH * depth_m)
            is_shown = is_before | (source == Source.IMAGINED.value)
            shown.append(replace(patch, mask=patch.mask & is_shown, opacity=patch.opacity * is_shown))
        return [each for each in shown if each.mask.any()]

    def _with_tracks(self, still: Tensor, value: Callable[[Patch], Any]) -> Tensor:
        result = still.clone() if self._patches else still
        for patch in self._patches:
            values = uploaded(np.asarray(value(patch), np.float32), still.device).to(still.dtype)
            result[patch.window] = values.where(uploaded(patch.mask, still.device), result[patch.window])
        return result

    @cached_property
    def bgr(self) -> np.ndarray:
        pixels = self.still_bgr()
        for patch in self._patches:
            pixels[patch.window] = cv2.blendLinear(patch.bgr, pixels[patch.window], patch.opacity, 1 - patch.opacity)
        return pixels

    @cached_property
    def uncertainty(self) -> Tensor:
        return self._with_tracks(self.still_uncertainty, lambda patch: patch.colour_error)

    @cached_property
    def source(self) -> Tensor:
        return self._with_tracks(self.still_source, lambda p: Source.REMEMBERED if p.is_placed else Source.IMAGINED)

    @cached_property
    def labels(self) -> Tensor:
        return self._with_tracks(self.still_labels, lambda patch: patch.label)

    @cached_property
    def depth_m(self) -> Tensor:
        """A best guess everywhere, which `depth_uncertainty` qualifies."""
        return self._with_tracks(self.still_depth_m, lambda patch: patch.depth_m)

    @cached_property
    def depth_uncertainty(self) -> Tensor:
        scale_error = self.snapshot.present.scale_error / MEAN_TO_SIGMA
        return self._with_tracks(self.still_depth_uncertainty, lambda patch: np.hypot(patch.depth_error, scale_error))
