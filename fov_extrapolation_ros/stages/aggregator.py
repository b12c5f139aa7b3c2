"""The second stage: views rendered from the memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.memory.keyframes import Snapshot
from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.rendering.ahead import AheadView
from fov_extrapolation_ros.rendering.around import render_around
from fov_extrapolation_ros.rendering.prediction import Trajectory
from fov_extrapolation_ros.rendering.rendered import RenderedView
from fov_extrapolation_ros.rendering.self_check import SelfCheck
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.synthesis import Synthesiser
from fov_extrapolation_ros.rendering.uncertainty import Calibration, Qualified, qualified
from fov_extrapolation_ros.rendering.wide import Strips, WideRenderer, WideView
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.recovery import on_error


@dataclass(frozen=True)
class Views(WideView):
    """The wide view, and two more that are rendered only if they are read."""

    calibration: Calibration
    trajectory: Trajectory
    capacity: int

    @cached_property
    def around(self) -> RenderedView:
        return render_around(Slots.of(self.snapshot, self.capacity), self.steps, self.calibration)

    @cached_property
    def ahead(self) -> AheadView:
        return AheadView.of(self, self.trajectory.predicted(self.snapshot))


class AggregatorStage:
    def __init__(self, settings: Settings) -> None:
        self._settings, backend = settings, Backend(settings)
        self.device, self._steps = backend.device, Steps.on(backend)
        has_network = settings.networks and settings.wide_network
        self._synthesiser = Synthesiser.on(backend, backend.load(AggregatorNetwork)) if has_network else None
        self._period_s = 1 / settings.wide_network_rate if has_network else 0
        self._forget()

    def _forget(self) -> None:
        self._wide = WideRenderer(self._steps, self._synthesiser)
        self._last: Views | None = None
        self.self_check, self._trajectory = SelfCheck(self.device), Trajectory(self._settings.look_ahead)

    @torch.inference_mode()
    def __call__(self, snapshot: Snapshot) -> Views:
        with on_error(self._forget):
            return self._rendered(snapshot)

    def _rendered(self, snapshot: Snapshot) -> Views:
        if self._last and self._last.serves(snapshot, self._period_s):
            return self._views(snapshot, self._last.carried_to(snapshot))
        memory = Slots.of(snapshot, self._settings.max_keyframes)
        sides = self._wide(memory)
        if self.self_check.is_due(memory):
            self.self_check(memory, self._wide.render_alone, self._steps)
        before, self._last = self._last, self._views(snapshot, qualified(sides, self.self_check.calibration))
        if not before and self._period_s:  # so that its steps are compiled with the first frame
            carried = self._last.carried_to(snapshot)
            self._steps.develop(carried.canvas, carried.residual)
        return self._last

    def _views(self, snapshot: Snapshot, sides: Qualified) -> Views:
        wide, settings = replace(snapshot.present.view, camera=Strips.of(snapshot).wide), self._settings
        self._trajectory = past = self._trajectory.extended(snapshot)
        return Views(snapshot, wide, sides, self._steps, self.self_check.calibration, past, settings.max_keyframes)
