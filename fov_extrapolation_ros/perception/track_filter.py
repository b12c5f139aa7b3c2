"""One thing's place and velocity on the ground: a Kalman filter, with a rate of turn beside it."""

import math
from collections import defaultdict

import numpy as np

from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, is_vehicle
from fov_extrapolation_ros.memory.tracks import Sprite, Track
from fov_extrapolation_ros.perception.sighting import TWO_WHEELERS, Sighting

GATE, _CLEAR = 12.0, 8.0  # squared standard deviations: of a match, and of a speed from 0
_OTHER_KIND = 5.0  # added to a match of a vehicle with a person or a two-wheeler
SLOWEST_M_S, _STOPPING_M_S, _RIDING_M_S = 0.4, 2.0, 3.0
_CAR_LENGTH_M, _CAR_WIDTH_M = 4.2, 1.8
_CONFIRMING, _PROVING = 3, 6  # evidence, for a track and for drawing it: a flow counts 1, and a whole sighting half
_COASTING_S = 0.2  # for each unit of evidence
_SHARED = 0.5  # of a sighting's error of range, with the sightings before it
_RANGE_BIAS = 0.1  # no number of sightings averages it away, and it turns the camera's speed into the thing's
_FLOW_NOISE, _OUTLIER = 1.5, 6.0
_MOSTLY_SHOWN = 0.8  # of its width
_ACCELERATIONS = 0.4, 1.5  # spectral densities in m²/s³: of anything, and of what has wheels
_TENTATIVE_S, _GONE_S, _VANISHED_S = 0.25, 0.35, 1.0
_VAGUEST_M = 3.5
_TURNING_S, _BEND_S = 0.7, 3.0  # how soon a turn is learned, and how long it is taken to last
_SPRITE_KEPT = 0.9  # of its worth, at each sighting
_SHARPEST_RAD_S, _NOISE_M_S2 = 0.4, 0.4  # less sideways acceleration than that is mostly noise
_PLANE, _COUPLED = np.eye(2), np.eye(4, k=2)
_POSITION, _VELOCITY, _BOTH = np.diag([1.0, 1, 0, 0]), np.diag([0.0, 0, 1, 1]), _COUPLED + _COUPLED.T
_PLACE, _PACE = slice(0, 2), slice(2, 4)
_ON_GROUND = np.ix_([0, 1, 3, 4], [0, 1, 3, 4])


def _squared(gap: np.ndarray, covariance: np.ndarray, variance: float = 0.0) -> float:
    """Mahalanobis distance in the plane, with `variance` added in each direction."""
    (x, y), ((a, b), (_, d)) = gap.tolist(), covariance.tolist()
    a, d = a + variance, d + variance
    return float((d * x * x - 2 * b * x * y + a * y * y) / (a * d - b * b))


class TrackFilter:
    def __init__(self, number: int, seen: Sighting) -> None:
        self.id, self.label = number, seen.detection.label
        self.state = np.array([*seen.centre[:2], 0, 0])
        self.covariance = _VELOCITY * (8.0 if is_vehicle(self.label) else 3.0) ** 2
        self.covariance[_PLACE, _PLACE] = seen.covariance
        self.z_m, self.width_m, self.height_m = seen.centre[2], seen.width_m, seen.height_m
        self.seen_ns = self.in_view_ns = seen.look.time_ns
        self.is_confirmed, self._sightings, self._whole_sightings, self._flows = False, 1, int(seen.is_whole), 0
        self._turn_rad_s, self._camera_velocity = 0.0, np.zeros(2)
        self._bias = np.zeros(4)  # how far the state is off if all its ranges were, by one standard deviation
        self._sprite: Sprite | None = None
        self._sprite_worth, self._range_error = 0.0, seen.detection.error
        self._votes: dict[int, float] = defaultdict(float)
        self._follow_flow(seen)

    def predict(self, seconds: float) -> None:
        transition = _POSITION + seconds * _COUPLED
        sideways = (self._turn_rad_s * self.speed_m_s) ** 2
        angle = self._turn_rad_s * seconds * sideways / (sideways + _NOISE_M_S2**2)
        cos, sin = math.cos(angle), math.sin(angle)
        transition[2:, 2:] = [[cos, -sin], [sin, cos]]
        self._turn_rad_s *= math.exp(-seconds / _BEND_S)
        density = _ACCELERATIONS[bool(is_vehicle(self.label) or self._is_ridden)] * seconds
        noise = density * seconds**2 / 3 * _POSITION + density * seconds / 2 * _BOTH + density * _VELOCITY
        self.state, self.covariance = transition @ self.state, transition @ self.covariance @ transition.T + noise
        self._bias = transition @ self._bias

    def _place_gap(self, seen: Sighting) -> tuple[np.ndarray, np.ndarray]:
        """And its covariance. The part of the thing that was not found may lie to either side."""
        hidden_m = max(self.width_m - seen.width_m, 0)
        spread = self.covariance[_PLACE, _PLACE] + seen.covariance + (hidden_m / 4) ** 2 * _PLANE
        return seen.centre[:2] + seen.hidden_side * (hidden_m / 2) - self.state[_PLACE], spread

    def _flow_gap(self, seen: Sighting) -> tuple[np.ndarray, np.ndarray]:
        """And the flow's covariance. Flow gives the velocity relative to the camera, over the range."""
        assert seen.flow
        zoom = math.dist(self.state[_PLACE], seen.look.world_from_camera[:2, 3]) / seen.range_m if seen.is_whole else 1
        relative = zoom * (seen.flow.velocity - seen.flow.camera_velocity)
        noise = _FLOW_NOISE * (seen.flow.covariance + seen.detection.error**2 * relative * relative[:, None])
        return seen.flow.camera_velocity + relative - self.state[_PACE], noise

    def distance(self, seen: Sighting) -> float:
        unlike, detection = math.log(seen.height_m / self.height_m) ** 2 / 0.3**2, seen.detection
        if UNKNOWN_LABEL not in (self.label, detection.label) and is_vehicle(self.label) != is_vehicle(detection.label):
            unlike += _OTHER_KIND
        distance = unlike + _squared(*self._place_gap(seen), (self.width_m / 4) ** 2)
        # One that has left the view must not be drawn back by the next thing that leaves there.
        is_beyond = seen.hidden_side @ (self.state[_PLACE] - seen.centre[:2]) > 0
        if distance > GATE or (is_beyond and seen.look.time_ns - self.seen_ns > _GONE_S * 1e9):
            return GATE
        by_flow = math.inf
        if seen.flow:
            gap, noise = self._flow_gap(seen)
            by_flow = _squared(gap, noise + self.covariance[_PACE, _PACE], 0.25)
        if detection.is_moving or detection.is_new_person:
            return distance + (min(by_flow / 2, 9) if seen.flow else 1)
        # Only a slow thing can have stopped. A fast one would be caught by every parked car that it passes.
        return distance + 4 if self.is_confirmed and (self.speed_m_s < _STOPPING_M_S or by_flow < 4) else GATE

    def _correct(self, part: slice, gap: np.ndarray, spread: np.ndarray) -> bool:
        """Whether the measurement was credible. One that is not counts for less."""
        surprise = max(_squared(gap, spread) / _OUTLIER, 1)
        (a, b), (_, d) = (surprise * spread).tolist()
        gain = self.covariance[:, part] @ (np.array([[d, -b], [-b, a]]) / (a * d - b * b))
        self.state, self.covariance = self.state + gain @ gap, self.covariance - gain @ self.covariance[part]
        return surprise == 1

    def _follow_flow(self, seen: Sighting) -> None:
        # What has left the picture cannot be matched, so the flow of the rest seems to stop at the edge.
        is_leaving = not seen.is_whole and seen.width_m < _MOSTLY_SHOWN * self.width_m
        if seen.flow and seen.detection.is_moving and not is_leaving:
            gap, noise = self._flow_gap(seen)
            self._flows += self._correct(_PACE, gap, noise + self.covariance[_PACE, _PACE])
            self._camera_velocity = seen.flow.camera_velocity

    def update(self, seen: Sighting) -> None:
        if not seen.is_whole and seen.width_m > self.width_m:  # more of it has come into view, which is no motion
            self.state[_PLACE] += seen.hidden_side * (seen.width_m - self.width_m) / 2
            self.width_m = seen.width_m
        x, y = self.state[_PACE].tolist()
        # Only a clear heading can be seen to turn.
        has_heading = 8 * (self.covariance[2, 2] + self.covariance[3, 3]) < x * x + y * y
        self._correct(_PLACE, *self._place_gap(seen))
        self._follow_flow(seen)
        if has_heading and seen.is_whole:
            turn = self._turn_rad_s + (x * self.state[3] - y * self.state[2]) / (x * x + y * y) / _TURNING_S
            self._turn_rad_s = min(max(turn, -_SHARPEST_RAD_S), _SHARPEST_RAD_S)
        self._range_error += 0.3 * (seen.detection.error - self._range_error)
        self._bias = max(_RANGE_BIAS, _SHARED * self._range_error) * (
            self.state - (*seen.look.world_from_camera[:2, 3], *self._camera_velocity)
        )
        self.seen_ns = self.in_view_ns = seen.look.time_ns
        # What is cut off by the picture's edge seems to move as more or less of it shows.
        self._whole_sightings, self._sightings = self._whole_sightings + seen.is_whole, self._sightings + 1
        self.z_m += 0.3 * (seen.centre[2] - self.z_m)
        self.height_m += 0.3 * (seen.height_m - self.height_m)
        # Often only a part is found, so the width shrinks slowly.
        self.width_m += (0.3 if seen.width_m > self.width_m else 0.1) * (seen.width_m - self.width_m) * seen.is_whole
        # Labels flicker, so they are put to the vote. Having none counts for little.
        self._votes[seen.detection.label] += 0.2 if seen.detection.label == UNKNOWN_LABEL else 1
        self.label = max(self._votes, key=self._votes.__getitem__)
        is_steady_person = seen.detection.is_new_person and self._sightings >= _CONFIRMING
        self.is_confirmed = self.is_confirmed or is_steady_person or self._moves_clearly()
        # A later picture is from a nearer angle, but a part of the thing must not replace the whole.
        self._sprite_worth *= _SPRITE_KEPT
        worth = seen.patch.mask.sum() * seen.range_m**2 * (1 if seen.is_whole else 0.6)
        # One lucky moment may confirm a parked car, whose picture would then cover the good memory of it.
        is_proved = self._sprite or (self._evidence >= _PROVING and self._moves_clearly())
        if is_proved and worth > self._sprite_worth:
            self._sprite, self._sprite_worth = seen.sprite(self.position), worth

    def _moves_clearly(self) -> bool:
        bias = self._bias[_PACE]
        clearness = _squared(self.state[_PACE], self.covariance[_PACE, _PACE] + bias * bias[:, None])
        is_tried = self._sightings >= 3 and self._evidence >= _CONFIRMING
        return is_tried and clearness > _CLEAR and self.speed_m_s > SLOWEST_M_S

    @property
    def _evidence(self) -> float:
        return self._flows + self._whole_sightings / 2

    @property
    def speed_m_s(self) -> float:
        return math.hypot(*self.state[_PACE])

    @property
    def _is_ridden(self) -> bool:
        return self.label in TWO_WHEELERS or (self.label == Label.PERSON and self.speed_m_s > _RIDING_M_S)

    @property
    def position(self) -> np.ndarray:
        return np.array([*self.state[_PLACE], self.z_m])

    def overlaps(self, other: "TrackFilter") -> bool:
        gap, spread = self.state - other.state, self.covariance + other.covariance
        is_there = _squared(gap[_PLACE], spread[_PLACE, _PLACE], max(self.width_m, other.width_m) ** 2 / 4) < 3
        return is_there and _squared(gap[_PACE], spread[_PACE, _PACE], 1.0) < GATE

    def is_alive(self, time_ns: int) -> bool:
        if not self.is_confirmed:
            return time_ns - self.seen_ns < _TENTATIVE_S * 1e9
        is_vague = self.covariance[0, 0] + self.covariance[1, 1] > _VAGUEST_M**2
        is_stale = time_ns - self.seen_ns > _COASTING_S * self._evidence * 1e9
        return not (is_vague or is_stale) and time_ns - self.in_view_ns < _VANISHED_S * 1e9

    def track(self) -> Track:
        footprint = (max(self.width_m, 0.4),) * 2
        if is_vehicle(self.label):  # it is seen from the side, or from an end
            footprint = max(min(2.3 * self.width_m, _CAR_LENGTH_M), self.width_m), min(self.width_m, _CAR_WIDTH_M)
        if self._is_ridden:
            footprint = 1.8, 0.7
        covariance = np.diag([0, 0, 0.2**2, 0, 0, 0.1**2])
        covariance[_ON_GROUND] = self.covariance + self._bias * self._bias[:, None]
        size, velocity = np.array([*footprint, self.height_m]), np.array([*self.state[_PACE], 0])
        return Track(self.id, self.label, self.position, velocity, size, covariance, self.seen_ns, self._sprite)
