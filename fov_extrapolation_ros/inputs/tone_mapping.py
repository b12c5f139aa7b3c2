"""HDR and wide-gamut pictures (ITU-R BT.2100) as ordinary ones. Taken as they are stored, they look washed out."""

from functools import cache
from typing import Any

import cv2
import numpy as np

# Code points of ITU-T H.273.
_PQ, _HLG, _BT2020 = 16, 18, 9
_WHITE_NITS, _HLG_PEAK_NITS, _HLG_GAMMA = 203, 1000, 1.2  # BT.2408's diffuse white, on the reference display
_DISPLAY_GAMMA = 2.4
_KNEE = 0.75  # of white; brighter light is compressed instead of clipped
_LUMINANCE = np.array([[0.0593, 0.6780, 0.2627]])
_BT709_FROM_BT2020 = np.array([[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]])


def needs_tone_mapping(tags: Any) -> bool:
    """`tags` is a decoder, with its `color_trc` and `color_primaries`."""
    return tags.color_trc in (_PQ, _HLG) or tags.color_primaries == _BT2020


def tone_mapped(bgr: np.ndarray, tags: Any) -> np.ndarray:
    """From 8 or 16 bits to 8."""
    light = _light(tags.color_trc, 2 ** (8 * bgr.itemsize))[bgr]
    if tags.color_trc == _HLG:  # which stores the scene's light, and leaves its contrast to the display
        light *= cv2.transform(light, _LUMINANCE)[..., None] ** (_HLG_GAMMA - 1) * (_HLG_PEAK_NITS / _WHITE_NITS)
    if tags.color_primaries == _BT2020:
        light = cv2.transform(light, _BT709_FROM_BT2020).clip(0)
    if tags.color_trc in (_PQ, _HLG):
        # All three channels shrink alike, which keeps the hue.
        over = (np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]) - _KNEE).clip(0)
        light *= ((_KNEE + over / (1 + over / (1 - _KNEE))) / (_KNEE + over))[..., None]
    return np.asarray(cv2.convertScaleAbs(light ** (1 / _DISPLAY_GAMMA), alpha=255))


@cache
def _light(curve: int, levels: int) -> np.ndarray:
    """For each stored value."""
    signal = np.linspace(0, 1, levels)
    if curve == _PQ:
        root = signal ** (32 / 2523)
        light = ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305) * 10_000 / _WHITE_NITS
    elif curve == _HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        light = signal**_DISPLAY_GAMMA
    return np.asarray(light, np.float32)
