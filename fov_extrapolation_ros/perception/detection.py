"""Finding what a still world does not explain. Such a thing cannot be triangulated, so it is placed by its foot."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import Ground, rays_of
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, is_movable, is_person, is_vehicle
from fov_extrapolation_ros.perception.depth import DepthMaps
from fov_extrapolation_ros.perception.medians import median, quantile
from fov_extrapolation_ros.perception.patches import Patch, instances, patches

STOPPED, TENTATIVE, CONFIRMED = 1, 2, 3  # the kinds of track that may be expected at a pixel
_MOVING_MISMATCH, _UNEXPLAINED_MISMATCH = 0.57, 0.75
_DEPARTURE = 0.33  # of the measured from the expected log depth
_BEHIND = 0.3  # log depth, by which a second vehicle lies behind the first
_RELIEF = 0.25  # where a track is expected, less evidence will do
_LEAST_SHARE, _LEAST_UNLABELLED_SHARE = 0.001, 0.004  # of the picture
_MOST_HIDDEN_M = 1.4  # of a thing's height
_FOOT_ERROR_PX = 1.5
_BELOW_PX = 3, 8  # at which the ground before a foot is looked for; a thing's measured depth spills over its outline
_PRIOR_ERROR, _GUESS_ERROR = 0.12, 0.5
# A person's width and a car's height in metres, each with its relative error. A bus or a lorry may be of any size.
_SIZES = {Label.PERSON: (0.42, 0.25), Label.RIDER: (0.5, 0.3), Label.CAR: (1.5, 0.25)}
_TALL = np.ones((11, 1), np.uint8)  # joins legs to their body, where the labels between them are unsure
_THREE, _FIVE, _SEVEN = (np.ones((size, size), np.uint8) for size in (3, 5, 7))


@dataclass(frozen=True)
class Detection:
    patch: Patch
    label: int
    log_inverse_depth: float
    error: float
    relief: np.ndarray  # within the window: the prior's log inverse depth, less its median
    is_moving: bool
    is_new: bool  # a camera at rest sees it, and has measured nothing of it
    has_foot: bool  # whether it is seen to stand on the ground
    is_tracked: bool  # a track is predicted on it
    is_certain: bool  # to be a thing, and not a reflection or an outline that failed to match
    has_wake: bool = False  # its patch is what has changed, and so also covers where it was
    is_behind: bool = False  # another vehicle, of which it may be only the roof

    @property
    def is_new_person(self) -> bool:
        """One that only a track can keep in the map, whether or not it moves."""
        return self.is_new and bool(is_person(self.label))


class _Foot(NamedTuple):
    """The ground at a patch's lowest pixel."""

    log_inverse_depth: float
    error: float
    is_seen: bool  # False if the patch runs out of the picture, or stands behind something
    is_cut_off: bool
    is_measured: bool  # the ground just before it


def unexplained(maps: DepthMaps) -> np.ndarray:
    """Patches that have changed, or that no still depth matches."""
    return _broad(maps.mismatch > _UNEXPLAINED_MISMATCH)


def _broad(mask: np.ndarray) -> np.ndarray:
    """Thin patches are only outlines."""
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, _THREE)
    return np.asarray(cv2.morphologyEx(closed, cv2.MORPH_OPEN, _FIVE) > 0)


@dataclass(frozen=True)
class Detector:
    """For one frame."""

    maps: DepthMaps
    labels: np.ndarray
    borders: np.ndarray  # where two things meet
    grid: Camera
    ground: Ground | None
    ground_error: float  # of its height, relative
    expected: np.ndarray  # the kind of track that is predicted at each pixel, or 0
    is_at_rest: bool  # the camera

    def __call__(self, doubted: np.ndarray) -> list[Detection]:
        """People and vehicles that move or may have stopped, and whatever else is `doubted`."""
        movable, vehicles = is_movable(self.labels), is_vehicle(self.labels)
        if self.is_at_rest:
            return self._from_rest(doubted, movable)
        found = [each for patch in instances(vehicles, self.borders, _LEAST_SHARE) for each in self._vehicles(patch)]
        for patch in instances(movable & ~vehicles, self.borders, _LEAST_SHARE):
            found += self._if_wanted(patch, bool(2 * self._moving_part(patch, False).sum() > patch.mask.sum()))
        if not (rest := list(patches(doubted & ~movable, _LEAST_UNLABELLED_SHARE))):
            return found
        # What a moving thing has just uncovered matches nothing either.
        movers = np.zeros(self.grid.shape, np.uint8)
        for each in found:
            each.patch.paint(movers, each.is_moving)
        beside = cv2.dilate(movers, _SEVEN, iterations=2)
        rest = [patch for patch in rest if not patch.of(beside).any()]
        return found + [self._placed(patch, self._is_changing(patch), is_labelled=False) for patch in rest]

    def _from_rest(self, doubted: np.ndarray, movable: np.ndarray) -> list[Detection]:
        """People by their labels, whether they move or stand, and other things by what has changed."""
        found, taken, maps = [], np.zeros(self.grid.shape, np.uint8), self.maps
        people = cv2.morphologyEx(is_person(self.labels).view(np.uint8), cv2.MORPH_CLOSE, _TALL) > 0
        for patch in instances(people, self.borders, _LEAST_SHARE):
            is_moving = self._is_changing(patch)
            if is_moving or (patch.of(maps.information) < 1).mean() > 0.5:
                found.append(self._placed(patch, is_moving))
                patch.paint(taken, 1)
        # The middle of a plain thing does not change while it slides along itself.
        inner = movable & (self.expected > STOPPED) & (maps.information < 1)
        changed = doubted | _broad((maps.changing > 0.5) | inner)
        changed = cv2.erode(changed.view(np.uint8), _THREE) > 0  # the window that finds a change also widens it
        for patch in instances(changed, self.borders, _LEAST_SHARE):
            if patch.of(taken).mean() < 0.1:
                placed = self._placed(patch, self._is_changing(patch), patch.of(movable).mean() > 0.2)
                found.append(replace(placed, has_wake=True))
                patch.paint(taken, 1)
        # A vehicle that stands is ranged here only if nothing else knows its depth.
        unplaced = is_vehicle(self.labels) & (maps.variance > _GUESS_ERROR**2)
        standing = [each for each in instances(unplaced, self.borders, _LEAST_SHARE) if not each.of(taken).any()]
        return found + [self._placed(patch, False) for patch in standing]

    def _is_changing(self, patch: Patch) -> bool:
        return bool((patch.of(self.maps.changing) > 0.5).mean() > 0.1)

    def _vehicles(self, patch: Patch) -> list[Detection]:
        """Vehicles run together in the labels, in a row or one behind another, and only one of them may move."""
        moves = self._moving_part(patch, True)
        count = np.count_nonzero(moves)
        is_moving = count > 0.85 * np.count_nonzero(patch.mask)
        if not is_moving and count < 2 * _LEAST_SHARE * self.labels.size:
            return self._if_wanted(patch, False)
        moves, depth = patch.mask if is_moving else moves, self.maps.expected[patch.window]
        is_near = depth > quantile(depth[moves], 0.7) - _BEHIND
        near, far = np.zeros((2, *self.labels.shape), bool)
        near[patch.window], far[patch.window] = moves & is_near, moves & ~is_near
        found = [self._placed(part, True) for part in patches(near, (1 if is_moving else 2) * _LEAST_SHARE)]
        return found + [replace(self._placed(part, True), is_behind=True) for part in patches(far, _LEAST_SHARE)]

    def _if_wanted(self, patch: Patch, is_moving: bool) -> list[Detection]:
        return [self._placed(patch, is_moving)] if is_moving or patch.of(self.expected).any() else []

    def _moving_part(self, patch: Patch, may_be_fast: bool) -> np.ndarray:
        """Within the window. Plain parts follow the textured ones round them."""
        maps, mask = DepthMaps(*(each[patch.window] for each in self.maps)), patch.mask
        weight = np.minimum(maps.information / 100, 1) * mask
        cues = cv2.merge(
            [maps.mismatch * mask, mask.astype(np.float32), weight * (maps.measured - maps.expected), weight]
        )
        mismatch, area, departure, total = cv2.split(cv2.blur(cv2.blur(cues, (9, 9)), (9, 9)))
        departure = departure / (total + 0.05 * area + 1e-6) / _DEPARTURE
        # A car that keeps pace seems far, and one that approaches seems near. But what seems near may really be:
        # only measured ground at its foot says otherwise.
        foot = self._foot(patch) if may_be_fast else None
        floats = foot and foot.is_measured
        mismatch = mismatch / (_MOVING_MISMATCH * area + 1e-6) - (0 if floats else 0.15 * departure.clip(0, 2))
        doubt = np.maximum(mismatch, np.abs(departure) if floats else -departure)
        return np.asarray(mask & (doubt > 1 - _RELIEF * (self.expected[patch.window] > STOPPED)))

    def _foot(self, patch: Patch) -> _Foot | None:
        if self.ground is None:
            return None
        (rows, columns), (right, down, _) = patch.window, self.ground.down
        on_ground = np.einsum("i,ijk->jk", self.ground.plane, rays_of(self.grid)[:, rows, columns]) * patch.mask
        row, column = divmod(int(on_ground.argmax()), on_ground.shape[1])
        per_px = math.hypot(right, down) / (self.grid.fy * self.ground.height_m)
        inverse_depth = on_ground[row, column] + per_px / 2
        if inverse_depth < 3 * per_px:
            return None
        error = math.hypot(_FOOT_ERROR_PX * per_px / inverse_depth, self.ground_error)
        way, is_cut_off = np.array([down, right]) / max(math.hypot(right, down), 1e-3), True
        for below_px in _BELOW_PX:
            at = rows.start + row + round(below_px * way[0]), columns.start + column + round(below_px * way[1])
            if 0 <= at[0] < self.grid.height and 0 <= at[1] < self.grid.width:
                is_cut_off = False
                # Where the depth's scale is a guess, it cannot show that something hides the foot.
                leeway = 0.2 if self.maps.variance[at] < _GUESS_ERROR**2 else math.inf
                if self.maps.depth[at] < math.log(inverse_depth + below_px * per_px) + leeway:
                    return _Foot(math.log(inverse_depth), error, True, False, self.maps.information[at] > 50)
        return _Foot(math.log(inverse_depth), error, False, is_cut_off, False)

    def _by_size(self, patch: Patch, label: int) -> tuple[float, float] | None:
        """Log inverse depth and its error. A person is judged by width, which holds when seated or half hidden."""
        if label not in _SIZES:
            return None
        (size_m, error), (rows, columns) = _SIZES[Label(label)], patch.window
        if is_person(label):
            size_px, is_cut = quantile(patch.mask.sum(1), 0.7), columns.start == 0 or columns.stop == self.grid.width
        else:
            size_px, is_cut = len(patch.mask), rows.start == 0 or rows.stop == self.grid.height
        # What the picture's edge cuts off is larger than it seems, and so nearer.
        return math.log(size_px / (size_m * self.grid.fx)) + 0.2 * is_cut, math.hypot(
            error, 0.1 * is_cut, 0.7 / size_px
        )

    def _placed(self, patch: Patch, is_moving: bool, is_labelled: bool = True) -> Detection:
        labels = patch.of(self.labels)
        is_labelled &= bool(is_movable(labels).any())
        maps, foot, is_guessed = self.maps, self._foot(patch), is_moving or self.is_at_rest or not is_labelled
        label = int(np.bincount(labels[is_movable(labels)]).argmax()) if is_labelled else UNKNOWN_LABEL
        values, variances = (maps.expected, maps.expected_variance) if is_guessed else (maps.depth, maps.variance)
        value, variance = median(patch.of(values)), median(patch.of(variances)) + _PRIOR_ERROR**2 * is_guessed
        if not is_labelled:  # the network has no say about a thing that it has not noticed
            variance = max(variance, _GUESS_ERROR**2)
        elif self.is_at_rest and (by_size := self._by_size(patch, label)):
            value, variance = _joined(value, variance, *by_size)
        if self.is_at_rest and foot and self.ground and self.ground.height_m > _MOST_HIDDEN_M:
            # From above, a thing stands about where its lowest pixel does, even if that is not its foot.
            value = min(value, foot.log_inverse_depth - math.log(1 - _MOST_HIDDEN_M / self.ground.height_m))
        has_foot = bool(
            foot and foot.is_seen and foot.log_inverse_depth > value - 2.5 * math.sqrt(variance + foot.error**2)
        )
        if foot and is_guessed and has_foot:
            value, variance = _joined(value, variance, foot.log_inverse_depth, foot.error)
        elif foot and is_guessed and foot.is_cut_off:
            # It is nearer than the ground at the picture's edge. Unless its size tells, how much is a guess.
            value = max(value, foot.log_inverse_depth + 0.1)
            variance = variance if self.is_at_rest and is_person(label) else max(variance, _GUESS_ERROR**2)
        shares = np.bincount(patch.of(self.expected), minlength=CONFIRMED + 1) / len(labels)
        is_certain = is_labelled or self.is_at_rest or shares[CONFIRMED] > 0.5
        relief = maps.expected[patch.window] - median(patch.of(maps.expected))
        relief = relief.clip(-0.1, 0.1) * is_vehicle(label)
        return Detection(
            patch,
            label,
            value,
            math.sqrt(variance),
            relief,
            bool(is_moving),
            self.is_at_rest,
            has_foot,
            bool(shares[STOPPED] + shares[CONFIRMED] > 0.2),
            bool(is_certain),
        )


def _joined(value: float, variance: float, measured: float, error: float) -> tuple[float, float]:
    share = variance / (variance + error**2)
    return value + share * (measured - value), share * error**2


def place(detections: list[Detection], maps: DepthMaps, depth: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Gives what has moved or appeared its own log inverse depth and error, in place. Returns what moves."""
    moving = np.zeros(depth.shape, bool)
    for each in (each for each in detections if each.is_certain):
        patch = each.patch
        if each.label == UNKNOWN_LABEL:
            patch.paint(error, max(each.error, 0.2))
            if each.has_foot:
                patch.paint(depth, each.log_inverse_depth)
        elif each.is_moving or each.is_new:
            relief = patch.of(maps.expected) - median(patch.of(maps.expected))
            placed = each.log_inverse_depth + each.relief[patch.mask]
            # If it does stand still after all, and is nearer, the error must allow for that.
            nearer = np.maximum(patch.of(maps.depth) - placed, 0) * (not each.has_foot)
            nearer *= patch.of(maps.variance) < _GUESS_ERROR**2
            patch.paint(depth, placed)
            patch.paint(error, np.sqrt(each.error**2 + (0.5 * relief) ** 2 + nearer**2))
        moving[patch.window] |= patch.mask & each.is_moving
    if moving.any():  # their false depth spills over their outlines
        rim = (cv2.dilate(moving.view(np.uint8), _SEVEN) > moving) & (depth > maps.expected + _DEPARTURE / 2)
        depth[rim], error[rim] = maps.expected[rim], np.hypot(error[rim], (depth - maps.expected)[rim] / 2)
    return moving
