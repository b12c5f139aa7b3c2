import av
import cv2
import numpy as np
import pytest
import torch
from support import SMALL, camera_records, command, frames_of, pixels, psnr, read_bag, run_stages, view, write_bag

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.stereo import view_from_the_right
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.viz.video import new_video


@pytest.fixture(scope="module")
def stereo(device):
    return run_stages(frames_of([40]), ["stereo_view"], crop=1, device=device.type)[0].stereo_view


@pytest.mark.parametrize("baseline_m", [0.54, -0.54, 0.2])
def test_any_baseline_to_either_side_is_near_the_true_view(stereo, baseline_m):
    moved, truth = stereo.at(baseline_m), SMALL.view(40, right_m=baseline_m).bgr
    assert psnr(moved.right_bgr, truth) > psnr(view(SMALL, 40).bgr, truth) + 3
    confidence, side = to_array(moved.confidence), int(np.sign(baseline_m))
    assert confidence.min() >= 0 and confidence.max() <= 1
    assert confidence[-10:, -3:].max() == 0 if baseline_m > 0 else confidence[-10:, :3].max() == 0
    disparity = SMALL.camera.fx * abs(baseline_m) / view(SMALL, 40).depth_m[:, ::side]
    seen = view_from_the_right(torch.tensor(disparity)[None, None])[2][0, 0].numpy()[:, ::side]
    assert confidence[~seen].mean() < 0.5 * confidence[seen].mean()


def test_the_merger_doubts_the_pixels_that_are_wrong_among_those_that_the_input_shows(stereo):
    error, confidence = (
        np.abs(stereo.right_bgr / 255 - SMALL.view(40, 0.54).bgr / 255).mean(2),
        to_array(stereo.confidence),
    )
    error, confidence = error[confidence > 0], confidence[confidence > 0]
    is_doubted = confidence < np.quantile(confidence, 0.2)
    assert is_doubted.any() and error[is_doubted].mean() > 1.5 * error[~is_doubted].mean()


def test_the_refiner_brings_the_view_nearer_to_the_truth(stereo):
    truth = SMALL.view(40, 0.54).bgr
    assert psnr(stereo.right_bgr, truth) > psnr(stereo.warped_bgr, truth) + 0.05


def test_beside_depth_pose_the_disparity_is_that_of_its_depth():
    result = run_stages(frames_of(range(40, 43)), ["depth_pose", "stereo_view"])[-1]
    ratio = result.stereo_view.disparity_px * result.depth_pose.depth_m / (SMALL.camera.fx * 0.54)
    assert (ratio[ratio.isfinite()] - 1).abs().median() < 0.01


def test_no_baseline_gives_the_input(stereo):
    assert np.array_equal(stereo.at(0).right_bgr, view(SMALL, 40).bgr)


@pytest.mark.parametrize("camera", [Camera.from_hfov(640, 480, 60), Camera.from_hfov(500, 200, 95)])
def test_disparity_is_right_for_the_cameras_own_focal_length(camera):
    drive = SyntheticDrive(camera=camera)
    disparity, truth = (
        run_stages(frames_of([40], drive), ["stereo_view"], crop=1)[0].stereo_view.disparity_px,
        view(drive, 40),
    )
    road = (truth.labels == Label.ROAD) & (truth.depth_m < 20)
    assert np.median(disparity.numpy()[road] * truth.depth_m[road]) == pytest.approx(camera.fx * 0.54, rel=0.15)


def test_opencv_gets_the_published_disparity_back_from_the_published_pair(tmp_path):
    bag, topics = (
        write_bag(tmp_path / "in", camera_records(frames_of([40]))),
        ["left/image", "right/image", "disparity"],
    )
    assert not command("run", bag, "--output", tmp_path / "out", "--topics", *(f"stereo/{topic}" for topic in topics))
    got = {topic.removeprefix("/fov/stereo/"): messages[0] for topic, messages in read_bag(tmp_path / "out").items()}
    left, right, published = got["left/camera_info"], got["right/camera_info"], got["disparity"]
    assert left.header.frame_id == right.header.frame_id and left.p[3] == 0
    assert (published.f, published.t) == pytest.approx((left.p[0], -right.p[3] / right.p[0]))
    matched = (
        cv2.StereoSGBM.create(0, 48, 5, 600, 2400).compute(pixels(got["left/image"]), pixels(got["right/image"])) / 16
    )
    found = matched > 0
    assert found.mean() > 0.7 and np.median(np.abs(matched - pixels(published.image))[found]) < 0.3


def test_several_views_and_the_ways_to_look_at_them(tmp_path):
    bgr = view(SMALL, 40).bgr
    cv2.imwrite(str(tmp_path / "a.png"), bgr)
    with new_video(tmp_path / "b.mp4") as video:
        for raw in frames_of(range(40, 43)):
            video.write(raw.bgr, raw.stamp_ns)
    options = [
        "--baseline",
        0.3,
        "--baseline",
        -0.3,
        "--also",
        "anaglyph",
        "--also",
        "side-by-side",
        "--also",
        "wiggle",
    ]
    assert not command("stereo", tmp_path / "a.png", tmp_path / "b.mp4", "--output", tmp_path / "out", *options)

    def image(name):
        return cv2.imread(str(tmp_path / f"out/a_{name}.png"))

    def video(name):
        with av.open(str(tmp_path / f"out/{name}.mp4")) as file:
            return [frame.to_ndarray(format="bgr24") for frame in file.decode(video=0)]

    assert np.array_equal(image("side-by-side_+0.3m"), np.hstack([bgr, image("right_+0.3m")]))
    assert np.array_equal(image("side-by-side_-0.3m"), np.hstack([image("right_-0.3m"), bgr]))
    assert np.array_equal(image("anaglyph_+0.3m")[..., :2], image("right_+0.3m")[..., :2])
    np.testing.assert_allclose(image("anaglyph_+0.3m")[..., 2], cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), atol=1)
    wiggle = video("a_wiggle_+0.3m")
    assert psnr(wiggle[2], bgr) > 30 > psnr(wiggle[0], wiggle[4])
    assert len(video("b_anaglyph_+0.3m")) == 3 and psnr(video("b_right_+0.3m")[0], image("right_+0.3m")) > 25


ROOM = SyntheticRoom(3, Camera.from_hfov(320, 240, 70), 1.2, 15)


def shifts_of(folder, bgr, *options):
    """The disparity and the confidence that `stereo` gives a photo."""
    folder.mkdir(exist_ok=True)
    cv2.imwrite(str(folder / "a.png"), bgr)
    assert not command("stereo", folder / "a.png", "--output", folder / "out", *options)
    return np.load(folder / "out/a_disparity.npy"), cv2.imread(str(folder / "out/a_confidence.png"))[..., 0] / 255


def test_a_photo_without_metres_gets_a_baseline_that_the_eyes_can_fuse_and_says_which(tmp_path, caplog):
    disparity, confidence = shifts_of(tmp_path / "chosen", view(ROOM, 0).bgr)
    assert 0.02 < disparity.max() / 320 < 0.05 and "the eyes can fuse, about 0." in caplog.text
    assert np.corrcoef(disparity.ravel(), 1 / view(ROOM, 0).depth_m.ravel())[0, 1] > 0.9
    caplog.clear()
    (tmp_path / "a.yaml").write_text("/**:\n  ros__parameters:\n    baseline: 0.54\n")
    given, doubted = shifts_of(tmp_path / "given", view(ROOM, 0).bgr, "--config", tmp_path / "a.yaml")
    assert given.max() > 3 * disparity.max() and "fuse" not in caplog.text
    assert np.median(confidence) > 0.6 and np.median(doubted) < 0.2


def test_a_street_keeps_its_metres(tmp_path):
    truth = view(SMALL, 40)
    disparity, is_near = shifts_of(tmp_path, truth.bgr)[0], truth.depth_m < 20
    assert np.median(disparity[is_near] * truth.depth_m[is_near]) == pytest.approx(SMALL.camera.fx * 0.54, rel=0.15)
