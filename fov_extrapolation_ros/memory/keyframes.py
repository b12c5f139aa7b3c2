"""The bounded keyframe memory. Motion decides what it holds, never time, so a wait forgets nothing."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, to_planes, uploaded
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, invert
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.geometry.sampling import inside, reduced, resize_nearest, sample
from fov_extrapolation_ros.geometry.splatting import at_depth_edges
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.memory.coverage import SURVEY_SHAPE, least_useful
from fov_extrapolation_ros.memory.scene import Scene, working
from fov_extrapolation_ros.memory.tracks import Track

_NEW_VIEW_RAD = 0.02
_LEAST_ERROR = 0.03
_DEFINITIONS = Operations()


@dataclass(frozen=True, eq=False)
class Picture:
    """A frame's pixels, and their forms on the device, which all revisions of a keyframe share."""

    bgr: np.ndarray
    working_shape: tuple[int, ...]
    device: torch.device

    @cached_property
    def _sizes(self) -> dict[int, Tensor]:
        return {}

    def pixels(self, rows: int) -> Tensor:
        """(rows, W, 3) uint8."""
        if rows not in self._sizes:
            size = round(self.bgr.shape[1] * rows / len(self.bgr)), rows
            bgr = self.bgr if rows == len(self.bgr) else cv2.resize(self.bgr, size, interpolation=cv2.INTER_AREA)
            self._sizes[rows] = uploaded(bgr, self.device)
        return self._sizes[rows]

    @cached_property
    def colour(self) -> Tensor:
        """(3, H, W) on the working grid."""
        return to_planes(self.bgr, self.device, self.working_shape)

    @cached_property
    def cell_colour(self) -> Tensor:
        return reduced(self.colour, 2)


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A view with its picture and scene. The present frame takes this form too."""

    serial: int  # of the frame; never reused, though stamps are when a bag loops
    revision: int  # rises when the scene is refined
    stamp_ns: int
    view: View
    picture: Picture
    scene: Scene
    scale_error: float = 0.0  # the part of the depth error that all pixels share with the poses
    turn_variance: float = 0.0  # rad², of its pose; it grows along the path

    @classmethod
    def of(
        cls, serial: int, frame: Frame, scene: Scene, world_from_camera: np.ndarray, scale_error: float = 0.0
    ) -> "Keyframe":
        picture = Picture(frame.bgr, scene.labels.shape, scene.labels.device)
        view = View(frame.camera, world_from_camera, frame.time_ns)
        return cls(serial, 0, frame.stamp_ns, view, picture, scene, scale_error)

    @property
    def camera(self) -> Camera:
        assert isinstance(self.view.camera, Camera)
        return self.view.camera

    @cached_property
    def shape_error(self) -> Tensor:
        """The depth error without the scale's share, which displaces no pixel."""
        return (self.scene.depth_error.square() - self.scale_error**2).clamp(min=1e-4).sqrt()

    @cached_property
    def maps(self) -> Tensor:
        """(7, h, w) on the cells, as `Channel` names them."""
        scene, colour = self.scene, self.picture.cell_colour
        smooth = reduced(torch.stack([scene.inverse_depth, self.shape_error, scene.moving.float()]), 2)
        return torch.cat([colour, smooth, scene.labels[None, 1::2, 1::2].float()])

    @cached_property
    def still_points(self) -> Tensor:
        """The inverse depth, and 0 at its edges and on what moves."""
        return self.scene.inverse_depth * ~(at_depth_edges(self.scene.inverse_depth) | self.scene.moving)

    @cached_property
    def survey(self) -> np.ndarray:
        """A coarse inverse depth on the host."""
        return to_array(resize_nearest(self.scene.inverse_depth, SURVEY_SHAPE))


@dataclass(frozen=True)
class Snapshot:
    """The memory at one frame: all that any view of that moment is rendered from."""

    frame: Frame
    present: Keyframe
    keyframes: tuple[Keyframe, ...]  # before this frame, oldest first
    since_ns: int  # it changes when all has been forgotten
    typical_depth_m: float
    fov_scale: float
    is_usable: bool = True  # False if the present picture is blank or frozen
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))  # m/s, then rad/s, in the camera's frame
    down: np.ndarray | None = None  # the ground's normal in the camera's frame, if it is known
    tracks: tuple[Track, ...] = ()

    @property
    def assumed_down(self) -> np.ndarray:
        """`down`, or without it that of the world, in the camera's frame."""
        return -self.present.view.world_from_camera[2, :3] if self.down is None else self.down

    def starts_anew(self, since_ns: int | None) -> bool:
        """After frames with that `since_ns`. A bag that loops starts again at the very same time."""
        return self.since_ns != since_ns or self.since_ns == self.present.view.time_ns


def separation_rad(a: np.ndarray, b: np.ndarray, typical_depth_m: float) -> float:
    """Roughly the angle by which the scene shifts between two poses."""
    return angle_rad(a[:3, :3].T @ b[:3, :3]) + distance_m(b - a) / typical_depth_m


def _surer_depth(
    own: Tensor, own_error: Tensor, later: Tensor, later_error: Tensor, misfit: Tensor, moving: Tensor,
    scale_error: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Inverse depth and its error. `misfit` is the logarithm of the depth that was found over the one expected."""
    # A scale that has become known since makes all of the later depth the surer.
    own_error = (own_error.square() - scale_error * scale_error).clamp(min=1e-4).sqrt()
    is_surer = (abs(misfit) < 2 * own_error + 0.05) & (later_error < own_error) & (moving == 0)
    error = own_error + is_surer * (later_error - own_error)
    inverse_depth = own + is_surer * (later - own) * (1 - (error / own_error).square() / 2)
    error = own_error - (own_error - error.clamp(min=_LEAST_ERROR)).relu()
    return inverse_depth, (error.square() + scale_error * scale_error).sqrt()


def refined(keyframe: Keyframe, later: Keyframe, ops: Operations = _DEFINITIONS) -> Keyframe:
    """The keyframe with its depth replaced where a later frame sees the same surface more surely."""
    own, seen, grids = keyframe.scene, later.scene.inverse_depth, (working(keyframe.camera), working(later.camera))
    motion = invert(later.view.world_from_camera) @ keyframe.view.world_from_camera
    forth, back = uploaded(np.stack([mapping(*grids, motion), mapping(*grids[::-1], invert(motion))]), seen.device)
    (positions, expected), seen_before = ops.project(own.inverse_depth, forth), ops.project(seen, back)[1][0]
    maps = torch.stack([seen_before, later.shape_error * seen_before / seen, later.scene.moving.float(), seen])
    inverse_depth, error, moving, found = sample(maps[None], positions)[0]
    misfit, moving = (found / expected[0]).log(), moving + (own.moving | ~inside(positions)[0])
    scale_error = min(keyframe.scale_error, later.scale_error)
    inverse_depth, error = ops.pointwise(
        _surer_depth, own.inverse_depth, own.depth_error, inverse_depth, error, misfit, moving, scale_error
    )
    scene = replace(own, inverse_depth=inverse_depth, depth_error=error)
    return replace(keyframe, revision=keyframe.revision + 1, scene=scene, scale_error=scale_error)


class Memory:
    def __init__(self, capacity: int, ops: Operations = _DEFINITIONS) -> None:
        self._capacity, self._ops = capacity, ops
        self._since_ns: int | None = None
        self.keyframes: tuple[Keyframe, ...] = ()  # oldest first

    def update(self, snapshot: Snapshot) -> Snapshot:
        """Keeps the present frame if the scene has shifted. The result has the last keyframe refined by it."""
        if snapshot.starts_anew(self._since_ns):
            self._since_ns, self.keyframes, snapshot = snapshot.since_ns, (), replace(snapshot, keyframes=())
        present, earlier = snapshot.present, self.keyframes
        if not snapshot.is_usable:
            return snapshot
        if earlier:
            poses = earlier[-1].view.world_from_camera, present.view.world_from_camera
            if separation_rad(*poses, snapshot.typical_depth_m) <= _NEW_VIEW_RAD:
                return snapshot
            earlier = (*earlier[:-1], refined(earlier[-1], present, self._ops))
        self.keyframes = kept = (*earlier, present)
        if len(kept) > self._capacity:
            surveys, wide = np.stack([each.survey for each in kept]), present.camera.widened(snapshot.fov_scale)
            least = least_useful([each.view for each in kept], surveys, wide)
            self.keyframes = kept[:least] + kept[least + 1 :]
        return replace(snapshot, keyframes=earlier)
