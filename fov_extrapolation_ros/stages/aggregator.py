"""The second stage: the wide view, from this frame, the keyframes and their coordinates."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.devices import choose_device, to_pixels, to_planes
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import resize_nearest, sample
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import Label, Source
from fov_extrapolation_ros.models.aggregator import AggregatorNetwork
from fov_extrapolation_ros.models.runner import Runtime
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.blending import Sides, blend, geometric_sides, paint_sparsely
from fov_extrapolation_ros.stages.propagation import Layers, Past, Present, geometric_scores, propagate
from fov_extrapolation_ros.stages.scene import Coordinates, Keyframe, Scene, Warp, working
from fov_extrapolation_ros.stages.strips import Strips
from fov_extrapolation_ros.stages.synthesis import Earlier, Synthesiser

_LEAST_UNCERTAINTY = 0.002  # 0 is kept for what is observed


@dataclass(frozen=True)
class WideView:
    """One frame's result at full size. Each output is computed when it is first read."""

    frame: Frame
    scene: Scene
    strips: Strips
    sides: Sides
    past: Past

    @property
    def camera(self) -> Camera:
        return self.strips.wide

    @cached_property
    def _grid(self) -> Tensor:
        return self.strips.side_grid(self.sides.rest.device)

    @cached_property
    def bgr(self) -> np.ndarray:
        if not self.strips.margin:
            return self.frame.bgr
        left, right = paint_sparsely(self.sides, self.past, self._grid)
        return np.hstack([to_pixels(left), self.frame.bgr, to_pixels(right.flip(2))])

    @cached_property
    def uncertainty(self) -> Tensor:
        observed = torch.zeros_like(self.scene.depth_error)
        return self._joined(self.sides.uncertainty.clamp(_LEAST_UNCERTAINTY, 1), observed, "bilinear")

    @cached_property
    def source(self) -> Tensor:
        sides = torch.where(self.sides.remembered, float(Source.REMEMBERED), float(Source.IMAGINED))
        return self._joined(sides, torch.full_like(self.scene.labels, Source.OBSERVED))

    @cached_property
    def labels(self) -> Tensor:
        return self._joined(self.sides.labels, self.scene.labels)

    @cached_property
    def depth_m(self) -> Tensor:
        """A best guess everywhere, which `depth_uncertainty` qualifies."""
        depth = self._joined((-self.sides.log_inverse_depth).exp(), 1 / self.scene.inverse_depth)
        return depth.masked_fill(self.labels == Label.SKY, torch.inf)

    @cached_property
    def depth_uncertainty(self) -> Tensor:
        return self._joined(self.sides.depth_error, self.scene.mean_depth_error())

    def _joined(self, sides: Tensor, centre: Tensor, mode: str = "nearest") -> Tensor:
        left, right = sample(sides[:, None], self._grid.expand(2, -1, -1, -1), mode)[:, 0].to(centre.dtype)
        return torch.cat([left, resize_nearest(centre, self.frame.camera.shape), right.flip(1)], 1)


class AggregatorStage:
    def __init__(self, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self._synthesiser, self._warps = None, True
        if settings.networks and settings.wide_network:
            runtime = Runtime(settings)
            network = runtime.load(AggregatorNetwork)
            self._synthesiser, self._warps = Synthesiser(network, runtime.compiled), network.architecture["warping"]
        self._layers: dict[int, tuple[int, Layers]] = {}  # by serial, with the revision
        self._latest: tuple[int, Layers] | None = None
        self._earlier: dict[int, Earlier] = {}

    @torch.inference_mode()
    def __call__(self, frame: Frame, coordinates: Coordinates, keyframes: Iterable[Keyframe]) -> WideView:
        """A keyframe that the coordinates name but that is not given is done without."""
        if frame.camera.shape != coordinates.narrow.shape:
            raise InputError(
                f"the aggregator's image is {frame.camera.width} pixels wide and depth_pose's "
                f"{coordinates.narrow.width}: give both nodes the same image, `crop` and `max_height`"
            )
        strips = Strips(coordinates.narrow, coordinates.wide)
        warps = self._hold(coordinates.keyframes, list(keyframes))
        self._latest = coordinates.serial, self._layers_of(frame.bgr, coordinates.scene)
        now = Present.of(self._latest[1], strips.in_narrow(self.device))
        past = self._propagate(warps, strips.cut(coordinates.surface).log(), strips, now)
        if self._synthesiser:
            sides = self._synthesise(self._synthesiser, coordinates, strips, now, past)
        else:
            sides = geometric_sides(now, past, blend(now, past, geometric_scores(past)))
        return WideView(frame, coordinates.scene, strips, sides, past)

    def _hold(self, warps: Sequence[Warp], keyframes: list[Keyframe]) -> list[Warp]:
        """Keeps the layers of the warps' keyframes, and returns the warps that have any."""
        held = {}
        for warp in warps:
            if versions := [each for each in keyframes if each.serial == warp.serial]:
                keyframe = next((each for each in versions if each.revision == warp.revision), versions[-1])
                revision, layers = self._layers.get(warp.serial, (-1, None))
                if layers is None and self._latest and self._latest[0] == keyframe.serial:
                    layers = self._latest[1]
                if layers is None or revision != keyframe.revision:
                    layers = self._layers_of(keyframe.bgr, keyframe.scene, layers)
                held[warp.serial] = keyframe.revision, layers
        self._layers = held
        return [warp for warp in warps if warp.serial in held]

    def _layers_of(self, bgr: np.ndarray, scene: Scene, same_picture: Layers | None = None) -> Layers:
        """A picture is encoded once, however often its scene is refined."""
        if same_picture:
            one = Layers.of(same_picture.smooth[0, :3], scene)
            return replace(same_picture, smooth=_twice(one.smooth), discrete=_twice(one.discrete))
        one = Layers.of(to_planes(bgr, self.device), scene)
        features = self._synthesiser.encode(one.smooth[None, :3]) if self._synthesiser else ()
        return Layers(
            _twice(one.image), _twice(one.smooth), _twice(one.discrete), tuple(_twice(each[0]) for each in features)
        )

    def _propagate(self, warps: list[Warp], surface: Tensor, strips: Strips, now: Present) -> Past:
        intrinsics = now.values.new_tensor([astuple(working(strips.narrow))[2:]])
        if not warps:  # this frame stands in, valid nowhere
            unmoved, nowhere = torch.eye(4, device=self.device)[None, None], torch.zeros_like(now.observed[:, None])
            return propagate([now.layers], surface, now.positions[:, None], nowhere, unmoved, intrinsics, now)
        positions = strips.cut(torch.stack([warp.positions for warp in warps]))
        valid = strips.cut(torch.stack([warp.valid for warp in warps]))
        if not self._warps:
            positions, valid = now.positions[:, None].expand_as(positions), now.observed[:, None].expand_as(valid)
        poses = now.values.new_tensor(np.stack([warp.wide_from_source for warp in warps])[None])
        return propagate(
            [layers for _, layers in self._layers.values()], surface, positions, valid, poses, intrinsics, now
        )

    def _synthesise(
        self, synthesiser: Synthesiser, coordinates: Coordinates, strips: Strips, now: Present, past: Past
    ) -> Sides:
        earlier, positions = [Earlier.none(now.values)] * 2, [now.positions] * 2
        for slot, warp in zip((1, 0), reversed(coordinates.previous_wide), strict=False):
            if warp.serial in self._earlier:
                earlier[slot], positions[slot] = self._earlier[warp.serial], strips.in_strip(strips.cut(warp.positions))
        result = synthesiser(now, past, earlier, torch.stack(positions, 1))
        # Only what these coordinates vouch for is kept, so nothing outlives a reset.
        self._earlier = {
            w.serial: self._earlier[w.serial] for w in coordinates.previous_wide[-1:] if w.serial in self._earlier
        }
        self._earlier[coordinates.serial] = Earlier(result.kept.picture.nan_to_num(), result.kept.hidden.nan_to_num())
        return result.sides


def _twice(maps: Tensor) -> Tensor:
    return maps.expand(2, *maps.shape)
