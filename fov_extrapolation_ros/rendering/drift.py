"""The colour error that comes of a pose which has drifted since a keyframe was taken."""

import numpy as np
from torch import Tensor

from fov_extrapolation_ros.backends.devices import uploaded
from fov_extrapolation_ros.geometry.sampling import dilate
from fov_extrapolation_ros.rendering.blending import Blend

_MOST_CELLS = 1.5  # a larger shift makes a cell no more wrong


def colour_error_of_drift(blended: Blend) -> Tensor:
    """(V, H, W) on the cells. A shift leaves a plain surface as it is, and spoils a busy one."""
    warped, colour = blended.warped, blended.colour
    present = warped.memory.snapshot.present
    grown = np.array([present.turn_variance - each.turn_variance for each in warped.memory.frames], np.float32)
    cells_per_rad = present.camera.fy * colour.shape[2] / present.camera.height
    shifts = uploaded(np.sqrt(grown.clip(min=0)) * np.float32(cells_per_rad), colour.device)
    contrast = (dilate(colour) + dilate(-colour)).mean(1) / 2
    return contrast * blended.mean(shifts[warped.chosen]).clamp(max=_MOST_CELLS)
