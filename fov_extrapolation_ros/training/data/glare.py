"""Surfaces that the sun has burnt out to the white of the sky: making them, and mending a teacher's depth on them."""

import cv2
import numpy as np

from fov_extrapolation_ros.labels import Label

GLARE_SHARE = 0.2  # of the windows on streets
_BURNT = 235
_FEWEST_PIXELS = 300


def with_glare(bgr: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Against the sun a road burns out to the white of the sky, and must still be taken for ground."""
    road, sky = (cv2.blur((labels == each).astype(np.float32), (5, 5)) for each in (Label.ROAD, Label.SKY))
    patches = cv2.resize(random.random((3, 5), np.float32), labels.shape[::-1], interpolation=cv2.INTER_CUBIC)
    # It is brightest in the distance, where it meets the sky. The camera then exposes the rest less.
    farness = np.linspace(random.uniform(0, 2), 0, len(labels), dtype=np.float32)[:, None]
    glare = (road * (2 * patches + farness + random.uniform(-1.2, 0.6)).clip(0, 1) + sky)[..., None]
    lit = bgr * (random.uniform(0.35, 1) + random.uniform(1, 6) * glare) + random.uniform(0, 220) * glare
    return np.asarray(lit.clip(0, 255), np.uint8)


def without_holes(parallax: np.ndarray, bgr: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A teacher places what is burnt out far away. On the road its plane stands in; elsewhere it is unknown, or 0."""
    is_near_burnt = cv2.blur((bgr.min(2) > _BURNT).astype(np.float32), (15, 15)) > 0.3
    is_road, mended = labels == Label.ROAD, parallax * ~(is_near_burnt & (labels != Label.SKY))
    if (is_sound := is_road & (mended > 0)).sum() < _FEWEST_PIXELS:
        return np.asarray(mended)
    places = np.stack([*np.indices(labels.shape), np.ones(labels.shape)], -1)
    known, values = places[is_sound][::7], parallax[is_sound][::7]
    weights = np.ones_like(values)
    for _ in range(8):
        plane = np.linalg.lstsq(known * weights[:, None], values * weights, rcond=None)[0]
        weights = 1 / np.sqrt(0.3 + np.abs(known @ plane - values))
    level = places @ plane
    return np.where(is_road & (mended < 0.85 * level), level, mended).astype(np.float32)
