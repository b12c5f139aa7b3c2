"""`run` ends with what the nodes' diagnostics would have said."""

from dataclasses import replace

from support import camera_records, command, frames_of, odometry_records, write_bag

from fov_extrapolation_ros.perception.health import Fault
from fov_extrapolation_ros.perception.percept import NO_SCALE
from fov_extrapolation_ros.stages.planner import NO_FREE_SPACE


def warnings_of(tmp_path, caplog, frames, *words, has_odometry=True):
    bag = write_bag(tmp_path / "in", [*camera_records(frames), *(odometry_records(frames) if has_odometry else ())])
    assert not command("run", bag, "--output", tmp_path / "out", "--crop", 0.5, "--device", "cpu", *words)
    return [each.message for each in caplog.records if each.name.endswith("commands.run")]


def test_each_fault_is_counted_once_a_frame(tmp_path, caplog):
    frames = frames_of(range(36, 44))
    frames[5:] = [replace(each, bgr=0 * each.bgr) for each in frames[5:]]
    said = warnings_of(tmp_path, caplog, frames)
    assert f"in 3 of 8 frames, {Fault.DARK.value}" in said and said[0] == f"in 4 of 8 frames, {NO_FREE_SPACE}"


def test_odometry_that_was_not_believed_is_named(tmp_path, caplog):
    frames = frames_of(range(36, 44))
    frames = [replace(each, pose=frames[0].pose) for each in frames]
    said = warnings_of(tmp_path, caplog, frames, "--topics", "planner/grid")
    assert f"in 7 of 8 frames, {Fault.ODOMETRY_STOPPED.value}" in said and f"in 8 of 8 frames, {NO_FREE_SPACE}" in said


def test_a_missing_scale_is_named_without_the_planner(tmp_path, caplog):
    (tmp_path / "plain.yaml").write_text("/**: {ros__parameters: {networks: false}}")
    words = "--topics", "narrow/depth", "--config", tmp_path / "plain.yaml"
    said = warnings_of(tmp_path, caplog, frames_of(range(36, 39)), *words, has_odometry=False)
    assert said == [f"in 3 of 3 frames, {NO_SCALE}"]
