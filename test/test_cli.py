import re
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import av
import cv2
import numpy as np
import pytest
import torch
from support import (
    ROOT,
    SMALL,
    camera_records,
    command,
    frames_of,
    odometry_records,
    pixels,
    read_bag,
    run_stages,
    write_bag,
)

from fov_extrapolation_ros.inputs.topics import info_topic_beside
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.messages.outputs import DEFAULT_TOPICS, OUTPUTS, PICTURES
from fov_extrapolation_ros.recordings.sources import open_recording
from fov_extrapolation_ros.viz.video import new_video

FRAMES = range(40, 45)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    frames = frames_of(FRAMES)
    return write_bag(
        tmp_path_factory.mktemp("input") / "my drïve", [*camera_records(frames), *odometry_records(frames)]
    )


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "clip.mp4"
    with new_video(path) as video:
        for raw in frames_of(FRAMES):
            video.write(raw.bgr, raw.stamp_ns)
    return path


def test_run_writes_the_stages_results_and_a_video(bag, tmp_path):
    assert not command("run", bag, "--output", tmp_path / "out", "--crop", 0.5, "--video", tmp_path / "out.mp4")
    written, frames = read_bag(tmp_path / "out"), frames_of(FRAMES)
    assert set(written) == {"/tf", "/tf_static", *(f"/fov/{topic}" for topic in DEFAULT_TOPICS)}
    for topic in DEFAULT_TOPICS:
        assert [stamp_ns(message) for message in written[f"/fov/{topic}"]] == [raw.stamp_ns for raw in frames]
    expected = run_stages(frames)[-1].aggregator.bgr
    assert np.abs(pixels(written["/fov/wide/image"][-1]).astype(int) - expected).mean() < 0.2
    fx = SMALL.camera.fx
    assert list(written["/fov/wide/camera_info"][0].p[:4]) == pytest.approx([fx, 0, SMALL.camera.cx, 0])
    assert list(written["/fov/stereo/right/camera_info"][0].p[:4]) == pytest.approx([fx, 0, 119.5, -fx * 0.54])
    assert written["/fov/odometry"][-1].twist.twist.linear.z == pytest.approx(7.5, abs=0.1)
    with av.open(str(tmp_path / "out.mp4")) as video:
        assert (video.streams.video[0].codec_context.name, video.streams.video[0].format.name) == ("h264", "yuv420p")
        assert [round(frame.time, 3) for frame in video.decode(video=0)] == [0, 0.1, 0.2, 0.3, 0.4]


def test_every_topic_has_its_declared_type_and_a_camera_info_of_its_size(bag, tmp_path):
    assert not command("run", bag, "--crop", 0.5, "--topics", *OUTPUTS, "--output", tmp_path)
    written = {topic.removeprefix("/fov/"): messages[-1] for topic, messages in read_bag(tmp_path).items()}
    assert {topic: message.__msgtype__.replace("/msg/", "/") for topic, message in written.items()} == {
        topic: output.kind for topic, output in OUTPUTS.items()
    }
    for topic, picture in PICTURES.items():
        image = written[topic]
        info = image if topic.startswith("around/") else written[info_topic_beside(topic)]
        assert (image.encoding, pixels(image).shape[:2]) == (picture.encoding, (info.height, info.width))


def test_only_the_chosen_topics_are_computed(bag, tmp_path, monkeypatch):
    monkeypatch.setattr("fov_extrapolation_ros.pipeline.DepthPoseStage", None)
    assert not command("run", bag, "--output", tmp_path, "--topics", "stereo/right/image")
    assert set(read_bag(tmp_path)) == {"/fov/stereo/right/image", "/fov/stereo/right/camera_info"}


def test_a_video_runs_with_a_field_of_view_or_a_calibration_file(clip, tmp_path):
    calibration = tmp_path / "camera.yaml"
    calibration.write_text(
        "image_width: 960\nimage_height: 288\ncamera_matrix: {data: [500,0,479.5,0,500,143.5,0,0,1]}"
    )
    for name, options, fx in (("a", ["--hfov", 90], 240), ("b", ["--calibration", calibration], 250)):
        assert not command("run", clip, "--output", tmp_path / name, "--topics", "narrow/depth", *options)
        assert [info.p[0] for info in read_bag(tmp_path / name)["/fov/narrow/camera_info"]] == pytest.approx([fx] * 5)


def test_convert_keeps_pixels_calibration_and_poses(bag, tmp_path):
    assert not command("convert", bag, "--output", tmp_path)
    camera = "/kitti/camera_color_left"
    assert set(read_bag(tmp_path)) == {f"{camera}/image_raw", f"{camera}/camera_info", "/odom", "/tf", "/tf_static"}
    for got, truth in zip(open_recording(str(tmp_path)), frames_of(FRAMES), strict=True):
        assert (got.stamp_ns, got.calibration) == (truth.stamp_ns, truth.calibration)
        assert np.array_equal(got.bgr, truth.bgr)
        np.testing.assert_allclose(got.pose.odom_from_camera, truth.pose.odom_from_camera, atol=1e-9)


def test_stereo_works_at_each_images_own_size_and_says_what_it_assumed(tmp_path, caplog):
    for name, size in (("a", (480, 144)), ("b", (801, 601))):
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), cv2.resize(SMALL.view(40).bgr, size))
    assert not command("stereo", tmp_path / "a.jpg", tmp_path / "b.jpg", "--output", tmp_path / "out")
    assert "81°" in caplog.text
    assert cv2.imread(str(tmp_path / "out/b_right.png")).shape == (601, 801, 3)
    assert cv2.imread(str(tmp_path / "out/b_confidence.png"), cv2.IMREAD_UNCHANGED).shape == (601, 801)
    road_px = SMALL.camera.fx * 0.54 / SMALL.view(40).depth_m[130, 240]
    assert np.load(tmp_path / "out/a_disparity.npy")[130, 240] == pytest.approx(road_px, rel=0.1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("run BAG --image /wrong", "no image topic /wrong: choose from /camera/image_raw"),
        ("run BAG --topics wide/imge", "no output topic wide/imge: choose from"),
        ("run BAG --crop 3", "`crop` is 3.0"),
        ("run CLIP --hfov 1.047", "radians"),
        ("run BAG --mask nowhere.png", "no image file nowhere.png"),
        ("run BAG --device cuda:99", "CUDA"),
        ("run BAG --config nowhere.yaml", "cannot read nowhere.yaml"),
        ("run BAG --calibration PARAMETERS", "not a camera calibration"),
        ("run BAG --video CLIP", "already holds something"),
        ("run CLIP", "--calibration FILE or --hfov DEGREES"),
        ("run PARAMETERS", "cannot read .* as a video"),
        ("convert CLIP", "no calibration"),
        ("stereo nowhere.png", "no image file nowhere.png"),
        ("stereo PARAMETERS", "cannot read .* as a video"),
        ("stereo CLIP CLIP", "would collide"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(bag, clip, tmp_path, words, cause):
    paths, before = {"BAG": bag, "CLIP": clip, "PARAMETERS": ROOT / "config/pipeline.yaml"}, clip.read_bytes()
    line = command(*(paths.get(word, word) for word in words.split()), "--output", tmp_path / "new/out")
    assert line.startswith("error: ") and "\n" not in line
    assert re.search(cause, line)
    assert not any(tmp_path.iterdir()) and clip.read_bytes() == before


def test_an_occupied_output_is_refused_by_the_real_command(bag, tmp_path):
    (tmp_path / "mine.txt").write_text("keep me")
    words = [sys.executable, "-m", "fov_extrapolation_ros.cli", "run", bag, "--output", tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "already holds something" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["keep me"]


@pytest.mark.parametrize(
    "allocate", [lambda: np.empty(2**60, np.uint8), lambda: torch.empty(2**60, dtype=torch.uint8)], ids=["np", "torch"]
)
def test_running_out_of_memory_is_one_line(clip, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr("fov_extrapolation_ros.commands.stereo.StereoViewStage", lambda *_, **__: allocate())
    assert command("stereo", clip, "--output", tmp_path / "out").startswith("error: out of memory")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("fails_at", [0, 4])
def test_a_failure_behind_the_stages_is_reported_and_leaves_nothing(bag, tmp_path, monkeypatch, fails_at):
    def write_all(_writer, stamp, _messages):
        if stamp == frames_of(FRAMES)[fails_at].stamp_ns:
            raise OSError("No space left on device")

    monkeypatch.setattr("fov_extrapolation_ros.recordings.bag_writer.BagWriter.write_all", write_all)
    threads = threading.active_count()
    assert "No space left" in command("run", bag, "--output", tmp_path / "out", "--topics", "stereo/left/image")
    assert not any(tmp_path.iterdir()) and threading.active_count() <= threads + 1  # tqdm keeps one


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_nothing(tmp_path, number):
    words = [sys.executable, "-m", "fov_extrapolation_ros.cli", "convert", "synthetic", "--output", tmp_path / "out"]
    # A shell's background job, as these tests may be, passes on an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and not any(each.stat().st_size > 10**5 for each in tmp_path.rglob("*.mcap")):
            time.sleep(0.02)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode and not any(tmp_path.iterdir())
