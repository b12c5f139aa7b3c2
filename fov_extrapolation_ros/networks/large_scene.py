"""The large scene network: DINOv2-small, and a decoder that follows the picture's own edges."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.dinov2 import PATCH, Dinov2
from fov_extrapolation_ros.networks.mobilenet import PreciseHead, convolution, imagenet_input, upsampled
from fov_extrapolation_ros.networks.scene import TYPICAL_LOG_ERROR, Familiarity, SceneMaps, border_head
from fov_extrapolation_ros.networks.weights import SHIPPED, Network, file_of

CELLS = 8  # output pixels along a patch
TOKEN_CHANNELS = 1536  # of the four tapped layers together
_WIDTHS, _EDGE_WIDTHS = (24, 48, 96, 192), (16, 24, 32)  # finest first
_TYPICAL_LOG_PARALLAX = 4.0
_FEWEST_PATCHES, _MOST_PATCHES = 18, 72  # along the shorter and the longer side


def patch_grid(camera: Camera, patches: int = 0) -> tuple[int, int]:
    """Rows and columns of patches: about `patches` in all, or as few as show enough."""
    aspect = camera.width / camera.fx * camera.fy / camera.height
    elongation = max(aspect, 1 / aspect)
    shorter = min(max(_FEWEST_PATCHES, math.sqrt(patches / elongation)), _MOST_PATCHES / elongation)
    sides = max(2, round(shorter)), round(shorter * elongation)
    return sides if aspect >= 1 else (sides[1], sides[0])


class PatchDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths, edges = _WIDTHS, _EDGE_WIDTHS
        self.tokens = nn.Sequential(convolution(TOKEN_CHANNELS, widths[3], 1), convolution(widths[3], widths[3]))
        self.edges = nn.ModuleList(
            convolution(before, after, 3, stride)
            for before, after, stride in zip((3, *edges), edges, (1, 2, 2), strict=False)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(widths[n + 1], widths[n], 1) for n in range(3))
        self.mix = nn.ModuleList(
            nn.Sequential(convolution(widths[n] + edges[n], widths[n]), convolution(widths[n], widths[n]))
            for n in range(3)
        )
        self.depth, self.coarse_depth = PreciseHead(widths[0], 2), PreciseHead(widths[3], 2, 1)
        self.labels, self.coarse_labels = nn.Conv2d(widths[1], len(Label), 1), nn.Conv2d(widths[3], len(Label), 1)
        self.patch_borders = convolution(TOKEN_CHANNELS, widths[0], 1)
        self.borders = nn.Sequential(convolution(widths[1] + widths[0], widths[0]), border_head(widths[0], 1))
        # Frozen tokens hardly tell a street from the negatives that are made of it, so the head hedges on plain ones.
        self.familiarity = Familiarity(TOKEN_CHANNELS, sharpness=2.0)

    def forward(self, bgr: Tensor, tokens: Tensor) -> SceneMaps:
        """`tokens` are (N, rows, columns, TOKEN_CHANNELS). Labels and borders have half the size of depth."""
        grid = tokens.permute(0, 3, 1, 2)
        x = coarse = self.tokens(grid)
        edge = F.interpolate(imagenet_input(bgr), [CELLS * int(side) for side in x.shape[2:]], mode="bilinear")
        edge = edge.contiguous(memory_format=torch.channels_last)
        edges, levels = [edge := layer(edge) for layer in self.edges], []
        for n in (2, 1, 0):
            x = upsampled(self.narrow[n](x), edges[n]).to(edges[n].dtype)
            levels.append(x := x + self.mix[n](torch.cat([x, edges[n]], 1)))
        log_parallax, log_error = (self.depth(x) + upsampled(self.coarse_depth(coarse), x)).chunk(2, 1)
        logits = self.labels(levels[1]) + upsampled(self.coarse_labels(coarse), levels[1])
        borders = self.borders(torch.cat([levels[1], upsampled(self.patch_borders(grid), levels[1])], 1))
        error, scale_error = self.familiarity.forward([grid], torch.exp(log_error + TYPICAL_LOG_ERROR))
        return SceneMaps(log_parallax + _TYPICAL_LOG_PARALLAX, error, logits, scale_error, borders)


class LargeSceneNetwork(Network):
    name = "scene_large"
    quantised = ("dino.",)

    def __init__(self) -> None:
        super().__init__()
        self.dino, self.decoder = Dinov2(TOKEN_CHANNELS // 4, (3, 6, 9, 12)), PatchDecoder()

    @staticmethod
    def input_shape(camera: Camera, patches: int = 0) -> tuple[int, int]:
        rows, columns = patch_grid(camera, patches)
        return PATCH * rows, PATCH * columns

    @property
    def familiarity(self) -> Familiarity:
        return self.decoder.familiarity

    def forward(self, bgr: Tensor) -> SceneMaps:
        """As the small network's, at 4/7 of the input's size. Its sides are multiples of 14."""
        return self.decoder.forward(bgr, self.dino(bgr)).at_one_size()


def large_folder(weights: Path) -> Path:
    """Where the large network is: among those weights, or else the shipped one."""
    return weights if file_of(weights, LargeSceneNetwork.name).is_file() else SHIPPED
