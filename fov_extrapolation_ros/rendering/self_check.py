"""Free truth on any camera: the frame's outer bands are hidden, rendered as the sides are, and compared.

The keyframes lose the same bands, so what fills them is as old and as far away as what fills the sides.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, to_planes
from fov_extrapolation_ros.geometry.sampling import resize_nearest
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.rendering.render import Rendering
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.uncertainty import (
    LEVELS,
    Calibration,
    expected_colour_error,
    expected_depth_error,
    level_of,
)
from fov_extrapolation_ros.rendering.wide import Strips

_HIDDEN = 0.25  # of the width, on each side
_SOONEST_S, _LATEST_S = 0.25, 3.0  # between checks, which grow rarer as the estimate settles
_FORGETTING_S = 20.0
_PRIOR = 0.03  # as if this mean error had been expected, and found, over one check
_LEVEL_PRIOR = 0.01
_BAND_ERROR = 0.4  # the bands show other things than the sides, so their ratios differ by this much in the logarithm
_LIMITS = ((0.6, 4.0), (1.0, 4.0))  # depth is checked against depth with the same faults, so it only adds caution
_SURE_DEPTH_ERROR = 0.2


class SelfCheck:
    def __init__(self, device: torch.device) -> None:
        # By each level of colour error and then depth; remembered or imagined; and actual or expected.
        self._sums = torch.zeros(LEVELS + 1, 2, 2, device=device)
        self._first_ns = self._last_ns = 0
        self.count, self.calibration = 0, self._calibration()

    def is_due(self, memory: Slots) -> bool:
        snapshot = memory.snapshot
        if not snapshot.is_usable or not Strips.of(snapshot).margin:
            return False
        wait_s = float(np.clip((self._last_ns - self._first_ns) / 2e9, _SOONEST_S, _LATEST_S))
        return not self.count or abs(snapshot.present.view.time_ns - self._last_ns) > wait_s * 1e9

    def __call__(self, memory: Slots, render: Callable[[Slots, Strips], Rendering], steps: Steps) -> None:
        frame, strips = memory.snapshot.frame, Strips.of(memory.snapshot)
        band = min(strips.margin, int(_HIDDEN * frame.camera.width))
        inner = Strips(strips.narrow.padded(-band), strips.wide.padded(-band))
        made = render(memory.cropped(0.5 - band / frame.camera.width), inner)
        errors = _errors(memory, made, steps, slice(strips.margin - band, strips.margin))

        time_ns = memory.snapshot.present.view.time_ns
        kept = math.exp(-min(abs(time_ns - self._last_ns) / 1e9, _LATEST_S) / _FORGETTING_S)
        self._sums = kept * self._sums + errors.nan_to_num(0, 0, 0)
        if not self.count or time_ns < self._first_ns:
            self._first_ns = time_ns
        self._last_ns, self.count, self.calibration = time_ns, self.count + 1, self._calibration()

    def _ratios(self) -> Tensor:
        """(2, 2): of colour over all levels and of depth, remembered and imagined."""
        actual, expected = (torch.stack([self._sums[:LEVELS].sum(0), self._sums[LEVELS]]) + _PRIOR).unbind(2)
        return torch.stack([each.clamp(*limits) for each, limits in zip(actual / expected, _LIMITS, strict=True)])

    def _calibration(self) -> Calibration:
        colour, depth = self._ratios()
        actual, expected = self._sums[:LEVELS].unbind(2)
        # A level that has hardly been met takes after the others.
        levels = (actual + _LEVEL_PRIOR * colour.sqrt()) / (expected + _LEVEL_PRIOR)
        return Calibration((levels ** _significance(colour)).T.clamp(*_LIMITS[0]).contiguous(), depth)

    def facts(self) -> dict[str, object]:
        """For the diagnostics: actual over expected errors in the bands."""
        factors = {
            f"{what}_error_factor_{source}": f"{value:.2f}"
            for what, values in zip(("colour", "depth"), to_array(self._ratios()), strict=True)
            for source, value in zip(("remembered", "imagined"), values, strict=True)
        }
        return {"self_checks": self.count, **factors}


def _significance(ratios: Tensor) -> Tensor:
    """0 for a ratio that the bands alone explain, rising quickly to 1 beyond that."""
    return (1 - (_BAND_ERROR / ratios.log()) ** 4).relu()


def _errors(memory: Slots, made: Rendering, steps: Steps, columns: slice) -> Tensor:
    """The mean errors over the hidden bands, which are those `columns` of the strips. Every third pixel is judged."""
    frame, present, band = memory.snapshot.frame, memory.snapshot.present, columns.stop - columns.start

    def in_strips(maps: Tensor) -> Tensor:
        return resize_nearest(maps.float(), made.canvas.shape[2:])[..., ::3, columns][..., ::3]

    def in_frame(maps: Tensor) -> Tensor:
        maps = resize_nearest(maps.float(), frame.camera.shape)[..., ::3, :]
        return torch.stack([maps[..., :band], maps.flip(-1)[..., :band]])[..., ::3]

    pixels = steps.develop(made.canvas, made.residual)[:, ::3, columns][:, :, ::3].movedim(3, 1)
    colour = (pixels / 255 - in_frame(to_planes(frame.bgr, memory.device))).abs().mean(1)
    depth = (in_strips(made.log_inverse_depth) - in_frame(present.scene.inverse_depth.log())).abs().clamp(max=1)
    is_shown = in_frame(memory.is_unmasked)
    is_sure = in_frame((present.shape_error < _SURE_DEPTH_ERROR) & (present.scene.labels != Label.SKY)) * is_shown
    remembered = in_strips(made.blend.remembered)
    expected = in_strips(expected_colour_error(made)[0])
    shares = (1 - (level_of(expected) - torch.arange(LEVELS, device=memory.device)[:, None, None, None]).abs()).relu()
    colours = torch.stack([colour, expected]) * (shares * is_shown)[:, None]
    pairs = torch.cat([colours, (torch.stack([depth, in_strips(expected_depth_error(made))]) * is_sure)[None]])
    return (pairs[:, None] * torch.stack([remembered, 1 - remembered])[:, None]).flatten(3).mean(3)
