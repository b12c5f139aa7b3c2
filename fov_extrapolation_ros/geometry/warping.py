"""FoV-Net's reverse warp: where a view's surface lies in each frame, and which few frames show it best."""

from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import box_blur, dilate, sample
from fov_extrapolation_ros.geometry.views import projected, transformed

SOURCES = 4  # for each cell
SAME_SURFACE = 0.15  # relative difference in depth
NO_SCORE = -99.0


class Channel(IntEnum):
    """A frame's maps are the first seven. A warped source has all, as the view sees them."""

    BLUE, GREEN, RED, INVERSE_DEPTH, DEPTH_ERROR, MOVING, LABEL = range(7)
    COLUMN, ROW = 7, 8  # the normalised position in the source
    STRETCH = 9  # cells that one of the source's covers, along its longest side
    DRIFT = 10  # pixels by which the depth error may have displaced it
    TRAVEL = 11  # the distance between the cameras, over the depth
    SCORE = 12  # a log weight; NO_SCORE where there are not that many sources


COLOUR, POSITION = slice(Channel.BLUE, Channel.RED + 1), slice(Channel.COLUMN, Channel.ROW + 1)


def read(maps: Tensor, positions: Tensor, mode: str = "bilinear") -> Tensor:
    """(N, C, h, w) maps at (V, N, 2, H, W) positions, as (V, N, C, H, W).

    The maps of M memories may be given one after another. Each memory then serves V / M views in turn.
    """
    slots, rows = positions.shape[1], positions.shape[3]
    by_slot = positions.unflatten(0, (len(maps) // slots, -1)).movedim(1, 3).flatten(3, 4).flatten(0, 1)
    return sample(maps, by_slot, mode).unflatten(2, (-1, rows)).unflatten(0, (-1, slots)).movedim(3, 1).flatten(0, 1)


def _stretch(positions: Tensor, height: int, width: int) -> Tensor:
    columns, rows = positions[:, :, 0] * width, positions[:, :, 1] * height
    across = F.pad(torch.hypot(columns.diff(dim=-1), rows.diff(dim=-1)), (0, 1), value=1.0)
    down = F.pad(torch.hypot(columns.diff(dim=-2), rows.diff(dim=-2)), (0, 0, 0, 1), value=1.0)
    return 1 / torch.minimum(across, down).clamp(0.02, 1)


def warp(
    surface: Tensor, rays: Tensor, frames_from_views: Tensor, lenses: Tensor, maps: Tensor, offsets: Tensor,
    half_width: float, most_drift_rad: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """From V views' (V, H, W) inverse depth and rays, (V, N, 3, 4) poses, and N frames' (N, 7, h, w) maps.

    `offsets` (N,) are added to the scores, and NO_SCORE keeps a frame from being chosen. The frames count
    only within `half_width` of their middle column, and where their depth error displaces them by at most
    `most_drift_rad`. The channel of that drift is in pixels of twice the maps' size.

    Returns the positions (V, N, 2, H, W), whether each frame really shows the surface there (V, N, H, W),
    and the best frames' indices (V, SOURCES, H, W) and channels (V, SOURCES, 13, H, W), best first.
    """
    height, width = maps.shape[-2:]
    rays, surface = rays[:, None], surface[:, None]
    positions, ratio = projected(transformed(frames_from_views, rays, surface), lenses)
    smooth, labels = read(maps[:, : Channel.LABEL], positions), read(maps[:, Channel.LABEL :], positions, "nearest")
    found, error, moving = smooth[:, :, Channel.INVERSE_DEPTH :].unbind(2)

    rotation, shift = frames_from_views[..., :3], frames_from_views[..., 3:]
    centre = -(rotation * shift).sum(2)[..., None, None]  # of each frame, in the view
    distance, focal_px = centre.norm(dim=2), 2 * width * lenses[:, :1, None]
    # Where the frame shows another surface, this one was hidden from it, or is a filled hole.
    expected, two_pixels = surface / ratio, 2 / (focal_px * distance).clamp(min=1e-6)
    is_inside = ((positions[:, :, 0] - 0.5).abs() <= half_width) & ((positions[:, :, 1] - 0.5).abs() <= 0.5)
    is_same = (found - expected).abs() <= torch.maximum(SAME_SURFACE * found, two_pixels)
    drift = torch.linalg.cross(centre, rays, dim=2).norm(dim=2) * surface * focal_px * error
    # What moved is no longer there, and would stay behind as a ghost.
    valid = is_inside & (found > 0) & is_same & (moving < 0.5) & (drift <= most_drift_rad * focal_px)

    # The frame's own point lies on its ray through the surface, `farther` times as far.
    farther, along = expected / found, (centre * rays).sum(2) / rays.square().sum(2) * surface
    depth_ratio = (farther + (1 - farther) * along).clamp(0.05, 20)
    stretch = _stretch(positions, height, width)
    # Sharp, well-placed and unmoving views of the surface lead.
    misfit = torch.maximum(depth_ratio, 1 / depth_ratio).clamp(max=torch.e)
    own = (-2 * ((1 + drift) * stretch * misfit).log() - 3 * moving).clamp(min=-30).where(valid, 0)
    share = box_blur(valid.float(), 1).clamp(min=0.1)
    scores = box_blur(own, 1) / share - 1.5 * box_blur(dilate((~valid).float()), 1) + offsets[:, None, None]
    scores = scores.where(valid & (offsets[:, None, None] > NO_SCORE), NO_SCORE)

    depth = [surface / depth_ratio, error * ratio.clamp(1, 4), moving]
    rest = [stretch, drift, distance * surface, scores]
    channels = torch.cat([smooth[:, :, COLOUR], torch.stack(depth, 2), labels, positions, torch.stack(rest, 2)], 2)
    scores, chosen = scores.topk(SOURCES, 1)
    sources = channels.gather(1, chosen[:, :, None].expand(-1, -1, len(Channel), -1, -1))
    is_source = scores > NO_SCORE
    sources[:, :, : Channel.SCORE] = sources[:, :, : Channel.SCORE].where(is_source[:, :, None], 0)
    return positions, valid, chosen * is_source, sources
