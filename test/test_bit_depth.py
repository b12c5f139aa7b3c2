"""Streams whose values do not fill their 16 bits."""

import av
import cv2
import numpy as np
import pytest
from support import BUILD, frames_of, psnr, write_bag

from fov_extrapolation_ros.inputs.pixels import Decoder
from fov_extrapolation_ros.recordings.sources import open_recording


@pytest.fixture(scope="module")
def grey():
    return frames_of([104])[0].bgr[..., 1]


def image(pixels, stamp_ns=1):
    return BUILD.image(BUILD.header(stamp_ns, "camera"), pixels.astype(np.uint16), "mono16")


def live(path, pictures):
    decode = Decoder()
    return [decode(image(each)) for each in pictures]


def from_bag(path, pictures):
    bag = write_bag(path, [("/image", n * 10**8, image(each, n * 10**8)) for n, each in enumerate(pictures, 1)])
    return [raw.bgr for raw in open_recording(str(bag))]


def from_folder(path, pictures):
    for n, each in enumerate(pictures):
        cv2.imwrite(str(path / f"{n}.png"), each.astype(np.uint16))
    return [raw.bgr for raw in open_recording(str(path))]


def from_video(path, pictures):
    with av.open(str(path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10)
        (stream.height, stream.width), stream.pix_fmt = pictures[0].shape, "gray16le"
        for each in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(each.astype(np.uint16), "gray16le")))
        container.mux(stream.encode())
    return [raw.bgr for raw in open_recording(str(path / "a.mkv"))]


RECORDED = [from_bag, from_folder, from_video]


@pytest.mark.parametrize("read", [live, *RECORDED])
def test_twelve_bits_that_start_dark_are_dark(tmp_path, grey, read):
    truths = [grey * light for light in (0.02, 0.05, 0.1, 0.2, 0.5, 1.0)]
    for bgr, truth in zip(read(tmp_path, [16 * each for each in truths]), truths, strict=True):
        assert psnr(bgr[..., 0], truth) > 45


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_eight_bits_that_were_shifted_up_tell_their_depth_in_the_dark(grey, bits):
    dark = grey // 16
    assert psnr(live(None, [dark * 2.0 ** (bits - 8)])[0][..., 0], dark) > 45


@pytest.mark.parametrize("read", RECORDED)
@pytest.mark.parametrize("bits", [10, 14])
def test_a_recording_is_right_however_long_it_stays_dark(tmp_path, grey, read, bits):
    small = cv2.resize(grey, (48, 32))
    truths = [small * 0.05] * 310 + [small * 0.8]
    got = read(tmp_path, [2 ** (bits - 8) * each for each in truths])
    assert psnr(got[0][..., 0], truths[0]) > 45 and psnr(got[-1][..., 0], truths[-1]) > 45


@pytest.mark.parametrize("read", [live, *RECORDED])
@pytest.mark.parametrize(("lowest", "band"), [(3000, 150), (7800, 600), (21000, 3000), (29300, 900)])
def test_thermal_counts_fill_the_range_and_keep_their_brightness(tmp_path, grey, read, lowest, band):
    counts = lowest + grey * (band / 255)
    counts[5, 5], counts[9, 9] = 0, 65535  # a dead pixel and a hot one
    first, drifted = (bgr[..., 0] for bgr in read(tmp_path, [counts, np.minimum(counts + band / 100, 65535)]))
    assert np.corrcoef(first.ravel(), grey.ravel())[0, 1] > 0.98 and first.std() > 0.85 * grey.std()
    assert np.abs(drifted - first.astype(int)).mean() < 6


def test_the_thermal_window_follows_a_sensor_that_warms_up(grey):
    got = live(None, [8000 + 100 * n + 2.0 * grey for n in range(20)])
    assert got[-1].std() > 0.7 * grey.std()


def test_a_blank_wall_does_not_make_a_camera_thermal(grey):
    wall = 120 + grey / 50
    assert psnr(live(None, [16.0 * grey, 16.0 * grey, 16 * wall])[-1][..., 0], wall) > 45
