"""Blurring pictures on the host: by a different amount at each place, and to close holes."""

import math

import cv2
import numpy as np
import torch

from fov_extrapolation_ros.geometry.sampling import fill_holes

_LEVELS, _RIM = 5, 3
_VARIANCES = 2 * (4.0 ** np.arange(_LEVELS + 1) - 1) / 3  # of going that many levels down a pyramid and up again


def softened(bgr: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """`sigma` is a map of any size, in shares of the picture's height."""
    variance, levels = (sigma * len(bgr)) ** 2, [bgr]
    while len(levels) <= _LEVELS and _VARIANCES[len(levels) - 1] < variance.max():
        levels.append(cv2.pyrDown(levels[-1]))
    result = levels.pop()
    for n, level in reversed(list(enumerate(levels))):
        size = level.shape[1::-1]
        result = cv2.pyrUp(result, dstsize=size)
        sharp = ((_VARIANCES[n + 1] - variance) / (_VARIANCES[n + 1] - _VARIANCES[n])).clip(0, 1).astype(np.float32)
        if sharp.any():
            sharp = cv2.resize(sharp, size)
            result = cv2.blendLinear(level, result, sharp, 1 - sharp)
    return result


def inpaint(bgr: np.ndarray, holes: np.ndarray) -> None:
    """Blurs the holes shut, in place. `holes` is a mask of any size."""
    if not holes.any():
        return
    left, top, width, height = cv2.boundingRect(holes.view(np.uint8))
    small = np.s_[max(top - _RIM, 0) : top + height + _RIM, max(left - _RIM, 0) : left + width + _RIM]
    zooms = np.divide(bgr.shape[:2], holes.shape)
    large = bgr[
        tuple(slice(int(s.start * zoom), math.ceil(s.stop * zoom)) for s, zoom in zip(small, zooms, strict=True))
    ]
    holes, size = holes[small], large.shape[1::-1]
    planes = torch.tensor(cv2.resize(large, holes.shape[::-1])).permute(2, 0, 1).float()
    filled = fill_holes(planes[None], torch.tensor(~holes).float()[None, None])[0].permute(1, 2, 0).byte().numpy()
    share = cv2.resize(holes.astype(np.float32), size)
    large[:] = cv2.blendLinear(cv2.resize(filled, size), large, share, 1 - share)
