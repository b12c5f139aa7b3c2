"""A rendering from the memory, enlarged to the view's full size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.sampling import dilate, resize_nearest
from fov_extrapolation_ros.labels import Label, Source
from fov_extrapolation_ros.rendering.drawn import DrawnView
from fov_extrapolation_ros.rendering.slots import Steps
from fov_extrapolation_ros.rendering.uncertainty import GUESS_COLOUR_ERROR, Qualified


@dataclass(frozen=True)
class RenderedView(DrawnView):
    rendering: Qualified
    steps: Steps

    @cached_property
    def developed(self) -> Tensor:
        """(V, H, W, 3) uint8, without the tracked things."""
        return self.steps.develop(self.rendering.canvas, self.rendering.residual)

    def still_bgr(self) -> np.ndarray:
        return to_array(self.developed[0]).copy()

    def _enlarged(self, rendered: Tensor, observed: Tensor) -> Tensor:
        """The full-size map from the rendering's, and from what the present frame has on its working grid."""
        return resize_nearest(rendered[0].to(observed.dtype), self.camera.shape)

    def _where_invented(self, enlarged: Tensor, value: float) -> Tensor:
        """For a view that copies the frame: `value` is set where rectifying made its pixels up."""
        return enlarged

    @cached_property
    def _is_observed(self) -> Tensor:
        """The cells whose every pixel is the camera's own. Keyframes paint the outermost that it sees."""
        return dilate(self.rendering.source, 2) == Source.OBSERVED

    def _sources(self) -> Tensor:
        return self.rendering.source.clamp(min=Source.REMEMBERED).masked_fill(self._is_observed, Source.OBSERVED)

    def _colour_errors(self) -> Tensor:
        return self.rendering.colour_error.masked_fill(self._is_observed, 0)

    @cached_property
    def still_source(self) -> Tensor:
        observed = torch.full_like(self.snapshot.present.scene.labels, Source.OBSERVED)
        return self._where_invented(self._enlarged(self._sources(), observed), Source.IMAGINED)

    @cached_property
    def still_depth_m(self) -> Tensor:
        rendering, scene = self.rendering, self.snapshot.present.scene
        return self._enlarged(
            (-rendering.log_inverse_depth).exp().masked_fill(rendering.labels == Label.SKY, torch.inf),
            (1 / scene.inverse_depth).masked_fill(scene.labels == Label.SKY, torch.inf),
        )

    @cached_property
    def still_uncertainty(self) -> Tensor:
        exact = torch.zeros_like(self.snapshot.present.scene.depth_error)
        return self._where_invented(self._enlarged(self._colour_errors(), exact), GUESS_COLOUR_ERROR)

    @cached_property
    def still_labels(self) -> Tensor:
        return self._enlarged(self.rendering.labels, self.snapshot.present.scene.labels)

    @cached_property
    def still_depth_uncertainty(self) -> Tensor:
        return self._enlarged(self.rendering.depth_error, self.snapshot.present.scene.mean_depth_error())
