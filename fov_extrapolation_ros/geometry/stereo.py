"""The fixed warping layer: the view from the right, by the left view's disparity. Maps are (N, C, H, W)."""

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import reduced, resize


def read_columns(maps: Tensor, columns: Tensor) -> Tensor:
    """Each row read at the (N, 1, H, W) columns, linearly. The border repeats outward."""
    columns = columns.nan_to_num().clamp(0, maps.shape[-1] - 1)
    left = columns.detach().floor()
    index = left.long().expand(-1, maps.shape[1], -1, -1)
    return torch.lerp(maps.gather(3, index), maps.gather(3, (index + 1).clamp(max=maps.shape[-1] - 1)), columns - left)


def view_from_the_right(disparity_px: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each pixel of the right view: the left view's column that shows it, its disparity, and whether it does.

    The nearest surface wins. What it uncovers is filled with a mirror image of the background beside it.
    """
    width = disparity_px.shape[-1]
    columns = torch.arange(width, device=disparity_px.device)
    fixed = disparity_px.detach().nan_to_num().clamp(0, 2 * width)
    lands = (columns - fixed).floor().long() + 1
    # Column 0 of this wider map collects what leaves the picture.
    nearest = fixed.new_full((*fixed.shape[:-1], width + 2), -1.0)
    for target in (lands, lands + 1):
        nearest.scatter_reduce_(3, target.clamp(min=0), fixed, "amax")
    nearest = nearest[..., 1:-1]
    seen = nearest >= 0
    last = columns.where(seen, 0).amax(3, keepdim=True)
    beside = columns.where(seen, width).flip(3).cummin(3).values.flip(3).minimum(last)
    found = nearest.gather(3, beside).clamp(min=0)
    # Reading the disparity again, at the match, makes it exact on slopes and lets gradients through.
    again = read_columns(disparity_px, beside + found)
    found = again.where((again - found).abs() < 1, found)
    return 2 * beside - columns + found, found, seen


def warp_rightward(image: Tensor, disparity_px: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The right view, its disparity, and 1 where the left view shows its pixels, else 0."""
    columns, landed, seen = view_from_the_right(disparity_px)
    return read_columns(image, columns), landed, seen.float()


def refinement_of(warped: Tensor, doubt: Tensor, addition: Tensor, fade: Tensor) -> Tensor:
    """(N, 5, h, w): colour to add to a larger warped view, the share of that view which fades, and confidence."""
    coarse = reduced(warped, warped.shape[2] // fade.shape[2])
    return torch.cat([doubt * addition + fade * coarse, fade, 1 - doubt], 1)


def refined(warped: Tensor, refinement: Tensor) -> tuple[Tensor, Tensor]:
    """The final view and the merger's confidence."""
    addition, fade, confidence = resize(refinement, warped.shape[2:]).split((3, 1, 1), 1)
    return torch.addcmul(addition, warped, 1 - fade), confidence


def refined_right_view(pixels: Tensor, disparity_px: Tensor, refinement: Tensor) -> tuple[Tensor, Tensor]:
    """The right view of an (H, W, 3) uint8 picture with (H, W) disparity, and its (H, W) confidence.

    `refinement` is (5, h, w). What the left view does not show has no confidence.
    """
    warped, _, seen = warp_rightward(pixels.permute(2, 0, 1)[None] / 255, disparity_px[None, None])
    right, confidence = refined(warped, refinement[None])
    right = (255 * right[0].nan_to_num() + 0.5).clamp(0, 255).byte()
    return right.permute(1, 2, 0).contiguous(), (confidence * seen)[0, 0]
