"""Black bars round a video's picture."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_BLACK = 12
_LEAST_BAR = 0.02


@dataclass(frozen=True)
class Letterbox:
    width: int  # with the bars
    height: int
    side: int  # columns of each bar
    top: int  # rows of each bar

    def picture(self, bgr: np.ndarray) -> np.ndarray:
        return bgr[self.top : self.height - self.top, self.side : self.width - self.side]


def find_letterbox(frames: Iterable[np.ndarray]) -> Letterbox | None:
    """Bars are black in every frame, and equal on both sides, which a night sky is not."""
    brightest = None
    for bgr in frames:
        if brightest is None or brightest.shape == bgr.shape[:2]:
            brightest = bgr.max(2) if brightest is None else np.maximum(brightest, bgr.max(2))
    if brightest is None:
        return None
    side, top = (_bar(brightest.mean(axis) > _BLACK) for axis in (0, 1))
    return Letterbox(brightest.shape[1], brightest.shape[0], side, top) if side or top else None


def _bar(is_lit: np.ndarray) -> int:
    first, last = int(is_lit.argmax()), int(is_lit[::-1].argmax())
    return max(first, last) if abs(first - last) <= 2 and first >= _LEAST_BAR * len(is_lit) else 0
