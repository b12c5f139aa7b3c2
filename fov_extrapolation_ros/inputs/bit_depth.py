"""Cameras store 10, 12 or 14 bits in 16 without saying so. Scaled as 16 bits, their pictures would be black."""

from collections.abc import Iterable

import cv2
import numpy as np

from fov_extrapolation_ros.inputs.thermal import ThermalWindow

_USUAL_BITS = 12
_FILLED = 0.85  # of its range, which the highlights of a well-exposed picture reach
_LEAD_IN = 300  # pictures of a recording that are looked at beforehand, or more while they are dark


class BitDepth:
    """Of one stream: the fewest bits that hold all it has shown, so that a dark scene stays dark.

    A stream may start dark, so it has fewer than 12 bits only if its highlights fill them, or if a preview shows
    that it never needs more.
    """

    def __init__(self) -> None:
        self.is_previewed = False
        self._peak = 0
        self._thermal = ThermalWindow()

    @property
    def _needed(self) -> int:
        bits = self._peak.bit_length()
        return max(8, bits + bits % 2)

    @property
    def bits(self) -> int:
        is_evident = self.is_previewed or self._peak >= _FILLED * 2**self._needed
        return self._needed if is_evident else max(self._needed, _USUAL_BITS)

    def preview(self, pictures: Iterable[np.ndarray]) -> None:
        for n, pixels in enumerate(pictures):
            if pixels.itemsize == 1 or (n >= _LEAD_IN and self._needed >= _USUAL_BITS):
                break
            self._learn(pixels)
        self.is_previewed = True

    def to_8_bits(self, pixels: np.ndarray, stated_bits: int = 0) -> np.ndarray:
        if pixels.itemsize == 1:
            return pixels
        self._learn(pixels)
        if self._thermal.is_thermal:
            return self._thermal.stretched(pixels)
        return np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / (2 ** (stated_bits or self.bits) - 1)))

    def _learn(self, pixels: np.ndarray) -> None:
        # Without the outer rows, in which some sensors write counters.
        margin = 4 if len(pixels) >= 32 else 0
        inner = pixels[margin : len(pixels) - margin]
        stride = 1 + len(inner) // 64
        sample = inner[::stride, ::stride]
        # 8-bit values that were multiplied up tell their range, however dark they are.
        divisor = np.gcd.reduce(sample, axis=None) if sample.max() > sample.min() else 1
        factor = next((each for each in (257, 256, 64, 16, 4) if divisor % each == 0), 0)
        self._peak = max(self._peak, int(inner.max()), 255 * factor)
        if factor < 256:
            self._thermal.learn(inner)
