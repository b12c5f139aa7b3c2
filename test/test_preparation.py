"""From a CameraInfo, a mask and raw pixels to the frame that the stages take."""

import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import BUILD, SMALL, frames_of, psnr, run_stages

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.calibration import Calibration, Lens, from_camera_info
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.letterbox import Bars
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.settings import Settings

HEADER = BUILD.header(1, "camera")
UNTURNED = tuple(np.eye(3).ravel())


@pytest.fixture(scope="module")
def frames():
    return frames_of(range(104, 112))


def prepared(info, bgr, topic="/image_raw", **settings):
    return Preparation(Settings(**settings))(RawFrame(1, "", bgr, from_camera_info(info, topic)))


def test_p_or_k_alone_binning_and_roi_give_the_right_camera(frames):
    info, bgr, camera = BUILD.camera_info(HEADER, SMALL.camera), frames[0].bgr, SMALL.camera
    for variant in (replace(info, k=np.zeros(9)), replace(info, p=np.zeros(12)), replace(info, width=0, height=0)):
        assert prepared(variant, bgr).camera == camera
    window = replace(info, binning_x=2, binning_y=2, roi=replace(BUILD.region(200, 100), x_offset=40, y_offset=20))
    assert prepared(window, bgr[20:120:2, 40:240:2]).camera == Camera(100, 50, camera.fx / 2, camera.fy / 2, 99.5, 25.5)
    assert prepared(info, cv2.resize(bgr, (1920, 576))).camera.matrix == pytest.approx(camera.with_rows(480).matrix)
    with pytest.raises(InputError, match="is for 480×144 pixels but the image has 200×144"):
        prepared(info, bgr[:, :200])


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("plumb_bob", (-0.15, 0.03, 0.001, 0, 0)),
        ("rational_polynomial", (0.1, 0, 0, 0, 0, 0.3, 0, 0)),
        ("equidistant", (0.05, 0, 0, 0)),
    ],
)
def test_a_distorted_image_is_rectified_once(frames, model, distortion, caplog):
    caplog.set_level(logging.INFO, "fov_extrapolation_ros")
    matrix, truth = SMALL.camera.matrix, frames[0].bgr
    grid = np.mgrid[:480, :144].T.reshape(-1, 1, 2).astype(np.float32)
    undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    bent = cv2.remap(
        truth, undistort(grid, matrix, np.array(distortion), P=matrix).reshape(144, 480, 2), None, cv2.INTER_CUBIC
    )
    info = BUILD.camera_info(HEADER, SMALL.camera, lens=Lens(SMALL.camera, model, distortion, UNTURNED))
    assert psnr(prepared(info, bent).bgr[4:-4, 4:-4], truth[4:-4, 4:-4]) > 30 > 20 > psnr(bent, truth)
    assert f"rectifying the image ({model})" in caplog.text
    assert np.array_equal(prepared(info, truth, "/image_rect_color").bgr, truth)
    assert np.array_equal(prepared(info, truth, rectify="never").bgr, truth)


def test_kitti2bags_rectified_image_raw_is_left_alone(frames, caplog):
    caplog.set_level(logging.INFO, "fov_extrapolation_ros")
    camera, bgr = Camera(1242, 375, 721.5, 721.5, 609.6, 172.9), cv2.resize(frames[0].bgr, (1242, 375))
    lens = Lens(Camera(1242, 375, 959.8, 956.9, 696.0, 224.2), "plumb_bob", (-0.37, 0.2, 0, 0, -0.07), UNTURNED)
    info = BUILD.camera_info(HEADER, camera, -0.06, lens)
    assert np.array_equal(prepared(info, bgr).bgr, bgr) and prepared(info, bgr).camera == camera
    assert "as in KITTI's bags" in caplog.text
    assert not np.array_equal(prepared(info, bgr, rectify="always").bgr, bgr)


def test_a_simulators_stale_p_gives_way_to_k_and_a_stale_k_to_p(frames, caplog):
    caplog.set_level(logging.INFO, "fov_extrapolation_ros")
    info, bgr = BUILD.camera_info(HEADER, SMALL.camera), frames[0].bgr
    for stale in (Camera(480, 144, 277, 277, 160, 120), replace(SMALL.camera, fx=230, fy=230)):
        assert prepared(replace(info, p=BUILD.camera_info(HEADER, stale).p), bgr, "/image_rect").camera == SMALL.camera
    assert "using K" in caplog.text
    for k in (Camera(960, 288, 560, 560, 480, 144).matrix, np.eye(3), SMALL.camera.matrix.T):
        assert prepared(replace(info, k=k.ravel()), bgr).camera == SMALL.camera


def test_a_transposed_k_is_refused_unless_a_setting_replaces_it(frames):
    info = replace(BUILD.camera_info(HEADER, SMALL.camera), k=SMALL.camera.matrix.T.ravel(), p=np.zeros(12))
    with pytest.raises(InputError, match="transposed"):
        prepared(info, frames[0].bgr)
    assert prepared(info, frames[0].bgr, hfov=81).camera == SMALL.camera


@pytest.mark.parametrize("factor", [4, 2, 0.5])
def test_matrices_of_another_size_serve_that_size_and_no_other(frames, factor):
    size = round(480 * factor), round(144 * factor)
    info = replace(BUILD.camera_info(HEADER, SMALL.camera), width=size[0], height=size[1])
    assert prepared(info, frames[0].bgr).camera == SMALL.camera
    with pytest.raises(InputError, match=r"no image size that suits its centre .* about 479×14"):
        prepared(info, cv2.resize(frames[0].bgr, size))


def test_a_centre_far_to_one_side_is_kept_and_reported(frames, caplog):
    caplog.set_level(logging.INFO, "fov_extrapolation_ros")
    camera = replace(SMALL.camera, cx=60)
    assert prepared(BUILD.camera_info(HEADER, camera), frames[0].bgr).camera == camera
    assert "right only for a cropped image" in caplog.text


def test_a_wavering_camera_is_held_and_a_zoom_is_followed(frames):
    prepare, camera = Preparation(Settings()), SMALL.camera

    def seen(px):
        changed = replace(camera, fx=camera.fx + px, fy=camera.fy + px, cx=camera.cx - px)
        return prepare(replace(frames[0], calibration=Calibration(changed))).camera

    assert len({seen(px) for px in (0.4, -0.5, 0.01, 0.9)}) == 1
    assert seen(9).fx == camera.fx + 9


def bonnet(scale=1):
    """White, with a black ellipse at the bottom."""
    white = np.full((144 * scale, 480 * scale), 255, np.uint8)
    return cv2.ellipse(white, (200 * scale, 144 * scale), (170 * scale, 40 * scale), 0, 0, 360, 0, -1)


PAINTED = {
    "grey.png": bonnet,
    "large.jpg": lambda: bonnet(3),
    "zero_and_one.png": lambda: bonnet() // 255,
    "sixteen.png": lambda: bonnet() * np.uint16(257),
    "red.png": lambda: np.dstack([bonnet(), bonnet(), np.full_like(bonnet(), 255)]),
    "layer.png": lambda: np.dstack([np.zeros((144, 480, 3), np.uint8), ~bonnet()]),
}


@pytest.mark.parametrize("name", PAINTED)
def test_a_mask_follows_the_pixels_through_rectifying_scaling_and_cropping(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), PAINTED[name]())
    lens = Lens(SMALL.camera, "plumb_bob", (-0.2, 0, 0, 0, 0), UNTURNED)
    raw = RawFrame(1, "", np.dstack([bonnet()] * 3), Calibration(SMALL.camera, lens))
    prepare = Preparation(Settings(mask=str(tmp_path / name), crop=0.5, max_height=100))
    frame = prepare(raw)
    assert frame.mask.dtype == bool and frame.mask.shape == frame.camera.shape and prepare(raw).mask is frame.mask
    assert 0.1 < 1 - frame.mask.mean() < 0.4
    assert np.mean(frame.mask != (frame.bgr[..., 0] == 255)) < 0.01 and frame.bgr[frame.mask].min() > 200
    assert Preparation(Settings())(raw).mask is None


def test_a_mask_may_include_the_black_bars(tmp_path, frames):
    cv2.imwrite(str(tmp_path / "mask.png"), np.pad(bonnet(), ((40, 40), (0, 0))))
    raw = Bars().cut(replace(frames[0], bgr=np.pad(frames[0].bgr, ((40, 40), (0, 0), (0, 0)))))
    assert np.array_equal(Preparation(Settings(mask=str(tmp_path / "mask.png")))(raw).mask, bonnet() > 0)


@pytest.mark.parametrize(
    ("paint", "cause"),
    [
        (lambda _: ~bonnet(), "hides the centre"),
        (lambda _: 0 * bonnet(), "hides the centre and 100%"),
        (lambda _: bonnet()[:, :300], "300×144 pixels but the image has 480×144"),
        (lambda bgr: bgr * (bonnet()[..., None] // 255), "like a photo"),
        (lambda _: np.dstack([~bonnet()] * 4), "only white and transparent"),
    ],
)
def test_a_mask_that_cannot_be_meant_so_is_refused(tmp_path, frames, paint, cause):
    cv2.imwrite(str(tmp_path / "mask.png"), paint(frames[0].bgr))
    with pytest.raises(InputError, match=cause):
        Preparation(Settings(mask=str(tmp_path / "mask.png")))(frames[0])


@pytest.mark.parametrize("distortion", [0.3, -0.1])
def test_the_border_that_rectifying_repeats_never_passes_for_an_observation(distortion):
    lens = Lens(SMALL.camera, "plumb_bob", (distortion, 0, 0, 0, 0), UNTURNED)
    frames = [
        replace(raw, calibration=Calibration(SMALL.camera, lens), bgr=raw.bgr.copy())
        for raw in frames_of(range(40, 44))
    ]
    for raw in frames:  # the outermost pixels are all that is repeated
        raw.bgr[[0, -1]] = raw.bgr[:, [0, -1]] = 255, 0, 255

    def is_repeated(bgr):
        return cv2.erode(cv2.inRange(bgr, (230, 0, 230), (255, 25, 255)), np.ones((3, 3))) > 0

    for results in run_stages(frames, ["aggregator", "stereo_view"], crop=1, max_height=120):
        wide, stereo = results.aggregator, results.stereo_view
        if distortion < 0:
            assert wide.frame.mask is None and (wide.source == Source.OBSERVED).sum() == wide.frame.bgr[..., 0].size
            continue
        repeated, around = is_repeated(wide.bgr), wide.around
        assert repeated.sum() > 50 and (wide.source[repeated] == Source.IMAGINED).float().mean() > 0.98
        assert (wide.source[repeated] != Source.OBSERVED).all() and (wide.uncertainty[repeated] > 0).all()
        assert (around.source[is_repeated(around.bgr)] == Source.IMAGINED).all()
        assert results.depth_pose.depth_m[is_repeated(wide.frame.bgr)].isnan().all()
        assert stereo.confidence[is_repeated(stereo.warped_bgr)].max() == 0 < stereo.confidence.median()


@pytest.mark.parametrize("shape", [(40, 400), (400, 40)])
def test_a_sliver_of_a_picture_is_refused(shape):
    with pytest.raises(InputError, match="one side at most 8 times the other"):
        Preparation(Settings(hfov=60.0))(RawFrame(1, "", np.zeros((*shape, 3), np.uint8), None))
