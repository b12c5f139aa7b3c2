"""One full look at a frame: the prior, depth, the ground, and what moves."""

import math
from itertools import count

import cv2
import numpy as np

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, invert
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, Support, is_person
from fov_extrapolation_ros.memory.scene import FARTHEST_M, NEAREST_M, WORST_ERROR, working
from fov_extrapolation_ros.perception.carried_prior import LastPrior, is_leaving
from fov_extrapolation_ros.perception.depth import DepthFilter, DepthMaps
from fov_extrapolation_ros.perception.detection import CONFIRMED, Detector, place, unexplained
from fov_extrapolation_ros.perception.ground import follow_ground, told_height
from fov_extrapolation_ros.perception.medians import quantile
from fov_extrapolation_ros.perception.motion import nearest_at, to_grey
from fov_extrapolation_ros.perception.odometer import Step
from fov_extrapolation_ros.perception.prior import HIGH_M, FlatWorld, Networks, Prior, roll_of
from fov_extrapolation_ros.perception.scale import ScaleEstimate
from fov_extrapolation_ros.perception.self_check import SelfCheck
from fov_extrapolation_ros.perception.survey import Survey
from fov_extrapolation_ros.perception.tracker import Tracker
from fov_extrapolation_ros.settings import Settings

_MEASURED_ERROR, _GROUND_ERROR, _SEEN_HEIGHT_ERROR = 0.2, 0.2, 0.05
_LEAST_ERROR, _EDGE_ERROR = 0.035, 0.2  # the second is a share of the step in depth across a pixel
_AT_REST_PX = 4.0
_SPARSE = np.s_[2::4, 2::4]
_THREE = np.ones((3, 3), np.uint8)


class Surveyor:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self._settings, self._device, self._track_numbers = settings, backend.device, count(1)
        self.prior = Networks(settings, backend) if settings.networks else FlatWorld(settings)
        self._filter = DepthFilter(backend)
        self.reset()

    @property
    def last_prior(self) -> Prior:
        return self._prior

    def reset(self) -> None:
        self._last: Survey | None = None
        self._to_carry: LastPrior | None = None
        self.check = SelfCheck()
        self._filter.reset()

    def __call__(
        self, frame: Frame, picture: np.ndarray, world_from_camera: np.ndarray, step: Step, triangulates: bool
    ) -> Survey:
        """`picture` is the frame's, at twice the working size."""
        grid, last = working(frame.camera), self._last
        small = cv2.resize(picture, grid.shape[::-1], interpolation=cv2.INTER_AREA)
        grey = to_grey(small)
        carried = self._to_carry and self._to_carry.carried_to(grey, world_from_camera, frame.time_ns)
        height_m, height_error = told_height(frame, self._settings)
        self._prior = prior = carried or self.prior(
            frame.bgr if height_m > HIGH_M else picture, frame.camera, roll_of(frame.mount), height_m
        )
        from_last = invert(world_from_camera) @ last.world_from_camera if last else np.eye(4)
        shift_rad = angle_rad(from_last) + distance_m(from_last) / last.typical_depth_m if last else 0.0
        if last is None:
            self.scale = ScaleEstimate(prior.scale_error, frame.pose is not None, height_m > 0)
            self.tracker = Tracker(frame.time_ns, self._track_numbers)
        self.scale.look_on(prior.scale_error, shift_rad / grid.least_field_rad)
        self._maps = maps = self._still_depth(small, grid, world_from_camera, step, triangulates)

        masked, doubted = _masked(frame, grid), unexplained(maps)
        is_measured = (maps.information > _MEASURED_ERROR**-2) & ~doubted & ~masked
        if triangulates and (chosen := is_measured[_SPARSE] & ~prior.may_move[_SPARSE]).mean() > 0.03:
            departures = maps.measured[_SPARSE] - prior.log_inverse_depth[_SPARSE]
            self.scale.fit_pixels(departures[chosen], prior.error[_SPARSE][chosen])
            self.check.compare(step.surprises)
        depth, error, labels = self._with_errors(maps, is_measured)
        is_held = last and last.ground and (last.ground.is_seen or self.scale.is_metric)
        ground = last.ground.moved(from_last) if last and last.ground and is_held else None
        if not (carried and ground and ground.is_seen):
            trusted = (error < _GROUND_ERROR) & ~doubted & ~masked
            ground = follow_ground(frame, grid, np.exp(depth), trusted, ground, self._settings, self.scale.is_metric)
        if ground and ground.is_seen:
            if triangulates and step.basis == "odometry":
                self.scale.learn_height(ground.height_m)
            depth = np.where(is_measured, depth, np.maximum(depth, ground.farthest(grid)))

        expected = self.tracker.expected(grid, world_from_camera, depth)
        # A step of the odometry that is small by a guessed depth may not be small at all.
        doubt = 1 + 8 * self.scale.offset_variance * (step.basis != "images")
        is_at_rest = not triangulates and shift_rad * grid.fx * doubt < _AT_REST_PX
        labels[masked] = UNKNOWN_LABEL  # or a bonnet would be a car that keeps pace
        height_error = _SEEN_HEIGHT_ERROR if ground and ground.is_seen else height_error
        detect = Detector(maps, labels, prior.borders, grid, ground, height_error, expected, is_at_rest)
        detections = detect(doubted & ~masked)
        error[doubted] = np.maximum(error[doubted], max(0.25, prior.scale_error))
        moving = place(detections, maps, depth, error) & ~masked
        evidence = is_measured * np.uint8(Support.MEASURED)
        evidence[doubted | moving] = Support.CONTRADICTED
        evidence[masked], error[masked] = Support.MASKED, WORST_ERROR

        source = self.scale.source if self.scale.gives_metres(prior.is_familiar) else "nothing"
        # At rest things are ranged by their sizes and their feet, where nothing else has metres.
        if source != "nothing" or (is_at_rest and self.scale.is_known):
            self.tracker.update(detections, frame.bgr, grid, world_from_camera)
        inverse_depth = np.exp(depth.clip(-math.log(FARTHEST_M), -math.log(NEAREST_M)))
        typical_m, near_m = (1 / quantile(inverse_depth[::4, ::4], share) for share in (0.5, 0.8))
        self._last = Survey(
            grid, frame.time_ns, world_from_camera, inverse_depth, error, labels, moving, evidence, ground,
            self.scale.error if self.scale.is_known else WORST_ERROR, source, typical_m, near_m,
        )  # fmt: skip
        if is_leaving(moving & (expected == CONFIRMED)):
            self._to_carry = None
        elif not carried and self._settings.networks:
            self._to_carry = LastPrior(prior, grey, self._last)
        return self._last

    def _still_depth(
        self, picture: np.ndarray, grid: Camera, world_from_camera: np.ndarray, step: Step, triangulates: bool
    ) -> DepthMaps:
        prior, scale = self._prior, self.scale
        landmarks = step.corners[step.corners.is_landmark & (step.corners.error < _MEASURED_ERROR)]
        guessed = nearest_at(prior.log_inverse_depth, landmarks.pixels, step.camera)
        scale.fit_corners(np.log(landmarks.inverse_depth) - guessed)
        variance = np.minimum(scale.doubt * prior.error, WORST_ERROR) ** 2
        maps = np.stack([prior.log_inverse_depth + np.float32(scale.offset), variance, prior.may_move])
        colour = to_planes(picture, self._device)
        return self._filter(
            colour, grid, world_from_camera, maps, scale.offset_variance, step.jitter_rad, step.spin_rad_s, triangulates
        )

    def _with_errors(self, maps: DepthMaps, is_measured: np.ndarray) -> tuple[np.ndarray, ...]:
        """Log inverse depth, its error and labels, all free to be changed."""
        depth, labels, is_sky = maps.depth.copy(), self._prior.labels.copy(), self._prior.labels == Label.SKY
        edge = _EDGE_ERROR * np.minimum(cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, _THREE), 1.5)
        by_poses = np.minimum(self._filter.inverse_depth_error * np.exp(-depth), np.float32(self._prior.scale_error))
        error = np.float32(self.check.factor) * np.sqrt(maps.variance + edge**2 + by_poses**2 + _LEAST_ERROR**2)
        # Geometry never rests on a label alone.
        labels[is_sky & is_measured & (not self._prior.is_familiar or depth > -math.log(50))] = UNKNOWN_LABEL
        if self._prior.is_familiar:
            depth[labels == Label.SKY], error[labels == Label.SKY] = -math.log(FARTHEST_M), 0.25
        else:
            error[labels == Label.SKY] = WORST_ERROR
        return depth, error.clip(max=1.0), labels

    def keep(self, survey: Survey) -> None:
        """Makes the frame that was last surveyed a keyframe."""
        own = np.log(survey.inverse_depth)
        # Evidence that a thing is near is never given up for a guess that it moves.
        is_nearer = survey.moving & (self._maps.measured > own) & (self._maps.mismatch < 0.6)
        holds = is_nearer | (survey.is_trackable & (survey.evidence != Support.CONTRADICTED))
        # What a moving thing or a person uncovers is no change to the world.
        may_leave = survey.moving | (is_person(survey.labels) & (survey.evidence != Support.MEASURED))
        is_still = cv2.dilate(may_leave.view(np.uint8), _THREE, iterations=3) == 0
        maps = (
            np.maximum(own, np.where(survey.moving, self._maps.depth, own)),
            self._maps.measured,
            self._maps.information * holds,
            is_still,
        )
        self._filter.keep(np.stack(maps), survey.near_depth_m)

    def hold_scale(self, frame: Frame, survey: Survey, travel_m: float) -> float:
        """Without odometry: stretches all lengths to bring them nearer to metres, and returns the factor."""
        travel, prior_error = travel_m / survey.typical_depth_m, self._prior.scale_error
        self.scale.drift(travel)
        height_m, error = told_height(frame, self._settings)
        seen_m = survey.ground.height_m if survey.ground and survey.ground.is_seen else None
        if height_m and seen_m and error < prior_error:
            factor = self.scale.correct(math.log(height_m / seen_m), error, travel, "camera height")
        else:
            factor = self.scale.correct_by_network(prior_error, seen_m, travel)
        self._filter.stretch(factor)
        self._last = survey.stretched(factor)
        if abs(math.log(factor)) > 0.05:
            self._to_carry = None
        return factor


def _masked(frame: Frame, grid: Camera) -> np.ndarray:
    if frame.mask is None:
        return np.zeros(grid.shape, bool)
    usable = cv2.resize(255 * frame.mask.view(np.uint8), grid.shape[::-1], interpolation=cv2.INTER_AREA)
    # The sweep's window reaches two pixels.
    return np.asarray(cv2.erode(usable, _THREE, iterations=2) < 255)
