"""A thermal camera's raw counts fill a narrow band of their 16 bits. Scaled as light, they would be flat grey."""

import cv2
import numpy as np

_LOWEST_COUNT = 1024  # above the black level of an ordinary sensor in the dark
_NARROW = 0.6  # the darkest part over a bright one; an ordinary scene has shadows far below that
_SLACK = 0.25  # of the band, by which it may shrink before the window follows
_NARROWEST = 32  # counts; stretching less would show only noise


class ThermalWindow:
    """Of one stream. The window stays still while it can, since tracking needs steady brightness."""

    def __init__(self) -> None:
        self._votes = 0
        self._window: tuple[float, float] | None = None

    @property
    def is_thermal(self) -> bool:
        """By most of the pictures, so that neither a blank wall nor a fire changes it."""
        return self._votes > 0

    def learn(self, pixels: np.ndarray) -> None:
        counts = _counts(pixels)
        if counts.size and counts.min() < counts.max():
            dark, bright = np.percentile(counts, [2, 90])
            is_grey = pixels.ndim == 2 or not np.ptp(pixels[::8, ::8], axis=2).any()
            self._votes += 1 if is_grey and dark >= max(_LOWEST_COUNT, _NARROW * bright) else -1

    def stretched(self, pixels: np.ndarray) -> np.ndarray:
        if (counts := _counts(pixels)).size:
            low, high = np.percentile(counts, [0.5, 99.5])
            margin = max(0, _NARROWEST - (high - low)) / 2
            low, high, slack = low - margin, high + margin, _SLACK * (high - low)
            was_low, was_high = self._window or (low - slack / 4, high + slack / 4)
            self._window = float(np.clip(was_low, low - slack, low)), float(np.clip(was_high, high, high + slack))
        low, high = self._window or (0, 1)
        gain = 255 / (high - low)
        return np.asarray(cv2.convertScaleAbs(np.maximum(pixels, np.float32(low)), alpha=gain, beta=-gain * low))


def _counts(pixels: np.ndarray) -> np.ndarray:
    """A sample, without the zeros of dead pixels and padding."""
    step = max(1, len(pixels) // 64)
    sample = pixels[::step, ::step]
    return np.asarray(sample[sample > 0])
