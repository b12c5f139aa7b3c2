"""Each frame's depth in a still world: the prior, fitted to what the keyframes have measured."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array, uploaded
from fov_extrapolation_ros.backends.kernels.operations import COMPILED
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.geometry.sampling import sample
from fov_extrapolation_ros.memory.scene import WORST_ERROR
from fov_extrapolation_ros.perception.evidence import Evidence, Maps, changed, find_in, joined, measure, texture
from fov_extrapolation_ros.perception.fusion import Estimate, fit_pixels, fit_regions
from fov_extrapolation_ros.perception.references import Reference, References

_COARSE_HYPOTHESES, _FINE_HYPOTHESES = 16, 9
# Sweeps that share their pictures are not independent, so only these shares of their information are added up.
_KEPT_PER_KEYFRAME, _KEPT_OF_COARSE = 0.7, 0.1
_DOUBT = 0.5
_CARRYING_ERROR = 0.7  # a share of the change in depth: what has come nearer is measured better anew
_MISMATCH_OF_CHANGE = 1.5


class DepthMaps(NamedTuple):
    """(H, W) maps on the working grid. Depth is log inverse depth."""

    depth: np.ndarray
    variance: np.ndarray
    expected: np.ndarray  # what the prior and the surroundings say, without the pixel's own evidence
    expected_variance: np.ndarray
    measured: np.ndarray
    information: np.ndarray  # of that measurement
    mismatch: np.ndarray  # about 1 where no still depth explains the pixel, or where it has changed since the keyframe
    changing: np.ndarray  # from 0 to 1, since the last picture


def _carried(
    depth: Tensor, value: Tensor, information: Tensor, was_still: Tensor, shift: Tensor, change: Tensor, seen: Tensor,
    prior: Tensor,
) -> Maps:  # fmt: skip
    # A prior that disagrees with the keyframe is doubted, and most where it would move a surface away.
    gap = (depth + shift - prior) * seen
    information = information / (1 + information * (_CARRYING_ERROR * shift).square())
    return value + shift, information * seen * (1 - change).square(), change * was_still, gap + 0.5 * (-gap).relu()


def _carry(
    ops: Operations, colour: Tensor, prior: Tensor, variance: Tensor, keyframe: Tensor, keyframe_picture: Tensor,
    mappings: Tensor,
) -> Maps:  # fmt: skip
    """The keyframe's evidence, seen from this frame. It lapses where the picture has changed."""
    grey = (colour[0] + colour[1]).add_(colour[2]).mul_(1 / 3)
    fine, coarse = texture(ops, grey), texture(ops, ops.reduced(grey, 2))
    picture = torch.cat([colour, fine[:1]])
    positions, shift = find_in(ops, keyframe[0], *mappings[:, None])
    before = sample(keyframe[None], positions, "nearest")[0].unbind()
    change = changed(ops, picture, keyframe_picture, positions)
    value, information, changing, gap = ops.pointwise(_carried, *before, shift, *change, prior).unbind()
    gap = ops.box_blur(gap, 1)
    variance = torch.addcmul(variance, gap, gap, value=_DOUBT).clamp_(max=WORST_ERROR**2)
    return picture, fine, coarse, variance, value, information, changing


def _to_average(prior: Tensor, variance: Tensor, value: Tensor, information: Tensor) -> Maps:
    return prior, variance, _KEPT_PER_KEYFRAME * information * value, _KEPT_PER_KEYFRAME * information


def _to_enlarge(
    prior: Tensor, regional: Tensor, variance: Tensor, fitted: Tensor, coarse: Tensor, information: Tensor
) -> Maps:
    """Offsets from the prior are enlarged, not depths, so that the prior's edges stay sharp."""
    step = (fitted - regional) / 2
    sigma = (variance + step.square()).sqrt().clamp(0.08, 0.4)
    return regional + step - prior, sigma, information * (coarse - prior), information


def _all_joined(
    carried: Tensor, carried_information: Tensor, prior: Tensor, coarse_pull: Tensor, coarse_information: Tensor,
    fine: Tensor, fine_information: Tensor,
) -> Maps:  # fmt: skip
    coarse = prior + coarse_pull / coarse_information.clamp(min=1e-6)
    value, information = joined(coarse, _KEPT_OF_COARSE * coarse_information, fine, fine_information)
    return joined(carried, _KEPT_PER_KEYFRAME * carried_information, value, information)


def _triangulate(
    ops: Operations, fine_texture: Tensor, coarse_texture: Tensor, fine_views: Tensor, coarse_views: Tensor,
    mappings: Tensor, errors_px: Tensor, prior: Tensor, variance: Tensor, scale_variance: Tensor, value: Tensor,
    information: Tensor,
) -> Maps:  # fmt: skip
    """A wide search at half size, then a close one round its result."""
    *small, pull, weight = ops.reduced(ops.pointwise(_to_average, prior, variance, value, information), 2).unbind()
    small_prior, small_carried = Estimate(*small), Evidence(pull / weight.clamp(min=1e-6), weight)
    guess = fit_regions(ops, small_prior, scale_variance, small_carried)
    sigma = guess.variance.sqrt().mul_(2.5).clamp_(0.25, 0.8)
    coarse, _ = measure(
        ops, coarse_texture, coarse_views, mappings[1], errors_px / 1.5, guess.value, sigma, _COARSE_HYPOTHESES
    )

    both = Evidence(*ops.pointwise(joined, *small_carried, *coarse).unbind())
    regional = fit_regions(ops, small_prior, scale_variance, both)
    found = ops.pointwise(_to_enlarge, small_prior.value, *regional, fit_pixels(ops, regional, both).value, *coarse)
    offset, sigma, pull, weight = ops.resize(found, prior.shape).unbind()
    fine, mismatch = measure(
        ops, fine_texture, fine_views, mappings[0], errors_px, prior + offset, sigma, _FINE_HYPOTHESES
    )
    return *ops.pointwise(_all_joined, value, information, prior, pull, weight, *fine), ops.box_blur(mismatch, 2)


def _fuse(
    ops: Operations, prior: Tensor, variance: Tensor, scale_variance: Tensor, value: Tensor, information: Tensor,
    may_move: Tensor,
) -> Tensor:  # fmt: skip
    """What may move says nothing of its surroundings."""
    still = Evidence(value, torch.addcmul(information, information, may_move, value=-1))
    regional = fit_regions(ops, Estimate(prior, variance), scale_variance, still)
    return torch.stack([*fit_pixels(ops, regional, Evidence(value, information)), *regional, value, information])


def _compare(ops: Operations, picture: Tensor, earlier: Tensor, depth: Tensor, to_earlier: Tensor) -> Tensor:
    return changed(ops, picture, earlier, ops.project(depth.exp(), to_earlier)[0])[0]


class DepthFilter:
    def __init__(self, backend: Backend) -> None:
        self._device = backend.device

        def step(definition: Any) -> Any:
            return backend.step(partial(definition, Operations()), partial(definition, COMPILED))

        self._carry, self._triangulate, self._fuse, self._compare = map(step, (_carry, _triangulate, _fuse, _compare))
        self.reset()

    def reset(self) -> None:
        self._references = References()
        self._keyframe: tuple[Tensor, Tensor] | None = None  # its maps and its picture
        self._last: tuple[Reference, Tensor] | None = None  # the last frame and its picture
        self.inverse_depth_error = 0.0  # that the poses' error gives all measured pixels alike

    def _tensor(self, values: ArrayLike) -> Tensor:
        return uploaded(np.asarray(values, np.float32), self._device)

    def __call__(
        self, colour: Tensor, grid: Camera, world_from_camera: np.ndarray, priors: np.ndarray, scale_variance: float,
        jitter_rad: float, spin_rad_s: np.ndarray, triangulates: bool,
    ) -> DepthMaps:  # fmt: skip
        """`priors` are (3, H, W): log inverse depth, its variance, and 1 for what may move."""
        (prior, variance, may_move), scale = self._tensor(priors), self._tensor(scale_variance)
        keyframe = self._keyframe or (torch.nn.functional.pad(prior[None], (0, 0, 0, 0, 0, 3)), 0 * colour[[0] * 4])
        step = invert(self._references.newest.world_from_camera) @ world_from_camera if self._keyframe else np.eye(4)
        mappings = self._tensor(mapping(grid, grid, np.stack([step, invert(step)])))
        picture, fine, coarse, variance, value, information, changing = self._carry(
            colour, prior, variance, *keyframe, mappings
        )
        own, mismatch = Reference(world_from_camera, spin_rad_s, fine[0], coarse[0]), _MISMATCH_OF_CHANGE * changing
        # The first frame meets itself, which measures nothing, so that every step is compiled at the start.
        last, last_picture = self._last or (own, picture)
        if triangulates or not self._keyframe:
            views = self._references.views(grid, own, jitter_rad)
            value, information, mismatch = self._triangulate(
                fine, coarse, views.textures, views.coarse_textures, self._tensor(views.mappings),
                self._tensor(views.errors_px), prior, variance, scale, value, information,
            )  # fmt: skip
            if triangulates:
                known = min(self.inverse_depth_error or math.inf, views.inverse_depth_error)
                self.inverse_depth_error = (known + min(views.inverse_depth_error, 2 * known)) / 2
        fused = self._fuse(prior, variance, scale, value, information, may_move)
        if not (triangulates or (self._keyframe and last is self._references.newest)):
            to_last = mapping(grid, grid, invert(last.world_from_camera) @ world_from_camera)
            changing = self._compare(picture, last_picture, fused[0], self._tensor(to_last))
        self._last = own, picture
        return DepthMaps(*to_array(torch.cat([fused, mismatch[None], changing[None]])))

    def keep(self, maps: np.ndarray, near_depth_m: float) -> None:
        """Makes the last frame a keyframe. `maps` are its depth, its evidence, and 1 for what stood still."""
        assert self._last
        self._keyframe = self._tensor(maps), self._last[1]
        self._references.add(self._last[0], near_depth_m)

    def stretch(self, factor: float) -> None:
        """All lengths grow by the factor, about the newest keyframe."""
        assert self._keyframe
        maps, picture = self._keyframe
        self._keyframe = torch.cat([maps[:2] - math.log(factor), maps[2:]]), picture
        self._references.stretch(factor)
        self.inverse_depth_error /= factor
