"""Videos and folders of pictures as people really have them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support import SMALL, frames_of, psnr

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.recordings.sources import open_recording
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.viz.video import new_video


@pytest.fixture(scope="module")
def frames():
    return frames_of(range(104, 112))


def read(path, **settings):
    return list(open_recording(str(path), None, Settings(**settings)))


def test_a_letterbox_is_cut_off(tmp_path, frames):
    with new_video(tmp_path / "boxed.mp4") as video:
        for raw in frames:
            video.write(np.pad(raw.bgr, ((48, 48), (0, 0), (0, 0))), raw.stamp_ns)
    (tmp_path / "full.yaml").write_text(
        "image_width: 480\nimage_height: 240\ncamera_matrix: [300, 0, 240, 0, 300, 110, 0, 0, 1]"
    )
    raw = read(tmp_path / "boxed.mp4")[0]
    assert psnr(raw.bgr, frames[0].bgr) > 30
    assert Preparation(Settings(calibration=str(tmp_path / "full.yaml")))(raw).camera == Camera(
        480, 144, 300, 300, 240, 62
    )


def write_video(path, pictures, codec="libx264", aspect=None):
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream(codec, rate=10, options={"g": "1", "crf": "12"}, bit_rate=10**7)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for bgr in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, "bgr24")))
        container.mux(stream.encode())
    return path


def test_a_video_whose_tags_are_not_utf8_is_read(tmp_path, frames):
    path = write_video(tmp_path / "a.mkv", [raw.bgr for raw in frames])
    data = path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", b"L\xe4vf"))
    assert len(read(path)) == len(frames)


def test_pixels_that_are_not_square_are_made_so(tmp_path, frames):
    squeezed = cv2.resize(frames[0].bgr, (360, 144), interpolation=cv2.INTER_AREA)
    (raw,) = read(write_video(tmp_path / "dv.mp4", [squeezed], aspect=Fraction(4, 3)))
    assert psnr(raw.bgr, frames[0].bgr) > 30
    for width in (360, 480):  # calibrated as stored, and as shown
        matrix = SMALL.camera.resized(width, 144).matrix.tolist()
        (tmp_path / "camera.yaml").write_text(f"image_width: {width}\nimage_height: 144\ncamera_matrix: {matrix}")
        camera = Preparation(Settings(calibration=str(tmp_path / "camera.yaml")))(raw).camera
        assert camera.matrix == pytest.approx(SMALL.camera.matrix)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg")])
def test_a_cut_off_video_gives_its_start_and_says_so(tmp_path, frames, caplog, name, codec):
    path = write_video(tmp_path / name, [raw.bgr for raw in frames] * 2, codec)
    assert len(read(path)) == 16 and not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    got = read(path)
    assert 8 <= len(got) <= 10 and psnr(got[7].bgr, frames[7].bgr) > 30
    assert caplog.text.count("s of 1.6 s") == 1


def test_a_bad_packet_costs_one_frame_and_the_others_keep_their_times(tmp_path, frames, caplog):
    path = write_video(tmp_path / "a.mp4", [raw.bgr for raw in frames])
    with av.open(str(path)) as container:
        start = list(container.demux())[3].pos
    data = bytearray(path.read_bytes())
    data[start : start + 64] = b"\xff" * 64
    path.write_bytes(data)
    assert [raw.stamp_ns // 10**8 - 10 for raw in read(path)] == [0, 1, 2, 4, 5, 6, 7]
    assert "dropped 1 unusable video frame in all" in caplog.text


def test_frames_that_the_container_skips_silently_are_reported(tmp_path, frames, caplog):
    with new_video(tmp_path / "a.mp4") as video:
        for n in (0, 1, 2, 7):
            video.write(frames[n].bgr, frames[n].stamp_ns)
    assert len(read(tmp_path / "a.mp4")) == 4 and "has gaps, the first from 0.2 s to 0.7 s" in caplog.text


def test_an_mp4_without_its_index_is_refused_as_cut_off(tmp_path, frames):
    path = write_video(tmp_path / "a.mov", [raw.bgr for raw in frames])
    path.write_bytes(path.read_bytes()[:9999])
    with pytest.raises(InputError, match="no index, as when a recording or a copy is cut off"):
        read(path)


def folder_of(path, stems):
    for n, stem in enumerate(stems):
        cv2.imwrite(str(path / f"{stem}.png"), np.full((40, 40, 3), 100 + n, np.uint8))
    return path


@pytest.mark.parametrize(
    "names",
    [
        "1700000000950000000 1700000001000000000 1700000001075000000",
        "1700000000950000 1700000001000000 1700000001075000",
        "frame_0007_1700000000950 frame_0008_1700000001000 frame_0009_1700000001075",
        "1700000000.950000 1700000001.000000 1700000001.075000",
        "cam0-1700000000.95 cam0-1700000001.0 cam0-1700000001.075",
        "1700000000_950000000 1700000001_0 1700000001_75000000",
        "1700000000.950000000 1700000001.0 1700000001.75000000",
        "20231114_221320_950 20231114_221321_000 20231114_221321_075",
        "2023-11-14T22-13-20.950 2023-11-14T22-13-21.000 2023-11-14T22-13-21.075",
        "IMG20231114221320950 IMG20231114221321000 IMG20231114221321075",
    ],
)
def test_pictures_named_by_the_clock_keep_their_times(tmp_path, names):
    got = read(folder_of(tmp_path, names.split()), fps=30)
    assert [raw.stamp_ns - 1_700_000_000 * 10**9 for raw in got] == [950_000_000, 1_000_000_000, 1_075_000_000]


@pytest.mark.parametrize(
    ("names", "fps", "steps_ms"),
    [
        ("0.0 0.25 0.3", 0, [250, 50]),
        ("0.0 0.25 0.3", 20, None),
        ("t12.90 t13.00 t13.05", 0, [100, 50]),
        ("5000000000 5050000000 5125000000", 0, [50, 75]),
        ("100000 133000 166000", 0, [33, 33]),
        ("000000 000001 000002", 0, [100, 100]),
        ("frame0 frame33 frame66", 25, [40, 40]),
        ("1700000000_001 1700000000_002 1700000000_003", 0, [100, 100]),
        ("shot.0001 shot.0002 shot.0003", 0, [100, 100]),
        ("v1.0001 v1.0002 v1.0003", 0, [100, 100]),
        ("a b c", 4, [250, 250]),
    ],
)
def test_other_names_are_elapsed_times_or_frame_numbers(tmp_path, names, fps, steps_ms):
    got = read(folder_of(tmp_path, names.split()), fps=fps)
    assert [raw.bgr[0, 0, 0] for raw in got] == [100, 101, 102] and got[0].stamp_ns > 0
    assert list(np.diff([raw.stamp_ns for raw in got]) / 1e6) == (steps_ms or [1000 / fps] * 2)


def test_twelve_bit_pictures_that_start_dark_and_end_in_a_broken_file(tmp_path, frames, caplog):
    truths = [frames[0].bgr // 8, frames[1].bgr]
    for n, bgr in enumerate(truths):
        cv2.imwrite(str(tmp_path / f"{n}.png"), bgr * np.uint16(16))
    (tmp_path / "2.png").write_bytes(b"")
    assert all(psnr(raw.bgr, truth) > 45 for raw, truth in zip(read(tmp_path), truths, strict=True))
    assert "2.png is not a readable image" in caplog.text
