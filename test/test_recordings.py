from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import BUILD, SMALL, camera_records, frames_of, odometry_records, write_bag

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.recordings.sources import Topics, open_recording


@pytest.fixture(scope="module")
def frames():
    return frames_of(range(104, 110))


def test_odometry_is_interpolated_at_the_images_stamp_and_carried_to_the_camera(tmp_path, frames):
    records = [*camera_records(frames[1:-1:2]), *odometry_records(frames[::2], late_ns=50_000_000)]
    read = list(open_recording(str(write_bag(tmp_path / "bag", records))))
    assert len(read) == 2
    for got, truth in zip(read, frames[1:-1:2], strict=True):
        assert np.array_equal(got.bgr, truth.bgr) and got.calibration == truth.calibration
        np.testing.assert_allclose(got.pose.odom_from_camera, truth.pose.odom_from_camera, atol=0.02)


def test_tf_alone_gives_the_pose_in_odom_and_not_in_map(tmp_path, frames):
    records = [*camera_records(frames), next(odometry_records(frames))]
    for n, raw in enumerate(frames):
        jumping = BUILD.link(raw.stamp_ns, "map", "odom", poses.rigid(np.eye(3), [9 * n, 0, 0]))
        moving = BUILD.link(raw.stamp_ns, "odom", "base_link", raw.pose.odom_from_base)
        records.append(("/tf", raw.stamp_ns + 5, BUILD.tf(jumping, moving)))
    for got, truth in zip(open_recording(str(write_bag(tmp_path / "bag", records))), frames, strict=True):
        np.testing.assert_allclose(got.pose.odom_from_camera, truth.pose.odom_from_camera, atol=1e-9)


def test_a_fixed_mount_alone_is_no_pose(tmp_path, frames):
    bag = write_bag(tmp_path / "bag", [*camera_records(frames), next(odometry_records(frames))])
    assert [raw.pose for raw in open_recording(str(bag))] == [None] * len(frames)


def test_odometry_without_a_mount_assumes_a_forward_camera(tmp_path, frames):
    bag = write_bag(tmp_path / "bag", [*camera_records(frames), *list(odometry_records(frames))[1:]])
    pose = list(open_recording(str(bag)))[-1].pose
    assert not pose.mount_is_known
    np.testing.assert_allclose(pose.odom_from_camera[:3, :3], frames[-1].pose.odom_from_camera[:3, :3], atol=1e-9)


def test_several_cameras_are_listed_unless_one_is_chosen_or_it_is_kittis(tmp_path, frames):
    dark = [replace(raw, bgr=raw.bgr // 2) for raw in frames]
    bag = str(write_bag(tmp_path / "two", [*camera_records(frames, "/front"), *camera_records(dark, "/rear")]))
    with pytest.raises(InputError, match="--image from /front/image_raw, /rear/image_raw"):
        open_recording(bag)
    assert np.array_equal(next(iter(open_recording(bag, Topics(image="rear/image_raw")))).bgr, dark[0].bgr)
    records = [*camera_records(dark, "/kitti/camera_gray_left"), *camera_records(frames, "/kitti/camera_color_left")]
    assert np.array_equal(next(iter(open_recording(str(write_bag(tmp_path / "kitti", records))))).bgr, frames[0].bgr)


def test_images_play_in_the_order_of_their_numbers(tmp_path):
    for number in (10, 9, 100):
        cv2.imwrite(str(tmp_path / f"frame{number}.PNG"), np.full((40, 40, 3), number, np.uint8))
    (tmp_path / "._frame9.png").write_bytes(b"a Mac's resource fork")
    assert [raw.bgr[0, 0, 0] for raw in open_recording(str(tmp_path))] == [9, 10, 100]


def test_a_resized_kitti_odometry_folder_is_calibrated_and_posed(tmp_path):
    folder = tmp_path / "sequences/07"
    (folder / "image_2").mkdir(parents=True)
    (tmp_path / "poses").mkdir()
    (folder / "calib.txt").write_bytes(b"P2: 707 0 601 70.7 0 707 183 0 0 0 1 0\r\n")
    (folder / "times.txt").write_text("0\n0.1\n0.25\n")
    (tmp_path / "poses/07.txt").write_text("".join(f"1 0 0 0 0 1 0 0 0 0 1 {z}\n" for z in (0, 1, 3)))
    for number in (1, 2):
        cv2.imwrite(str(folder / f"image_2/{number:06}.png"), cv2.resize(SMALL.view(0).bgr, (613, 185)))
    first, second = open_recording(str(folder))
    assert first.calibration.rectified.resized(613, 185).fx == pytest.approx(353.5)
    assert second.stamp_ns - first.stamp_ns == 150_000_000
    np.testing.assert_allclose(second.pose.from_earlier(first.pose)[:3, 3], [0, 0, -2], atol=1e-9)
    np.testing.assert_allclose(first.pose.odom_from_camera[:3, 3], [1, 0.1, 0], atol=1e-9)
