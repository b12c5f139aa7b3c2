"""Poses over time, and the tree that they form in a bag's TF."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from fov_extrapolation_ros.geometry.poses import interpolate, invert, rigid

HISTORY_NS = 10 * 10**9
LATE_NS = 35 * 10**7  # a stamp further behind is a jump back in time
LONGEST_GAP_NS = 2 * 10**9
_MAX_SAMPLES = 20_000


def nanoseconds(time: Any) -> int:
    return int(time.sec) * 10**9 + int(time.nanosec)


def stamp_ns(message: Any) -> int:
    return nanoseconds(message.header.stamp)


def matrix_of(position: Any, orientation: Any) -> np.ndarray | None:
    """From a message's vector and quaternion. None if they hold NaN or no rotation."""
    # SciPy's conversion is slow, and odometry may come at 200 Hz.
    quaternion, shift = (
        (orientation.x, orientation.y, orientation.z, orientation.w),
        (position.x, position.y, position.z),
    )
    if not (0 < (length := math.hypot(*quaternion)) < math.inf and all(map(math.isfinite, shift))):
        return None
    x, y, z, w = (each / length for each in quaternion)
    rotation = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return rigid(rotation, shift)


def chain_to_root(parents: dict[str, str], frame: str) -> list[str]:
    chain = [frame]
    while chain[-1] in parents and parents[chain[-1]] not in chain:
        chain.append(parents[chain[-1]])
    return chain


class PoseTrack:
    """The last seconds of one transform."""

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self._poses: list[np.ndarray] = []

    def add(self, stamp: int, pose: np.ndarray) -> None:
        at = bisect_left(self.stamps, stamp)
        # A late sample takes its place. After a real jump back, all later ones belong to the time before it.
        end = at + (self.stamps[at : at + 1] == [stamp]) if self.stamps[-1:] <= [stamp + LATE_NS] else len(self.stamps)
        self.stamps[at:end], self._poses[at:end] = [stamp], [pose]
        stale = max(bisect_left(self.stamps, stamp - HISTORY_NS), len(self.stamps) - _MAX_SAMPLES)
        del self.stamps[:stale], self._poses[:stale]

    def at(self, stamp: int, reach_ns: int = 0) -> np.ndarray | None:
        """Interpolated, or extrapolated by at most `reach_ns`."""
        if not self.stamps or not self.stamps[0] - reach_ns <= stamp <= self.stamps[-1] + reach_ns:
            return None
        if len(self.stamps) == 1:
            return self._poses[0]
        after = min(max(bisect_left(self.stamps, stamp), 1), len(self.stamps) - 1)
        start, end = self.stamps[after - 1 : after + 1]
        if stamp == end:
            return self._poses[after]
        if end - start > LONGEST_GAP_NS:  # the source was silent, and anything may have happened
            near = [n for n in (after - 1, after) if abs(self.stamps[n] - stamp) <= reach_ns]
            return self._poses[near[0]] if near else None
        return interpolate(self._poses[after - 1], self._poses[after], (stamp - start) / (end - start))


class Transforms(Protocol):
    """TF, live or from a bag."""

    def parents(self) -> dict[str, str]: ...

    def clear(self) -> None:
        """Fixed links stay, as they are never sent again."""

    def lookup(self, target: str, source: str, stamp: int | None) -> tuple[int, np.ndarray] | None:
        """`target_from_source` at the stamp, or the latest for None, with its time: 0 if it never changes."""


class TransformTree:
    """TF for bags, which are read without ROS."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._links: dict[str, np.ndarray | PoseTrack] = {}

    def add(self, link: Any, static: bool) -> None:
        """`link` is a TransformStamped."""
        pose = matrix_of(link.transform.translation, link.transform.rotation)
        if pose is None:
            return
        child = link.child_frame_id.lstrip("/")
        self._parents[child] = link.header.frame_id.lstrip("/")
        track = self._links.get(child)
        if static:
            self._links[child] = pose
        else:
            self._links[child] = track = track if isinstance(track, PoseTrack) else PoseTrack()
            track.add(stamp_ns(link), pose)

    def fix(self, parent: str, child: str, parent_from_child: np.ndarray) -> None:
        self._parents[child], self._links[child] = parent, parent_from_child

    def clear(self) -> None:
        self._links = {child: link for child, link in self._links.items() if not isinstance(link, PoseTrack)}
        self._parents = {child: self._parents[child] for child in self._links}

    def add_missing(self, fixed_links: Iterable[Any]) -> None:
        for link in fixed_links:
            if link.child_frame_id.lstrip("/") not in self._links:
                self.add(link, static=True)

    def parents(self) -> dict[str, str]:
        return self._parents

    def lookup(self, target: str, source: str, stamp: int | None) -> tuple[int, np.ndarray] | None:
        up, down = chain_to_root(self._parents, source), chain_to_root(self._parents, target)
        shared = next((frame for frame in up if frame in down), None)
        if shared is None:
            return None
        paths = [[self._links[frame] for frame in chain[: chain.index(shared)]] for chain in (up, down)]
        if stamp is None:
            stamp = min((link.stamps[-1] for path in paths for link in path if isinstance(link, PoseTrack)), default=0)
        ends = [np.eye(4), np.eye(4)]
        for side, path in enumerate(paths):
            for link in path:
                pose = link.at(stamp) if isinstance(link, PoseTrack) else link
                if pose is None:
                    return None
                ends[side] = pose @ ends[side]
        return stamp, invert(ends[1]) @ ends[0]
