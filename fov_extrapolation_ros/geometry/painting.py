"""Views at the camera's own resolution: full-size frames, sampled and mixed as a coarse grid of cells says."""

import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import in_float32
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.geometry.warping import read


def _extrapolating(size: int, cells: int, device: torch.device) -> Tensor:
    """The (size, cells) matrix that enlarges linearly. Repeating the outermost positions would smear half a cell."""
    places = (torch.arange(size, device=device)[:, None] + 0.5) * (cells / size) - 0.5
    left, index = places.floor().clamp(0, cells - 2), torch.arange(cells, device=device)
    return (index == left) * (1 + left - places) + (index == left + 1) * (places - left)


def paint(
    positions: Tensor, weights: Tensor, gains: Tensor, filling: Tensor, shape: tuple[int, int], *images: Tensor
) -> Tensor:
    """The (V, 3, *shape) canvases: `filling` (V, 3, H, W), plus each of the N (h, w, 3) uint8 images.

    They are read at (V, N, 2, H, W) positions, and multiplied by (V, N, 3) gains and (V, N, H, W) weights.
    In training, an image may be (M, h, w, 3), for the M memories of a batch.
    """
    down, across = (_extrapolating(a, b, weights.device) for a, b in zip(shape, weights.shape[-2:], strict=True))
    with in_float32(weights):
        canvas = resize(filling, shape)
        for n, image in enumerate(images):
            places = down @ (positions[:, n, None] @ across.T)
            colour = read(image.reshape(-1, *image.shape[-3:]).movedim(3, 1).float(), places.nan_to_num(0, 0, 0))[:, 0]
            colour = (colour * (gains[:, n, :, None, None] / 255)).clamp(max=1)
            canvas = torch.addcmul(canvas, colour, resize(weights[:, n, None], shape))
    return canvas


def corrected(canvas: Tensor, residual: Tensor) -> Tensor:
    """`residual` is (V, 4, h, w): colour to add, and the share of the canvas that stays."""
    large = resize(residual, canvas.shape[-2:])
    return torch.addcmul(large[:, :3], canvas, large[:, 3:])


def develop(canvas: Tensor, residual: Tensor) -> Tensor:
    """The corrected canvases as (V, H, W, 3) uint8."""
    return (corrected(canvas, residual).nan_to_num() * 255 + 0.5).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()
