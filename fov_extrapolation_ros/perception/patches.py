"""Connected pieces of a mask, and the single things among them."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

_LEAST_PART = 0.08  # of a patch, that can be a thing of its own


class Patch(NamedTuple):
    window: tuple[slice, slice]  # rows and columns on the working grid
    mask: np.ndarray  # within the window

    def of(self, maps: np.ndarray) -> np.ndarray:
        return np.asarray(maps[self.window][self.mask])

    def paint(self, maps: np.ndarray, values: np.ndarray | float) -> None:
        maps[self.window][self.mask] = values

    def part(self, mask: np.ndarray) -> "Patch":
        """`mask` is within the window, which shrinks to it."""
        (rows, columns), (left, top, width, height) = self.window, cv2.boundingRect(mask.view(np.uint8))
        first_row, first_column = rows.start + top, columns.start + left
        window = np.s_[first_row : first_row + height, first_column : first_column + width]
        return Patch(window, mask[top : top + height, left : left + width])


def patches(mask: np.ndarray, least_share: float) -> Iterator[Patch]:
    # Tracing outlines is many times faster than labelling every pixel.
    least = least_share * mask.size
    for outline in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height >= least:
            window, own = np.s_[top : top + height, left : left + width], np.zeros((height, width), np.uint8)
            cv2.drawContours(own, [outline], 0, (1,), cv2.FILLED, offset=(-left, -top))
            if np.count_nonzero(own := own.view(bool) & mask[window]) >= least:
                yield Patch(window, own)


def instances(mask: np.ndarray, borders: np.ndarray, least_share: float) -> Iterator[Patch]:
    """Patches, cut along the borders at which two things meet. Each pixel goes to the nearest large part."""
    for patch in patches(mask, least_share):
        cores = patch.mask & ~borders[patch.window]
        least = max(least_share * mask.size, _LEAST_PART * np.count_nonzero(patch.mask))
        _, numbers, facts, _ = cv2.connectedComponentsWithStats(cores.view(np.uint8), connectivity=4)
        large = 1 + np.flatnonzero(facts[1:, cv2.CC_STAT_AREA] >= least)
        if len(large) < 2:
            yield patch
            continue
        nearest = np.argmin([cv2.distanceTransform((numbers != n).view(np.uint8), cv2.DIST_L1, 3) for n in large], 0)
        yield from (patch.part(patch.mask & (nearest == n)) for n in range(len(large)))
