"""A view from beside the camera, by disparity."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import normalised, pixel_grid, sample


def shift_columns(maps: Tensor, shift_px: Tensor) -> Tensor:
    """(N, C, H, W) read `shift_px` (N, 1, H, W) to the right of each pixel."""
    pixels = pixel_grid((maps.shape[-2], maps.shape[-1]), maps.device) + F.pad(shift_px, (0, 0, 0, 0, 0, 1))
    return sample(maps, normalised(pixels, maps.shape))


def disparity_from_the_right(left_disparity: Tensor) -> tuple[Tensor, Tensor]:
    """(H, W) disparity on the right view's grid, and which of its pixels the left view shows.

    The nearest surface wins. What it uncovers takes the disparity of the background, on its right.
    """
    width = left_disparity.shape[1]
    columns = torch.arange(width, device=left_disparity.device)
    lands = columns - left_disparity
    nearest = torch.full_like(left_disparity, -1.0)
    for target in (lands.floor(), lands.ceil()):
        nearest.scatter_reduce_(1, target.clamp(min=0).long(), left_disparity.where(target >= 0, -1.0), "amax")
    seen = nearest >= 0
    following = columns.where(seen, width).flip(1).cummin(1).values.flip(1)
    last = columns.where(seen, 0).amax(1, keepdim=True)
    return nearest.gather(1, following.minimum(last)).clamp(min=0), seen
