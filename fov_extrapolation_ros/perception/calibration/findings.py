"""What the user is told of each mistake, with the value to set."""

import math

import numpy as np

from fov_extrapolation_ros.perception.calibration.mistakes import DELAY_S, DISTANCE, FOCAL, PITCH, ROLL, TURN, YAW

UNDECIDED = (
    "the floor is not as far below the camera as stated, so depth is less sure: the odometry's distances, the focal "
    "length or the camera's height are off, and a bend will tell more"
)
_WAYS = {PITCH: ("up", "down"), YAW: ("right", "left"), ROLL: ("clockwise", "anticlockwise")}


def described(values: np.ndarray) -> dict[int, str]:
    """For each value that is not 0."""
    return {n: _sentence(n, value) for n, value in enumerate(values.tolist()) if value}


def _sentence(which: int, value: float) -> str:
    factor = math.exp(value)
    share = f"{100 * abs(factor - 1):.0f} %"
    if which == DISTANCE:
        return (
            f"the odometry reads {share} too {'far' if value > 0 else 'short'}, if the camera is as high as stated: "
            f"multiply its distances by {1 / factor:.2f}"
        )
    if which == TURN:
        return (
            f"the odometry turns {share} too {'far' if value > 0 else 'little'}: multiply its turns by {1 / factor:.2f}"
        )
    if which == DELAY_S:
        return (
            f"images are stamped {abs(value):.2f} s {'late' if value > 0 else 'early'} against the odometry: "
            f"add {-value:+.2f} s to their stamps"
        )
    if which == FOCAL:
        return (
            f"the focal length is {share} {'longer' if value > 0 else 'shorter'} than stated: "
            f"calibrate the camera, or multiply fx and fy by {factor:.2f}"
        )
    return (
        f"the camera is turned {math.degrees(abs(value)):.1f}° further {_WAYS[which][value < 0]} than its mount says: "
        "turn it by that in TF"
    )
