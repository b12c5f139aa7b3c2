"""The network's last prior, carried to a later frame for as long as it explains the picture.

The network is the dearest part of a survey, and says much the same of frames that follow each other.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, invert
from fov_extrapolation_ros.labels import Support
from fov_extrapolation_ros.perception.prior import Prior
from fov_extrapolation_ros.perception.survey import Survey, read, traced_back

_LONGEST_S = 0.55
_FARTHEST = 0.6  # of the near depth, travelled
_MOST_UNSEEN = 0.15  # of the picture
_RIM, _MOST_LEAVING = 0.1, 0.002  # shares of the picture's width and area
# At rest and after some motion, which makes the warp less exact: the radians by which near things shift, the grey
# levels that count as a change, and the share of the picture that may change.
_SHIFTS_RAD, _CHANGES, _MOST_CHANGED = (0, 0.08), (12, 25), (0.003, 0.02)
_UNSEEN_ERROR = 0.3


@dataclass(frozen=True)
class LastPrior:
    prior: Prior
    grey: np.ndarray  # on the working grid
    survey: Survey  # that was made with it

    def carried_to(self, grey: np.ndarray, world_from_camera: np.ndarray, time_ns: int) -> Prior | None:
        """None if it is too old, or if too much has come into view or changed."""
        prior, survey = self.prior, self.survey
        step = invert(survey.world_from_camera) @ world_from_camera
        travel = distance_m(step) / survey.near_depth_m
        if (time_ns - survey.time_ns) / 1e9 / _LONGEST_S + travel / _FARTHEST > 1:
            return None
        # What moves is first taken to keep its place in the picture, as most traffic nearly does.
        places, zoom = traced_back(survey.grid, survey.inverse_depth * ~survey.moving, step)
        is_unseen = cv2.inRange(places, (-0.5, -0.5), (grey.shape[1] - 0.5, grey.shape[0] - 0.5)) == 0
        if np.count_nonzero(is_unseen) > _MOST_UNSEEN * grey.size:
            return None

        now, expected = cv2.pyrDown(grey), cv2.pyrDown(read(self.grey, places, is_smooth=True))
        if survey.moving.any():
            places += 2 * cv2.resize(_optical_flow(now, expected), grey.shape[::-1])
            expected = cv2.pyrDown(read(self.grey, places, is_smooth=True))
        change, most = (np.interp(travel + angle_rad(step), _SHIFTS_RAD, each) for each in (_CHANGES, _MOST_CHANGED))
        has_changed = cv2.absdiff(cv2.pyrDown(now), cv2.pyrDown(expected)) > change
        is_ignored = is_unseen[::4, ::4] | (survey.evidence[::4, ::4] == Support.MASKED)
        if np.count_nonzero(has_changed & ~is_ignored) > most * has_changed.size:
            return None
        return replace(
            prior,
            log_inverse_depth=read(prior.log_inverse_depth, places, is_smooth=True) + np.log(zoom),
            error=np.maximum(read(prior.error, places), np.float32(_UNSEEN_ERROR) * is_unseen),
            labels=read(prior.labels, places),
            borders=read(prior.borders.view(np.uint8), places) > 0,
        )


def is_leaving(tracked: np.ndarray) -> bool:
    """Whether those pixels reach a side of the picture, where optical flow fails.

    A track's last sightings decide where it goes on out of view, so each of them needs a new prior.
    """
    rim = max(1, round(_RIM * tracked.shape[1]))
    return bool(tracked[:, :rim].sum() + tracked[:, -rim:].sum() > _MOST_LEAVING * tracked.size)


def _optical_flow(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setPatchSize(4)  # a person is hardly wider
    search.setPatchStride(3)
    search.setGradientDescentIterations(8)
    return search.calc(start, end, None)  # type: ignore[call-overload]
