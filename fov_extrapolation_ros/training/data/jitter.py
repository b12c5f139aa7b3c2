"""Random blur, darkness, colour, noise and mirroring: the photometric half of augmentation."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import in_float32


def planes(pixels: Tensor) -> Tensor:
    """(..., H, W, 3) uint8 to (..., 3, H, W) from 0 to 1."""
    return pixels.movedim(-1, -3) / 255


def degraded(bgr: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Now and then shaken, out of focus, dark and noisy, or sharpened."""
    fault = random.random()
    if fault < 0.08:
        end = random.integers(-4, 5, 2)
        streak = cv2.line(np.zeros((9, 9), np.float32), (4 - end).tolist(), (4 + end).tolist(), (1,))
        return cv2.filter2D(bgr, -1, streak / streak.sum())
    if fault < 0.16:
        return cv2.GaussianBlur(bgr, (0, 0), random.uniform(0.6, 1.8))
    if fault < 0.24:
        noise = random.uniform(0, 4) * random.standard_normal(bgr.shape, np.float32)
        return np.asarray((bgr * np.float32(random.uniform(0.15, 0.5)) + noise).clip(0, 255), np.uint8)
    if fault < 0.6:  # windows are softened by resampling, and a camera's own pixels are not
        gain = random.uniform(0.3, 1.5)
        return cv2.addWeighted(bgr, 1 + gain, cv2.GaussianBlur(bgr, (3, 3), 0.8), -gain, 0)
    return bgr


@dataclass(frozen=True)
class ColourJitter:
    """One random jitter for each sample of a batch, to be given to all of its pictures alike."""

    mixing: Tensor  # (N, 3, 3)
    gamma: Tensor
    lift: Tensor
    noise: Tensor
    is_mirrored: Tensor

    @classmethod
    def draw(cls, count: int, device: torch.device, varied: bool) -> "ColourJitter":
        def spread(*shape: int) -> Tensor:
            return (2 * torch.rand(count, *shape, device=device) - 1) * varied

        saturation = (1 + 0.4 * spread(1, 1)) * (spread(1, 1) < 0.8)
        mixing = saturation * (torch.eye(3, device=device) + 0.08 * spread(3, 3)) + (1 - saturation) / 3
        gain = torch.exp(0.35 * spread(1, 1) + 0.08 * spread(3, 1) * saturation)
        gamma, lift = torch.exp(0.35 * spread(1, 1, 1) - 0.08 * varied), 0.04 * spread(1, 1, 1)
        return cls(mixing * gain, gamma, lift, 0.02 * spread(1, 1, 1).clamp(min=0), spread(1, 1, 1) > 0)

    def first(self, count: int) -> "ColourJitter":
        return ColourJitter(*(each[:count] for each in vars(self).values()))

    def coloured(self, images: Tensor) -> Tensor:
        """(N, 3, H, W), or (K, N, 3, H, W)."""
        with in_float32(images):
            curved = (images.clamp(min=1e-4).log() * self.gamma).exp()
            mixed = (self.mixing @ curved.flatten(-2)).unflatten(-1, images.shape[-2:])
        return (mixed + self.lift).clamp(0, 1)

    def coloured_pixels(self, bgr: np.ndarray) -> np.ndarray:
        """The first jitter, on (H, W, 3) uint8. A table makes it several times quicker."""
        curve = (255 * np.linspace(0, 1, 256) ** float(self.gamma[0])).round().astype(np.uint8)
        return cv2.transform(cv2.LUT(bgr, curve), np.c_[self.mixing[0].numpy(), [255 * float(self.lift[0])] * 3])

    def mirrored(self, maps: Tensor) -> Tensor:
        """Its own inverse."""
        return maps.flip(-1).where(self.is_mirrored, maps)

    def noisy(self, images: Tensor) -> Tensor:
        # Uniform noise of unit variance, which is several times quicker to draw than normal noise.
        return self.coloured(images) + self.noise * 3.46 * (torch.rand(images.shape, device=images.device) - 0.5)
