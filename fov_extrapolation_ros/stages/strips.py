"""The aggregator works on two strips of the wide working grid: each side, with some of the observed view.

The right strip is mirrored. Both then have their side on the left, and are handled as a batch of two.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import pixel_grid
from fov_extrapolation_ros.models.aggregator import STRIDE
from fov_extrapolation_ros.stages.scene import WORKING_ROWS, working

_LEAST_CONTEXT = 24


@dataclass(frozen=True)
class Strips:
    narrow: Camera
    wide: Camera

    @property
    def margin(self) -> int:
        """Full-size columns of one side."""
        return (self.wide.width - self.narrow.width) // 2

    @property
    def _grid_columns(self) -> int:
        return working(self.wide).width

    @property
    def shape(self) -> tuple[int, int]:
        needed = self.margin * self._grid_columns // self.wide.width + _LEAST_CONTEXT
        return WORKING_ROWS, -(-needed // STRIDE) * STRIDE

    @property
    def _share(self) -> float:
        """Of the wide frame's width that a strip covers."""
        return self.shape[1] / self._grid_columns

    def cut(self, maps: Tensor) -> Tensor:
        """(..., H, W) on the wide working grid to (2, ..., H, S)."""
        if self.shape[1] > maps.shape[-1]:
            columns = torch.arange(self.shape[1], device=maps.device).clamp(max=maps.shape[-1] - 1)
            return torch.stack([maps[..., columns], maps.flip(-1)[..., columns]])
        return torch.stack([maps[..., : self.shape[1]], maps[..., -self.shape[1] :].flip(-1)])

    def in_narrow(self, device: torch.device) -> Tensor:
        """(2, 2, H, S): where the strips' pixels lie in the camera's own image, normalised."""
        columns, rows = pixel_grid(self.shape, device) + 0.5
        across = (columns / self._grid_columns * self.wide.width - self.margin) / self.narrow.width
        return torch.stack([torch.stack([x, rows / WORKING_ROWS]) for x in (across, 1 - across)])

    def in_strip(self, positions: Tensor) -> Tensor:
        """(2, ..., 2, H, S) positions in a wide frame, as positions in each side's own strip."""
        across, down = positions.unbind(-3)
        return torch.stack([torch.stack([across[0], 1 - across[1]]) / self._share, down], -3)

    def side_grid(self, device: torch.device) -> Tensor:
        """(2, H, margin): where a side's full-size pixels lie in its strip."""
        columns, rows = pixel_grid((self.wide.height, self.margin), device) + 0.5
        return torch.stack([columns / self.wide.width / self._share, rows / self.wide.height])
