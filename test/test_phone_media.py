"""Photos and videos as phones and cameras save them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support import SMALL, command, psnr, view

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.image_file import is_photo, read_image
from fov_extrapolation_ros.recordings.sources import open_recording
from fov_extrapolation_ros.viz.video import new_video

PQ, HLG = 16, 18


@pytest.fixture(scope="module")
def bgr():
    return view(SMALL, 40).bgr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.HEIC", {"format": "HEIF", "tile_size": 128}),
        ("renamed.jpg", {"format": "HEIF"}),
        ("no_suffix", {"format": "HEIF", "tile_size": 128}),
        ("a.avif", {}),
    ],
)
def test_a_phones_photo_is_one_whole_upright_picture(tmp_path, bgr, name, options):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(bgr)[..., ::-1]).save(tmp_path / name, quality=95, exif=exif.tobytes(), **options)
    (raw,) = open_recording(str(tmp_path / name))
    assert is_photo(tmp_path / name) and psnr(raw.bgr, bgr) > 33
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(InputError):
        list(open_recording(str(tmp_path / name)))


def test_an_animated_avif_is_a_video(tmp_path, bgr):
    Image.fromarray(bgr).save(tmp_path / "a.avif", save_all=True, append_images=[Image.fromarray(~bgr)], duration=100)
    assert len(list(open_recording(str(tmp_path / "a.avif")))) == 2


def hdr_signal(bgr, curve, white_nits=203):
    """RGB from 0 to 1, by BT.2087 and BT.2100."""
    widening = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = white_nits * (bgr[..., ::-1] / 255) ** 2.4 @ widening.T + 1e-9
    if curve == PQ:
        y = (nits / 1e4) ** (2610 / 16384)
        return ((3424 + 77216 * y) / (4096 + 76544 * y)) ** (2523 / 32)
    scene = nits / 1000 / (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (0.2 / 1.2)
    return np.where(scene < 1 / 12, (3 * scene) ** 0.5, 0.178833 * np.log(np.abs(12 * scene - 0.284669)) + 0.559911)


def hdr_video(path, signal, curve):
    luma = signal @ [0.2627, 0.678, 0.0593]
    planes = [
        64 + 876 * luma,
        512 + 896 * (signal[..., 2] - luma) / 1.8814,
        512 + 896 * (signal[..., 0] - luma) / 1.4746,
    ]
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        np.frombuffer(plane, "<u2").reshape(len(luma), -1)[:, : luma.shape[1]] = values.round()
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx265", 10, {"crf": "4", "x265-params": "log-level=none:bframes=0"})
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, frame.format.name
        tags = stream.codec_context
        tags.color_primaries, tags.colorspace, tags.color_trc = 9, 9, curve
        container.mux([*stream.encode(frame), *stream.encode()])
    return next(iter(open_recording(str(path)))).bgr


@pytest.mark.parametrize("curve", [PQ, HLG])
def test_hdr_video_looks_like_its_ordinary_twin_and_keeps_its_highlights(tmp_path, bgr, curve):
    assert psnr(hdr_video(tmp_path / "a.mp4", hdr_signal(bgr, curve), curve), bgr) > 35
    ramp = np.broadcast_to(np.linspace(128, 255, 128)[:, None], (64, 128, 3))
    shown = hdr_video(tmp_path / "b.mp4", hdr_signal(ramp, curve, white_nits=1000), curve)[32, ::32, 1].astype(int)
    assert (np.diff(shown) > 0).all() and shown[0] > 230


def test_an_hdr_photo_looks_like_its_ordinary_twin(tmp_path, bgr):
    stored = Image.fromarray((hdr_signal(bgr, PQ) * 255).round().astype(np.uint8))
    tags = {"color_primaries": 9, "transfer_characteristics": PQ, "matrix_coefficients": 9, "full_range_flag": 1}
    stored.save(tmp_path / "a.hif", quality=100, chroma=444, **tags)
    assert psnr(read_image(tmp_path / "a.hif"), bgr) > 33


def with_a_beep(path, bgr, codec, start_s=0):
    """Frames at 0, 0.1, 3.1 and 3.2 s, and a beep from the third on."""
    with av.open(str(path), "w") as container:
        video, audio = container.add_stream("libx264", 10), container.add_stream(codec, 48_000, layout="mono")
        video.height, video.width = bgr.shape[:2]
        times = np.arange(round(48_000 * (3.3 + start_s))) / 48_000
        wave = np.float32(np.sin(times * 3000) * (times > 3.1 + start_s) / 2)
        samples = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
        samples.sample_rate, samples.pts = 48_000, 0
        for tenths in (0, 1, 31, 32):
            frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
            frame.pts, frame.time_base = tenths + 10 * start_s, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux([*video.encode(), *audio.encode(samples), *audio.encode()])
    return path


def assert_keeps_pause_and_beep(path):
    with av.open(str(path)) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.1, 3.1, 3.2], abs=2e-3)
    with av.open(str(path)) as container:
        loud = [each.time for each in container.decode(audio=0) if np.abs(each.to_ndarray()).max() > 0.2]
    assert (loud[0], loud[-1]) == pytest.approx((3.1, 3.3), abs=0.05)


@pytest.mark.parametrize(
    ("name", "codec", "start_s"),
    [
        ("a.mp4", "aac", 0),
        ("a.mkv", "aac", 1),
        ("a.ts", "aac", 0),
        ("a.mov", "pcm_s16le", 0),
        ("a.mkv", "libopus", 1),
        ("a.mkv", "mp3", 0),
    ],
)
def test_a_video_made_from_another_keeps_its_pauses_and_its_sound_in_step(tmp_path, bgr, name, codec, start_s):
    source = with_a_beep(tmp_path / name, bgr, codec, start_s)
    with new_video(tmp_path / "out.mp4", source) as video:
        for raw in open_recording(str(source)):
            video.write(raw.bgr, raw.stamp_ns)
    assert_keeps_pause_and_beep(tmp_path / "out.mp4")


def test_thirty_frames_a_second_do_not_drift_and_a_clock_that_is_set_is_no_pause(tmp_path):
    with new_video(tmp_path / "a.mp4") as video:
        for n in range(92):
            video.write(np.zeros((32, 32, 3), np.uint8), n * 10**9 // 30 + (n == 91) * 10**18)
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert [frame.time for frame in container.decode(video=0)][-2:] == pytest.approx([3, 3 + 1 / 30], abs=1e-4)
        assert container.duration / 1e6 == pytest.approx(92 / 30, abs=1e-3)


def test_stereo_answers_a_photo_with_photos_and_a_video_with_its_sound(tmp_path, bgr):
    Image.fromarray(bgr[..., ::-1]).save(tmp_path / "a.heic", tile_size=128)
    inputs = tmp_path / "a.heic", with_a_beep(tmp_path / "b.mp4", bgr, "aac")
    assert not command("stereo", *inputs, "--output", tmp_path / "out")
    assert cv2.imread(str(tmp_path / "out/a_right.png")).shape == bgr.shape
    assert_keeps_pause_and_beep(tmp_path / "out/b_right.mp4")
