"""The wide view: the camera's own pixels between two rendered strips.

Each strip is a side with some of the observed view. The right one is seen through a mirrored camera, so that
both have their side on the left, and the network treats them alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, uploaded
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, invert
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.memory.keyframes import Snapshot, separation_rad
from fov_extrapolation_ros.memory.scene import WORKING_ROWS
from fov_extrapolation_ros.networks.aggregator import STRIDE
from fov_extrapolation_ros.rendering.carrying import carry
from fov_extrapolation_ros.rendering.render import Rendering, complete_by_geometry, render
from fov_extrapolation_ros.rendering.rendered import RenderedView
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.sprites import Patch, continuations, patches_of
from fov_extrapolation_ros.rendering.synthesis import Recurrence, Synthesis, Synthesiser
from fov_extrapolation_ros.rendering.uncertainty import Qualified

Kept = TypeVar("Kept")
_LEAST_CONTEXT = 24  # pixels of the working grid
# The recurrence steps as the scene shifts. Frame by frame, it would blur more at a high rate and drift in a wait.
_RECURRENCE_STEP_RAD = 0.01
_FAR_RAD = 0.2  # by which the scene shifts
_FAST_TURN = 0.15  # as a share of the field of view


@dataclass(frozen=True)
class Strips:
    narrow: Camera
    wide: Camera

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Strips":
        return cls(snapshot.frame.camera, snapshot.frame.camera.widened(snapshot.fov_scale))

    @property
    def margin(self) -> int:
        """Full-size columns of one side."""
        return (self.wide.width - self.narrow.width) // 2

    @property
    def grid(self) -> tuple[int, int]:
        """A strip's cells. The network takes pixels of half their width."""
        needed = int(self.margin * WORKING_ROWS / self.wide.height) + _LEAST_CONTEXT
        return WORKING_ROWS // 2, -(-needed // STRIDE) * STRIDE // 2

    @property
    def width(self) -> int:
        """Full-size columns of one strip."""
        return round(self.grid[1] * self.wide.height / self.grid[0])

    def views(self, present: View) -> list[View]:
        return [replace(present, camera=replace(each, width=self.width)) for each in (self.wide, self.wide.mirrored())]

    def cut(self, maps: Tensor) -> Tensor:
        """(..., rows, columns) of the full-size wide view to (2, ..., rows, width)."""
        return torch.stack([maps[..., : self.width], maps.flip(-1)[..., : self.width]])

    def joined(self, sides: Tensor, centre: Tensor) -> Tensor:
        """The full-size wide map, from (2, h, w) on the strips' cells or pixels and the centre's working grid."""
        sides = sides.to(centre.dtype).repeat_interleave(len(centre) // sides.shape[1], 1)
        rows, columns = _nearest(self, sides.shape[2], centre.shape[1], centre.device)
        return torch.cat([*sides, centre], 1).gather(1, columns.expand(len(centre), -1)).index_select(0, rows)


@lru_cache(maxsize=8)
def _nearest(strips: Strips, strip_columns: int, centre_columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    def indices(count: int, scale: float) -> Tensor:
        return ((torch.arange(count, device=device) + 0.5) * scale).long()

    side = indices(strips.margin, strip_columns / strips.width)
    centre = indices(strips.narrow.width, centre_columns / strips.narrow.width)
    columns = torch.cat([side, 2 * strip_columns + centre, strip_columns + side.flip(0)])
    return indices(strips.wide.height, WORKING_ROWS / strips.wide.height), columns


@dataclass(frozen=True)
class WideView(RenderedView):
    @cached_property
    def _strips(self) -> Strips:
        return Strips.of(self.snapshot)

    def serves(self, snapshot: Snapshot, period_s: float) -> bool:
        """Whether that later frame is near enough for this view to be warped to it."""
        own, now = self.snapshot, snapshot.present.view
        turn_rad = angle_rad(invert(self.view.world_from_camera) @ now.world_from_camera)
        is_recent = 0 <= now.time_ns - self.view.time_ns < period_s * 1e9
        is_near = (
            turn_rad < _FAST_TURN * own.frame.camera.least_field_rad and _shift_rad(self.view, snapshot) < _FAR_RAD
        )
        is_placed = own.is_usable and bool(snapshot.keyframes) and not snapshot.starts_anew(own.since_ns)
        return is_recent and is_near and is_placed

    def carried_to(self, snapshot: Snapshot) -> Qualified:
        return carry(self.rendering, self.developed, self._strips.views(snapshot.present.view), self.steps)

    def still_bgr(self) -> np.ndarray:
        left, right = self.developed[:, :, : self._strips.margin]
        return np.hstack([to_array(left), self.frame.bgr, to_array(right.flip(1))])

    def _enlarged(self, rendered: Tensor, observed: Tensor) -> Tensor:
        return self._strips.joined(rendered, observed)

    def _where_invented(self, enlarged: Tensor, value: float) -> Tensor:
        if self.frame.is_real is not None:
            centre = enlarged.narrow(1, self._strips.margin, self.frame.camera.width)
            centre.masked_fill_(uploaded(~self.frame.is_real, enlarged.device), value)
        return enlarged

    def _sources(self) -> Tensor:
        # A cell is judged at its centre, so the outermost one that was seen may reach into what was not.
        remembered = self.rendering.source != Source.IMAGINED
        outward = torch.cat([remembered[..., :1], remembered[..., :-1]], -1)
        return torch.where(self.rendering.is_vouched & outward, float(Source.REMEMBERED), float(Source.IMAGINED))

    def _colour_errors(self) -> Tensor:
        return self.rendering.colour_error

    def _things(self) -> list[Patch]:
        observed = range(self._strips.margin, self.camera.width - self._strips.margin)
        tracked = patches_of(self.snapshot.tracks, self.view, self.view.time_ns, observed)
        guessed = continuations(self.snapshot.present, self._strips.margin)
        return tracked + [each for each in guessed if not any(each.overlaps(other) for other in tracked)]


class Earlier(Generic[Kept]):
    """Decides which earlier outputs the recurrence sees, at run time and in training."""

    def __init__(self) -> None:
        self._kept: list[tuple[View, Kept]] = []
        self._since_ns: int | None = None

    def at(self, snapshot: Snapshot) -> list[Kept]:
        """Up to two, oldest first."""
        if snapshot.starts_anew(self._since_ns):
            self._since_ns, self._kept = snapshot.since_ns, []
        # With no keyframes there is no past, or no pose by which to place it.
        return [each for _, each in self._kept] if snapshot.keyframes else []

    def offer(self, snapshot: Snapshot, output: Kept) -> bool:
        """Whether it is kept."""
        has_shifted = not self._kept or _shift_rad(self._kept[-1][0], snapshot) > _RECURRENCE_STEP_RAD
        if is_kept := snapshot.is_usable and has_shifted:
            self._kept = [*self._kept[-1:], (snapshot.present.view, output)]
        return is_kept


class WideRenderer:
    """Renders one stream's strips, and keeps the recurrence."""

    def __init__(self, steps: Steps, synthesiser: Synthesiser | None) -> None:
        self.steps, self.synthesiser = steps, synthesiser
        self.earlier: Earlier[Recurrence] = Earlier()

    def __call__(self, memory: Slots) -> Rendering:
        snapshot = memory.snapshot
        sides = self.render_alone(memory, Strips.of(snapshot), self.earlier.at(snapshot))
        if isinstance(sides, Synthesis):
            self.earlier.offer(snapshot, Recurrence(sides.blend.warped.views, sides.picture, sides.hidden))
        return sides

    def render_alone(self, memory: Slots, strips: Strips, earlier: Sequence[Recurrence] = ()) -> Rendering:
        """It leaves the recurrence as it is."""
        complete = partial(self.synthesiser, earlier=earlier) if self.synthesiser else complete_by_geometry
        return render(memory, strips.views(memory.snapshot.present.view), strips.grid, self.steps, complete)


def _shift_rad(before: View, snapshot: Snapshot) -> float:
    return separation_rad(before.world_from_camera, snapshot.present.view.world_from_camera, snapshot.typical_depth_m)
