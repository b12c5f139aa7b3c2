"""The result of one full look at a frame, and how it is carried to the frames before the next look."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch

from fov_extrapolation_ros.backends.devices import uploaded
from fov_extrapolation_ros.backends.kernels.compiling import HALF, REAL, ZERO, clamped, filled, given, kernel
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import Ground
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, Support
from fov_extrapolation_ros.memory.scene import FARTHEST_M, NEAREST_M, WORST_ERROR, Scene


def traced_back(grid: Camera, inverse_depth: np.ndarray, before_from_now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each pixel lay in an earlier view with that depth, as (H, W, 2), and how many times nearer it is now."""
    places, zoom = np.empty((*grid.shape, 2), np.float32), np.empty(grid.shape, np.float32)
    projection = grid.matrix @ before_from_now[:3]
    projection[:, :3] = projection[:, :3] @ np.linalg.inv(grid.matrix)
    _trace_back(np.ascontiguousarray(inverse_depth), projection.astype(np.float32), places, zoom)
    return places, zoom


@kernel(given(2), given(2), filled(3), filled(2))
def _trace_back(before: np.ndarray, projection: np.ndarray, places: np.ndarray, zoom: np.ndarray) -> None:
    (ux, uy, u0, ud), (vx, vy, v0, vd), (zx, zy, z0, zd) = projection[0], projection[1], projection[2]
    height, width = before.shape
    found, us, vs = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        zs = zoom[y]
        for x in range(width):  # assigning a slice would take Numba two seconds to compile
            found[x] = before[y, x]
        # The depth at the same pixel leads to about the right place; the depth found there leads to the exact one.
        for is_last in (False, True):
            for x in range(width):
                column, row = REAL(np.int32(x)), REAL(y)
                zs[x] = z = clamped(zx * column + zd * found[x] + (zy * row + z0), REAL(0.1), REAL(10))
                us[x] = (ux * column + ud * found[x] + (uy * row + u0)) / z
                vs[x] = (vx * column + vd * found[x] + (vy * row + v0)) / z
            for x in range(width):
                if is_last:
                    places[y, x, 0], places[y, x, 1] = us[x], vs[x]
                else:
                    left, top = (
                        clamped(us[x] + HALF, ZERO, REAL(width - 1)),
                        clamped(vs[x] + HALF, ZERO, REAL(height - 1)),
                    )
                    found[x] = zs[x] * before[np.uint32(top), np.uint32(left)]


def read(maps: np.ndarray, places: np.ndarray, outside: float | None = None, is_smooth: bool = False) -> np.ndarray:
    """At (H, W, 2) places. Without a value for `outside`, the border repeats."""
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    interpolation = cv2.INTER_LINEAR if is_smooth else cv2.INTER_NEAREST
    unused: Any = None
    return cv2.remap(maps, places, unused, interpolation, borderMode=border, borderValue=(outside or 0,))


@dataclass(frozen=True)
class Survey:
    """Maps are (H, W) on the working grid, on the host."""

    grid: Camera
    time_ns: int
    world_from_camera: np.ndarray
    inverse_depth: np.ndarray
    shape_error: np.ndarray  # relative, in the poses' own unit of length
    labels: np.ndarray
    moving: np.ndarray
    evidence: np.ndarray  # of `Support`
    ground: Ground | None
    scale_error: float  # of that unit
    scale_source: str  # "nothing" if the depth is not known to be in metres
    typical_depth_m: float  # the median
    near_depth_m: float  # a fifth of the picture is nearer

    @cached_property
    def is_trackable(self) -> np.ndarray:
        return np.asarray(~self.moving & (self.labels != Label.SKY) & (self.evidence != Support.MASKED))

    def scene(self, device: torch.device) -> Scene:
        error = np.sqrt(self.shape_error**2 + np.float32(self.scale_error**2))
        return Scene(*(uploaded(each, device) for each in (self.inverse_depth, error, self.labels, self.moving)))

    def stretched(self, factor: float) -> "Survey":
        ground = self.ground and replace(self.ground, height_m=factor * self.ground.height_m)
        depths = {"typical_depth_m": factor * self.typical_depth_m, "near_depth_m": factor * self.near_depth_m}
        return replace(self, inverse_depth=self.inverse_depth / factor, ground=ground, **depths)  # type: ignore[arg-type]

    def seen_from(self, world_from_camera: np.ndarray) -> "Survey":
        """From a pose nearby. What has come into view is a guess."""
        step = invert(self.world_from_camera) @ world_from_camera
        places, zoom = traced_back(self.grid, self.inverse_depth, step)

        return replace(
            self,
            world_from_camera=world_from_camera,
            inverse_depth=(zoom * read(self.inverse_depth, places)).clip(1 / FARTHEST_M, 1 / NEAREST_M),
            shape_error=read(self.shape_error, places, WORST_ERROR),
            labels=read(self.labels, places, UNKNOWN_LABEL),
            moving=read(self.moving.view(np.uint8), places, 0) > 0,
            evidence=read(self.evidence, places, Support.NONE),
            ground=self.ground and self.ground.moved(invert(step)),
        )

    def unknown(self) -> "Survey":
        """For a picture that shows nothing. The depth stays, as a guess."""
        return replace(
            self,
            shape_error=np.full_like(self.shape_error, WORST_ERROR),
            labels=np.full_like(self.labels, UNKNOWN_LABEL),
            moving=np.zeros_like(self.moving),
            evidence=np.zeros_like(self.evidence),
        )
