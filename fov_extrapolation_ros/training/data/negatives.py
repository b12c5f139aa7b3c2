"""Pictures whose metres nobody can tell, made from ordinary ones: they teach the scene network to say so."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.photo_sets import HFOV
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.training.data import cache

Random = np.random.Generator


def _smooth_noise(shape: tuple[int, ...], random: Random, channels: int = 3) -> np.ndarray:
    """From 0 to 1, with blobs or blocks of a random size."""
    rows, columns = np.ceil(np.divide(shape[:2], np.exp(random.uniform(0, 4.5) + random.normal(0, 0.5, 2)))).astype(int)
    interpolation = (cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC)[random.integers(3)]
    noise = random.random((rows, columns, channels), np.float32)
    return cv2.resize(noise, shape[1::-1], interpolation=interpolation).reshape(*shape[:2], channels)


def _texture(image: np.ndarray, random: Random) -> np.ndarray:
    """Anything from a blank picture to loud noise."""
    layers = [_smooth_noise(image.shape, random, random.choice([1, 3])) - 0.5 for _ in range(random.integers(1, 4))]
    colour = random.uniform(0, 255) + random.normal(0, 25, 3)
    return np.asarray(colour + np.exp(random.uniform(1, 5.6)) * sum(layers) + np.zeros(image.shape)).clip(0, 255)


def _turned(image: np.ndarray, random: Random) -> np.ndarray:
    height, width = image.shape[:2]
    degrees = random.choice([180, 180, 90, 270, random.uniform(35, 325)])
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1 + 0.7 * abs(np.sin(np.radians(degrees))))
    return cv2.warpAffine(image, turn, (width, height), borderMode=cv2.BORDER_REFLECT)


def _close_up(image: np.ndarray, random: Random) -> np.ndarray:
    """A piece of the ground, or of what stands above it, fills the view. Tiling keeps it sharp."""
    height, width = image.shape[:2]
    rows, columns = (max(2, int(side * random.uniform(0.15, 0.35))) for side in (height, width))
    top, left = random.choice([0, height - rows, (height - rows) // 4]), random.integers(width - columns + 1)
    zoom, piece = random.uniform(1, 5), image[top : top + rows, left : left + columns]
    lean = np.array([[zoom, 0, 0], [0, zoom, 0], [*random.normal(0, 0.001, 2), 1]])
    return cv2.warpPerspective(piece, lean, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _covered(image: np.ndarray, random: Random) -> np.ndarray:
    """Something just ahead leaves only a margin of the view."""
    height, width = image.shape[:2]
    top, left, right = (random.uniform(-0.1, (0.3, 0.18, 0.18)).clip(0) * (height, width, width)).astype(int)
    covered, cover = image.copy(), (_texture if random.random() < 0.5 else _close_up)(image, random)
    covered[top:, left : width - right] = cover[top:, left : width - right]
    return covered


def _blinded(image: np.ndarray, random: Random) -> np.ndarray:
    blurred = cv2.blur(image, (int(random.integers(30, 90)),) * 2)
    return np.asarray(blurred * random.uniform(0.02, 1) + random.normal(0, random.uniform(0, 4), image.shape))


def _planes(image: np.ndarray, random: Random) -> np.ndarray:
    """Textured rectangles over a textured ground."""
    (height, width), made = image.shape[:2], _texture(image, random)
    horizon = int(height * random.uniform(0.2, 0.7))
    square = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    spread = random.uniform(1, 5) * width
    floor = np.array([[0, horizon], [width, horizon], [width + spread, height], [-spread, height]], np.float32)
    lying = cv2.getPerspectiveTransform(square, floor)
    made[horizon:] = cv2.warpPerspective(_texture(image, random), lying, (width, height))[horizon:]
    for _ in range(random.integers(4)):
        rows, columns = (slice(*np.sort(random.integers(side, size=2))) for side in (height, width))
        made[rows, columns] = (_texture if random.random() < 0.5 else _close_up)(image, random)[rows, columns]
    return made


def _other_height(image: np.ndarray, random: Random) -> np.ndarray:
    """The ground as a far lower camera would see it: its near part fills what lies below the horizon."""
    height, width = image.shape[:2]
    horizon, squeeze = 0.47 * height, random.uniform(2.5, 5)
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    below = (rows - horizon).clip(0) / (height - horizon)
    # What the true camera did not see, nearer than its last row, is that row's neighbourhood enlarged.
    zoom = np.maximum(1, squeeze * below)
    source_rows = np.where(below > 0, horizon + squeeze * below / zoom * (height - horizon) * (0.8 + 0.2 * below), rows)
    source_columns = width / 2 + (columns - width / 2) / zoom
    return cv2.remap(image, source_columns.astype(np.float32), source_rows.astype(np.float32), cv2.INTER_LINEAR)


_KINDS: tuple[Callable[[np.ndarray, Random], np.ndarray], ...] = (
    _texture, _turned, _turned, _close_up, _close_up, _covered, _blinded, _planes, _other_height,
)  # fmt: skip


def negative_of(image: np.ndarray, random: Random) -> np.ndarray:
    return np.ascontiguousarray(_KINDS[random.integers(len(_KINDS))](image, random).clip(0, 255), np.uint8)


def stored_negatives(streets: list[Sample], folder: Path) -> list[Clip]:
    """One of each, as files, for a network whose tokens are stored."""
    samples = []
    for number, street in enumerate(streets):
        if not (path := folder / "negatives" / f"{street.key}.jpg").is_file():
            picture = cache.fitted(read_image(street.image), cache.canonical(street.camera))
            cache.write_image(path, negative_of(picture[:, : 2 * len(picture)], np.random.default_rng(number)))
        rows, columns = read_image(path).shape[:2]
        samples.append(Sample(path, Camera.from_hfov(columns, rows, HFOV), from_car=False))
    return [Clip(samples, is_video=False)] if samples else []
