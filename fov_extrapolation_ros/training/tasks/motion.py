"""FoV-Net's depth and pose from video, which also adapts the scene network to a user's camera."""

from collections.abc import Hashable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.backends.devices import in_float32, to_array
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.geometry.poses import to_rotation_vector
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork, unfamiliarity
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training.data.crops import Crop, Window
from fov_extrapolation_ros.training.data.jitter import ColourJitter, planes
from fov_extrapolation_ros.training.data.perceived import Viewpoints, neighbour
from fov_extrapolation_ros.training.data.rare_classes import RareClasses
from fov_extrapolation_ros.training.data.targets import WINDOW, Targets
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.losses.depth import unfamiliar_target
from fov_extrapolation_ros.training.losses.reprojection import reprojection_loss
from fov_extrapolation_ros.training.tasks.scene import Parts, SupervisedTask
from fov_extrapolation_ros.training.tasks.task import Batch

_SMOOTHNESS = 0.001
_ALONE_SHARE, _WARPED_SHARE = 0.3, 0.25
_OF_MOTION = ("views", "motions", "present", "matrix", "at_rest", "rays", "typical_depth_m")
_NEW_POSE_RATE, _FAMILIARITY_SHARE = 2e-3, 10.0
_RADIANS_TO_METRES = 20.0  # a street's depth, which makes errors of rotation and of translation comparable


class MotionTask(SupervisedTask):
    """Adds two neighbouring frames and the stereo partner, and trains the pose network beside the depth."""

    held_out_batches = 6

    def __init__(
        self, network: SceneNetwork, pose: PoseNetwork | None, clips: Parts, targets: Targets, viewpoints: Viewpoints,
        adapts: bool,
    ) -> None:  # fmt: skip
        """When it `adapts`, the teacher is the network's own start, whose depth is what needs correcting."""

        def admit(sample: Sample) -> bool:
            if adapts:
                return bool(sample.depth or sample.partner)
            return bool(sample.labels) or targets.is_taught(sample)

        super().__init__(network, clips, targets, is_new=False, admit=admit)
        self.pose, self._pose_is_new, self._adapts = pose or PoseNetwork(), pose is None, adapts
        self.learning_rate, self.believes_teachers_depth = 3e-4, not adapts
        self._viewpoints, self._least_unfamiliar = viewpoints, 0.0

    @property
    def networks(self) -> list[Network]:
        return [self.network, self.pose]

    def rate_share(self, parameter_name: str) -> float:
        if self._pose_is_new and parameter_name.startswith("pose"):
            return _NEW_POSE_RATE / self.learning_rate
        if self._adapts and parameter_name.startswith("network.familiarity"):
            return _FAMILIARITY_SHARE
        return 0.5 if parameter_name.startswith("network.encoder") else 1.0

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        """Windows with neighbours come first. In general training few have any, and only those are warped."""
        count = size if self._adapts else max(2, round(_WARPED_SHARE * size))
        for batch in super().batches(held_out, size, random):
            order = batch["present"].sum(1).argsort(descending=True, stable=True)
            yield {name: values[order[:count] if name in _OF_MOTION else order] for name, values in batch.items()}

    def window(
        self, clip: Clip, place: int, column: float | None, random: np.random.Generator, rare: RareClasses | None
    ) -> Window:
        sample, targets, viewpoint = clip.samples[place], self._targets, self._viewpoints.get(clip.samples[place].image)
        crop = Crop.draw(sample, WINDOW, random, rare is not None, column)
        window, is_familiar = self.plain_window(sample, crop), sample.from_car
        if self._adapts and (viewpoint or sample.partner):
            window["is_metric"] = np.array(bool(sample.partner or (viewpoint and viewpoint.is_metric)))
            is_familiar = True if window["is_metric"] else None
        views, motions, present = [window["image"]] * 3, np.zeros((3, 6), np.float32), np.zeros(3, bool)
        # The pose network is needed most where frames lie far apart.
        reach = 1 if self._adapts or random.random() < 0.7 else random.uniform(1, 3.5)
        for slot, direction in enumerate((-1, 1)):
            if found := neighbour(clip, place, direction, self._viewpoints, reach):
                views[slot], present[slot] = crop.image(targets.image(found[0])), True
                motions[slot] = np.r_[to_rotation_vector(found[1]), found[1][:3, 3]]
        if sample.partner:
            views[2], present[2] = crop.image(targets.image(sample, sample.partner)), True
            motions[2, 3] = -sample.baseline_m
        if rare is not None and not self._adapts and (not present.any() or random.random() < _ALONE_SHARE):
            # What is pasted into a window is missing from its neighbours.
            window, present = self.varied(window, is_familiar, crop, random, rare), np.zeros(3, bool)
        elif rare is not None and (negative := self.negative(window, random)):
            window, present = negative, np.zeros(3, bool)
        else:
            window["unfamiliar"] = unfamiliar_target(is_familiar)
        return window | {
            "views": np.stack(views),
            "motions": motions,
            "present": present,
            "matrix": crop.camera.matrix.astype(np.float32),
            "at_rest": mapping(crop.camera, crop.camera, np.eye(4))[0],
            "rays": to_array(PoseNetwork.rays(crop.camera.with_rows(WINDOW[0] // 8), torch.device("cpu"))),
            "typical_depth_m": np.array(viewpoint.typical_depth_m if viewpoint else 0, np.float32),
        }

    def regime(self, progress: float) -> Hashable:
        return self._least_unfamiliar

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        # A few frames of one place would spoil the batch statistics of all others.
        if self._adapts:
            self.fix_statistics(1.0)
        image, camera = planes(batch["image"]), (batch["matrix"], batch["at_rest"])
        jitter = ColourJitter.draw(len(image), image.device, self.training)
        batch = batch | {"unfamiliar": batch["unfamiliar"].clamp(min=self._least_unfamiliar)}
        terms, pictures, log_parallax = self.supervise(batch, jitter)
        count = len(batch["views"])
        image, log_parallax, jitter = image[:count], log_parallax[:count], jitter.first(count)
        inverse_depth = F.interpolate(log_parallax, WINDOW, mode="bilinear").exp() / camera[0][:, :1, :1, None]
        views, motions, present = (
            x.transpose(0, 1) for x in (planes(batch["views"]), batch["motions"], batch["present"])
        )
        # The pose network knows streets, so every scene is scaled to a street's size for it.
        zoom = PoseNetwork.TYPICAL_INVERSE_DEPTH * batch["typical_depth_m"].clamp(min=0.1)
        at_street_size = (zoom[:, None, None, None] * inverse_depth).detach().clamp(max=1)
        predicted = self._predict_motions(image, views[:2], at_street_size, batch["rays"], jitter)
        miss = (predicted - torch.cat([motions[:2, :, :3], motions[:2, :, 3:] / zoom[:, None]], 2)).abs()
        with in_float32(image):
            terms["reprojection"] = reprojection_loss(image, views, motions, present, inverse_depth, *camera)
            terms["pose_reprojection"] = 0.3 * reprojection_loss(
                image, views[:1], predicted[:1], present[:1], at_street_size, *camera
            )
        terms["smoothness"] = _SMOOTHNESS * losses.smoothness(inverse_depth, image)
        terms["rotation"] = _RADIANS_TO_METRES * losses.masked_mean(miss[..., :3], present[:2, :, None])
        terms["translation"] = losses.masked_mean(miss[..., 3:], present[:2, :, None])
        return terms, pictures

    def _predict_motions(
        self, image: Tensor, views: Tensor, inverse_depth: Tensor, rays: Tensor, jitter: ColourJitter
    ) -> Tensor:
        side = 1 - 2 * jitter.is_mirrored[:, 0, 0].float()
        rays = jitter.mirrored(rays)
        rays[:, 0] *= side[..., None]
        before, after = (jitter.mirrored(jitter.noisy(each)) for each in (image, views))
        depth = F.adaptive_avg_pool2d(jitter.mirrored(inverse_depth), (rays.shape[2], rays.shape[3]))
        before, rays, depth = (each.repeat(2, 1, 1, 1) for each in (before, rays, depth))
        motions = self.pose(before, after.flatten(0, 1), rays, depth).unflatten(0, (2, -1))
        one = torch.ones_like(side)
        return torch.cat([one, side, side, side, one, one], 1) * motions.float()

    def calibrate(self, held_out: dict[str, float]) -> None:
        """An adapted network claims no better a scale than it has shown on held-out frames."""
        super().calibrate(held_out)
        if self._adapts and (shown := held_out.get("metric_scale_score")):
            self._least_unfamiliar = float(unfamiliarity(torch.tensor(shown)).clamp(0, 1))
