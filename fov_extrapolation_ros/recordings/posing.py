"""Giving a video or a folder the poses of a file."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.recordings.pose_file import read_poses
from fov_extrapolation_ros.recordings.recording import START_NS, Clock, Recording
from fov_extrapolation_ros.recordings.trajectory import Trajectory, trajectory_of

_KINDS = r"(poses?|(camera)?trajectory|ground_?truth|odom(etry)?)"
_SUFFIXES = r"\.(tum|txt|csv)"
_log = logging.getLogger(__name__)


def with_poses_beside(recording: Recording, source: Path) -> Recording:
    """Such a file may be anything, so one that cannot be used is only reported."""
    files = _files_beside(source.resolve())
    usable = {}
    for path in files:
        try:
            trajectory = trajectory_of(read_poses(path))
            usable[path] = _on_one_clock(recording, trajectory, path)
        except InputError as error:
            _log.warning("not taking poses from %s: %s", path.name, error)
    if len(usable) > 1:
        _log.warning("not taking poses from %s: choose one with --odom", " or ".join(each.name for each in usable))
    if len(usable) != 1:
        return recording
    ((path, (timed, trajectory)),) = usable.items()
    return _posed(timed, trajectory, path)


def with_poses(recording: Recording, trajectory: Trajectory, path: Path) -> Recording:
    return _posed(*_on_one_clock(recording, trajectory, path), path)


def _files_beside(source: Path) -> list[Path]:
    """Those in a folder, else those named after the source, else those with a general name."""
    own = re.escape(source.name if source.is_dir() else source.stem)
    places = [(source, _KINDS)] if source.is_dir() else []
    for folder, name in (*places, (source.parent, rf"{own}([-_. ]{_KINDS})?"), (source.parent, _KINDS)):
        if found := sorted(each for each in folder.glob("*.*") if re.fullmatch(name + _SUFFIXES, each.name, re.I)):
            return found
    return []


def _posed(recording: Recording, trajectory: Trajectory, path: Path) -> Recording:
    _log.info("pose source: %s, taken for %s", path, trajectory.meaning)

    def read() -> Iterator[RawFrame]:
        without = 0
        for raw in recording:
            pose = trajectory.at(raw.time_ns)
            without += pose is None
            yield replace(raw, pose=pose)
        if without:
            _log.warning("%s has no pose at the time of %d frames, whose motion came from the images", path, without)

    return replace(recording, read=read)


def _on_one_clock(recording: Recording, trajectory: Trajectory, path: Path) -> tuple[Recording, Trajectory]:
    if recording.stamps_ns is None:
        raise InputError(f"a KITTI or TUM folder has its own poses: give its folder of pictures with {path}")
    frames, poses = np.array(recording.stamps_ns()), trajectory.stamps_ns
    if recording.clock is Clock.NAMED and frames[0] <= poses[-1] and poses[0] <= frames[-1]:
        return recording, trajectory
    may_count_frames = not (poses % 10**9).any()
    if len(poses) == len(frames):
        if recording.clock is Clock.ASSUMED and not may_count_frames:
            stamps_ns = poses + max(START_NS - poses[0], 0)
            recording, frames = _restamped(recording, frames, stamps_ns), stamps_ns
        return recording, replace(trajectory, stamps_ns=frames)

    counts = f"{path} has {len(poses)} poses for {len(frames)} frames"
    if recording.clock is Clock.ASSUMED:
        raise InputError(f"{counts} that carry no times: give `fps`, or one pose for each frame")
    length_ns, period_ns = frames[-1] - frames[0], np.median(np.diff(frames)) if len(frames) > 1 else 0
    if poses[0] <= length_ns and poses[-1] >= 0 and not (may_count_frames and poses[-1] > length_ns + 2 * 10**9):
        return recording, replace(trajectory, stamps_ns=poses + frames[0])
    if recording.clock is Clock.ELAPSED and abs(poses[-1] - poses[0] - length_ns) <= period_ns:
        _log.info("%s lasts as long as the frames, so they are taken to start together", path)
        return recording, replace(trajectory, stamps_ns=poses - poses[0] + frames[0])
    raise InputError(
        f"{counts}, and its times, {poses[0] / 1e9:.3f} to {poses[-1] / 1e9:.3f} s, are not theirs: "
        "count its seconds from the first frame, or give one pose for each frame"
    )


def _restamped(recording: Recording, old_ns: np.ndarray, new_ns: np.ndarray) -> Recording:
    def read() -> Iterator[RawFrame]:
        for raw in recording:
            index = min(int(np.searchsorted(old_ns, raw.stamp_ns)), len(new_ns) - 1)
            yield replace(raw, stamp_ns=int(new_ns[index]))

    return replace(recording, read=read)
