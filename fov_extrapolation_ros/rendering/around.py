"""The view all round: a cylinder about the camera, level with the ground, with ahead in the middle."""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.poses import rigid
from fov_extrapolation_ros.geometry.sampling import box_blur
from fov_extrapolation_ros.geometry.views import Cylinder, View
from fov_extrapolation_ros.geometry.warping import Channel
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.memory.keyframes import Snapshot
from fov_extrapolation_ros.rendering.render import render
from fov_extrapolation_ros.rendering.rendered import RenderedView
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.softening import softened
from fov_extrapolation_ros.rendering.uncertainty import Calibration, qualified

CYLINDER = Cylinder(1440, 320, 159.5)
_REMEMBERED = Cylinder(720, 160, 79.5)  # a memory is not placed well enough for more
_GRID = (48, 216)
_OVERSAMPLING = 1.5  # of the frames, beyond which they are scaled down so that they do not alias
_SOFTNESS, _MOST_BLUR_RAD = 0.025, 0.008  # the first is a share of how far a pixel may be displaced
_ERROR_SHARE = 0.7  # the formula is made for sharp pictures
_VEIL, _GREYS, _STRIPE_PX = 0.7, (85, 110), 4
_THREE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class AroundView(RenderedView):
    drift_rad: Tensor  # on the cells

    def still_bgr(self) -> np.ndarray:
        source, drift_rad = to_array(self.rendering.source[0]), to_array(self.drift_rad)
        # The seams between keyframes are imagined too, but hatching each would hide the picture.
        is_imagined = cv2.morphologyEx((source == Source.IMAGINED.value).astype(np.float32), cv2.MORPH_OPEN, _THREE)
        blur_rad = np.minimum(_SOFTNESS * drift_rad + is_imagined, _MOST_BLUR_RAD)
        pixels = softened(to_array(self.developed[0]), blur_rad * (_REMEMBERED.focal_px / _REMEMBERED.height))
        # What was never seen is hatched in grey, so that nobody steers by it.
        veil = cv2.resize(_VEIL * is_imagined, _REMEMBERED.shape[::-1])
        pixels = cv2.resize(cv2.blendLinear(_stripes(), pixels, veil, 1 - veil), CYLINDER.shape[::-1])
        self._paste_present(pixels, (source == Source.OBSERVED.value).view(np.uint8))
        return pixels

    def _paste_present(self, pixels: np.ndarray, is_observed: np.ndarray) -> None:
        is_observed = cv2.resize(is_observed, CYLINDER.shape[::-1], interpolation=cv2.INTER_NEAREST)
        left, top, width, height = cv2.boundingRect(is_observed)
        if not width:
            return
        present, window = self.snapshot.present, np.s_[top : top + height, left : left + width]
        bgr = to_array(present.picture.pixels(_rows(self.snapshot, CYLINDER)))
        rotation = present.view.world_from_camera[:3, :3].T @ self.view.world_from_camera[:3, :3]
        angles = (np.arange(left, left + width, dtype=np.float32) + 0.5 - CYLINDER.width / 2) / CYLINDER.focal_px
        downs = (np.arange(top, top + height, dtype=np.float32)[:, None] - CYLINDER.cy) / CYLINDER.focal_px
        mapping = (present.camera.resized(*bgr.shape[1::-1]).matrix @ rotation).tolist()
        u, v, depth = (x * np.sin(angles) + z * np.cos(angles) + y * downs for x, y, z in mapping)
        depth = np.maximum(depth, 1e-3)
        own = cv2.remap(bgr, u / depth, v / depth, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        cv2.copyTo(own, is_observed[window], pixels[window])


def view_around(snapshot: Snapshot) -> View:
    present = snapshot.present.view
    down = snapshot.assumed_down
    # A camera that looks straight down has ahead at the top of its picture.
    right = np.cross(down, [0, 0, 1] if abs(down[2]) < 0.98 else [0, -1, 0])
    right /= np.linalg.norm(right)
    camera_from_level = rigid(np.stack([right, down, np.cross(right, down)], 1))
    return View(CYLINDER, present.world_from_camera @ camera_from_level, present.time_ns)


def render_around(memory: Slots, steps: Steps, calibration: Calibration) -> AroundView:
    view = view_around(memory.snapshot)
    memory = replace(memory, image_rows=_rows(memory.snapshot, _REMEMBERED))
    rendering = render(memory, [replace(view, camera=_REMEMBERED)], _GRID, steps)
    blended = rendering.blend
    drift_rad = blended.mean(blended.warped[Channel.DRIFT])[0] / (memory.lenses[-1, 0] * memory.points.shape[2])
    error = rendering.colour_error.where(~blended.remembered, _ERROR_SHARE * rendering.colour_error)
    sides = qualified(replace(rendering, colour_error=error), calibration)
    # A lone speck that agrees with a keyframe mostly does so by chance.
    is_speck = box_blur((sides.source != Source.IMAGINED).float(), 2) < 0.4
    source = sides.source.masked_fill(is_speck & (sides.source == Source.REMEMBERED), Source.IMAGINED)
    return AroundView(memory.snapshot, view, replace(sides, source=source), steps, drift_rad)


def _rows(snapshot: Snapshot, cylinder: Cylinder) -> int:
    camera = snapshot.present.camera
    return min(camera.height, round(_OVERSAMPLING * camera.height * cylinder.focal_px / camera.fy))


@cache
def _stripes() -> np.ndarray:
    is_light = np.indices(_REMEMBERED.shape).sum(0) % (2 * _STRIPE_PX) < _STRIPE_PX
    return np.dstack([np.array(_GREYS, np.uint8)[is_light.view(np.uint8)]] * 3)
