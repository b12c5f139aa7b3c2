"""Tracked things, drawn where they are at a view's time from their own last pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.views import Cylinder, View, lens_of
from fov_extrapolation_ros.labels import is_vehicle
from fov_extrapolation_ros.memory.keyframes import Keyframe
from fov_extrapolation_ros.memory.tracks import Sprite, Track

_MOST_SLANT_RAD = 0.5  # a flat picture that is passed would end up seen edge on
_COLOUR_ERRORS = (0.1, 0.28)  # in its right place, and a whole width off
_LEAST_DEPTH_ERROR = 0.1
_SOFTNESS = 0.7  # the blur's reach, in standard deviations of the thing's place
_MOST_BLUR = 0.15  # of its width, so that it can still be recognised
_MOST_ZOOM = 4.0  # beyond this, its picture is only a patch of colour
_LAST, _OUTLINE = np.array([0, 0, 1]), np.array([(x / 4, y, 1) for x in range(5) for y in (0, 1)]).T
_VEHICLE_ASPECT = 2.2  # width over height, between that seen from an end and from the side


@dataclass(frozen=True)
class Patch:
    """One thing in one view. The maps cover the window."""

    window: tuple[slice, slice]
    mask: np.ndarray
    opacity: np.ndarray  # from 0 to 1
    bgr: np.ndarray
    depth_m: np.ndarray
    label: int
    colour_error: float
    depth_error: float
    is_placed: bool  # to within half its width

    def overlaps(self, other: "Patch") -> bool:
        return all(a.start < b.stop and b.start < a.stop for a, b in zip(self.window, other.window, strict=True))


def patches_of(tracks: Sequence[Track], view: View, now_ns: int, observed: range = range(0)) -> list[Patch]:
    """The tracks are those of `now_ns`. A thing that lies wholly in the `observed` columns is left out."""
    ahead_s = (view.time_ns - now_ns) / 1e9
    patches = (_patch(track, track.sprite, view, ahead_s, observed) for track in tracks if track.sprite)
    return [each for each in patches if each]


def _patch(track: Track, sprite: Sprite, view: View, ahead_s: float, observed: range) -> Patch | None:
    position, centre = track.position + ahead_s * track.velocity, view.world_from_camera[:3, 3]
    plane = sprite.world_from_pixel - sprite.position[:, None] * _LAST
    plane = _turned_toward(plane, centre - position) + (position - centre)[:, None] * _LAST
    camera_from_pixel, is_cylinder = view.world_from_camera[:3, :3].T @ plane, isinstance(view.camera, Cylinder)
    fx, fy, cx, cy = lens = lens_of(view.camera) * np.array(view.camera.shape[::-1] * 2, np.float32)
    # Only the error across the line of sight displaces it in the picture.
    x, y = (position - centre)[:2] / (range_m := max(math.dist(position[:2], centre[:2]), 1e-3))
    ways = np.array([[-y, x, 0, -y * ahead_s, x * ahead_s, 0], [x, y, 0, x * ahead_s, y * ahead_s, 0]])
    across_m, along_m = np.sqrt((ways @ track.covariance * ways).sum(1).clip(min=0)).tolist()
    pixel_m = max(math.hypot(*plane[:, 0]), 1e-9)
    if pixel_m * abs(fx) > _MOST_ZOOM * range_m:
        return None
    reach = min(round(_SOFTNESS * across_m / pixel_m), int(_MOST_BLUR * sprite.mask.shape[1]))
    window = _window(camera_from_pixel, sprite.mask.shape, reach + 1, lens, view.camera.shape, is_cylinder)
    if not window or (window[1].start in observed and window[1].stop - 1 in observed):
        return None
    is_regular, inverse = cv2.invert(camera_from_pixel)
    if not is_regular:
        return None
    rows, columns = (np.arange(each.start, each.stop, dtype=np.float32) + 0.5 for each in window)
    across, down = (columns - cx) / fx, (rows[:, None] - cy) / fy
    right, ahead = (np.sin(across), np.cos(across)) if is_cylinder else (across, 1)
    column, row, nearness = ((x * right + z * ahead) + y * down for x, y, z in inverse.tolist())
    depth_m = 1 / np.maximum(nearness, 1e-6)
    places = (column * depth_m + reach + 1).clip(-1e4, 1e4), (row * depth_m + reach + 1).clip(-1e4, 1e4)
    drawn = cv2.remap(_blurred(sprite, reach), *places, cv2.INTER_LINEAR)
    opacity = drawn[..., 3] * (nearness > 0) * np.float32(1 / 255)
    misplaced = across_m / max(pixel_m * sprite.mask.shape[1], 1e-3)
    return Patch(
        window,
        opacity > 0.5,
        opacity,
        cv2.cvtColor(drawn, cv2.COLOR_BGRA2BGR),
        depth_m,
        track.label,
        float(np.interp(misplaced, (0, 1), _COLOUR_ERRORS)),
        math.hypot(_LEAST_DEPTH_ERROR, along_m / range_m),
        misplaced < 0.5,
    )


def _blurred(sprite: Sprite, reach: int) -> np.ndarray:
    """BGRA, with a margin of one pixel more than the blur's reach."""
    margins = (reach + 1,) * 4
    bgr = cv2.copyMakeBorder(sprite.bgr, *margins, cv2.BORDER_REPLICATE)
    bgra = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    bgra[..., 3] = cv2.copyMakeBorder(255 * sprite.mask.view(np.uint8), *margins, cv2.BORDER_CONSTANT)
    return cv2.blur(bgra, (2 * reach + 1, reach // 2 * 2 + 1))


def _turned_toward(plane: np.ndarray, sight: np.ndarray) -> np.ndarray:
    """About the vertical, as far as is needed for it to be seen from that direction."""
    (ux, vx), (uy, vy), (uz, vz) = plane[:, :2].tolist()
    facing = math.atan2(vz * ux - vx * uz, vy * uz - vz * uy)  # toward the camera that took it
    slant = math.remainder(math.atan2(sight[1], sight[0]) - facing, math.tau)
    angle = slant - min(max(slant, -_MOST_SLANT_RAD), _MOST_SLANT_RAD)
    return np.array([[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], _LAST]) @ plane


def _window(
    camera_from_pixel: np.ndarray,
    sprite_shape: tuple[int, ...],
    margin: int,
    lens: np.ndarray,
    shape: tuple[int, int],
    is_cylinder: bool,
) -> tuple[slice, slice] | None:
    """`lens` is in pixels."""
    (height, width), (fx, fy, cx, cy), columns, rows = sprite_shape, lens.tolist(), [], []
    for x, y, z in (
        camera_from_pixel @ [[width + 2 * margin, 0, -margin], [0, height + 2 * margin, -margin], _LAST] @ _OUTLINE
    ).T.tolist():
        if (depth := math.hypot(x, z) if is_cylinder else z) > 0.01 * abs(x):
            columns.append(min(max(cx + fx * (math.atan2(x, z) if is_cylinder else x / z), 0), shape[1]))
            rows.append(min(max(cy + fy * y / depth, 0), shape[0]))
    down, across = (
        slice(math.floor(min(each, default=0)), math.ceil(max(each, default=0))) for each in (rows, columns)
    )
    return (down, across) if down.start < down.stop and across.start < across.stop else None


def continuations(present: Keyframe, margin: int) -> list[Patch]:
    """Guesses: moving vehicles that the picture's edge cuts off, mirrored into a wide view with that margin."""
    scene, (height, width) = present.scene, present.camera.shape
    is_cut = to_array(scene.moving & is_vehicle(scene.labels))
    if not is_cut[:, [0, -1]].any():
        return []
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(is_cut.view(np.uint8))
    inverse_depth, labels, zoom, patches = (
        to_array(scene.inverse_depth),
        to_array(scene.labels),
        height / len(parts),
        [],
    )
    for step in (1, -1):
        for number in set(parts[:, ::step][:, 0].tolist()) - {0}:
            _, top, seen, tall = np.round(zoom * boxes[number, :4]).astype(int)
            rows, part = slice(top, min(top + tall, height)), parts == number
            length = int(min(seen, margin, width, max(_VEHICLE_ASPECT * tall - seen, tall / 4)))
            mask = cv2.resize(part.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0
            # Only rows that reach the edge go on beyond it.
            mask, bgr = (each[rows, ::step][:, :length] for each in (mask, present.picture.bgr))
            mask, start = (mask & mask[:, :1])[:, ::-step], margin - length if step == 1 else margin + width
            depth_m = np.full(mask.shape, 1 / np.median(inverse_depth[part]), np.float32)
            label, window = int(np.bincount(labels[part]).argmax()), (rows, slice(start, start + length))
            opacity = mask.astype(np.float32)
            if mask.size:
                patches.append(
                    Patch(window, mask, opacity, bgr[:, ::-step], depth_m, label, _COLOUR_ERRORS[1], 0.3, False)
                )
    return patches
