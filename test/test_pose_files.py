"""Poses from a file: beside a video or a folder, and in EuRoC's layout."""

import logging

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import command, read_bag
from video_support import packets_of

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, from_rotation_vector, invert
from fov_extrapolation_ros.recordings.pose_file import read_poses
from fov_extrapolation_ros.recordings.sources import Topics, open_recording
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.viz.video import new_video

UNIX_NS = 1403636579763555584
FRAMES_S = np.arange(6) / 20
DENSE_S = np.arange(-2, 30) / 100 + 0.003
PICTURE = np.full((48, 64, 3), 120, np.uint8)


def body(time_s, turn=0.4):
    """On a gentle curve, with z up."""
    return from_rotation_vector([0, 0, turn * time_s], [2 * time_s, turn * time_s**2, 0])


def camera(time_s):
    return body(time_s) @ from_rotation_vector([0, 0.3, 0], [0, 0, 1.2]) @ BODY_FROM_OPTICAL


def values(pose):
    return [f"{each:.9f}" for each in (*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat())]


def tum(times_s, pose=camera, start_s=0.0):
    return "".join(f"{start_s + each:.6f} {' '.join(values(pose(each)))}\n" for each in times_s)


def folder_of(path, name=lambda n: n):
    path.mkdir(parents=True)
    for n in range(len(FRAMES_S)):
        cv2.imwrite(str(path / f"{name(n)}.png"), PICTURE)
    return path


def video_of(path):
    with new_video(path) as video:
        for time_s in FRAMES_S:
            video.write(PICTURE, round(time_s * 1e9))
    return path


def read(source, odom="", image="", **settings):
    return list(open_recording(str(source), Topics(image, "", str(odom)), Settings(**settings)))


def assert_posed(got, pose=camera):
    assert np.diff([raw.stamp_ns for raw in got]) == pytest.approx(np.diff(FRAMES_S) * 1e9, abs=2e3)
    np.testing.assert_allclose([raw.pose.odom_from_camera for raw in got], list(map(pose, FRAMES_S)), atol=1e-4)


def table(header, row, delimiter=","):
    """`row` arranges a time and TUM's seven values."""
    return "\n".join([header, *(delimiter.join(map(str, row(t, values(camera(t))))) for t in FRAMES_S)])


PLAIN, NAMES = tum(FRAMES_S), "time,x,y,z,qx,qy,qz,qw"
SPELLINGS = {
    "tum": f"# ground truth trajectory of the camera in office 3\n# timestamp tx ty tz qx qy qz qw\n{PLAIN}",
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n\r\n"),
    "aligned": PLAIN.replace(" ", "   ").replace("\n", "  # good\n "),
    "tabs and decimal commas": PLAIN.replace(" ", "\t").replace(".", ","),
    "spaces and decimal commas": PLAIN.replace(".", ","),
    "semicolons": f"sep=;\nRun 3;;\n{NAMES.replace(',', ';')}\n" + PLAIN.replace(" ", ";").replace(".", ","),
    "commas and spaces": PLAIN.replace(" ", ", ").replace("\n", ",\n"),
    "quoted": table(NAMES.upper(), lambda t, v: [f'"{each}"'.replace(".", ",") for each in (t, *v)]),
    "unsorted": "".join(reversed(PLAIN.splitlines(True))),
    "w first": table("# format: t x y z qw qx qy qz", lambda t, v: [t, *v[:3], v[6], *v[3:6]], " "),
    "indexed": table(f",{NAMES},note", lambda t, v: [round(t * 20), t, *v, "fine"]),
    "units": table(
        "Time (ms),X [mm],Y [mm],Z [mm],q_x,q_y,q_z,q_w",
        lambda t, v: [t * 1e3, *(1e3 * float(each) for each in v[:3]), *v[3:]],
    ),
    "rostopic": table(
        "%time,field.header.seq,field.header.stamp [ns],field.header.frame_id,"
        + ",".join([*(f"field.pose.position.{a}" for a in "xyz"), *(f"field.pose.orientation.{a}" for a in "xyzw")]),
        lambda t, v: [7, 1, round(t * 1e9), "odom", *v],
    ),
    "nanoseconds apart": table(NAMES.replace("time", "sec,nanosec"), lambda t, v: [0, round(t * 1e9), *v]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_however_a_table_is_saved_it_gives_the_same_poses(tmp_path, name):
    (tmp_path / "poses.csv").write_bytes(SPELLINGS[name].encode())
    file = read_poses(tmp_path / "poses.csv")
    assert file.stamps_ns == pytest.approx(FRAMES_S * 1e9, abs=1)
    np.testing.assert_allclose(file.poses, list(map(camera, FRAMES_S)), atol=1e-7)


@pytest.mark.parametrize("unit_ns", [1, 10**3, 10**6])
def test_unix_time_tells_its_unit_and_keeps_its_digits(tmp_path, unit_ns):
    ticks = [(UNIX_NS + n * 10**7) // unit_ns for n in range(3)]
    (tmp_path / "poses.txt").write_text("".join(f"{each} 0 0 0 0 0 0 1\n" for each in ticks))
    assert read_poses(tmp_path / "poses.txt").stamps_ns.tolist() == [each * unit_ns for each in ticks]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Some notes.", "holds no pose"),
        (PLAIN + "0.3 1 2", "line 7 .* has 3 values"),
        (PLAIN + "0.3 1 2 3 0 0 O 1", "line 7 .* has `O` for its qz"),
        (f"{NAMES}\n" + PLAIN.replace(" ", ",").replace(".", ","), "line 2 .* has 16 values"),
        ("1 0 0 0 0 1 0 0 0 0 1 0", "has 12 values"),
        ("time,x,y,z,roll,pitch,yaw,speed\n0,1,2,3,0,0,0,1", "names no column qx, qy, qz, qw"),
        ("0 0 0 0 1 4 5 6", "quaternion of length 8.83"),
        (f"{UNIX_NS},0,0,0,1,0,0,0", "w first"),
        ("1.40364E+18 0 0 0 0 0 0 1\n" * 3, "rounded them"),
        ("0 0 0 0 0 0 0 1\n33 0 0 0 0 0 0 1", "in steps of 33"),
        (NAMES.replace("x,", "x [ft],", 1), "positions in `ft`"),
    ],
)
def test_a_doubtful_table_is_refused_by_its_cause(tmp_path, text, cause):
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path / "poses.csv")


@pytest.mark.parametrize("name", ["drive.txt", "drive.tum", "drive_poses.csv", "groundtruth.txt", "Poses.CSV"])
def test_a_file_beside_a_video_is_found(tmp_path, name):
    (tmp_path / name).write_text(tum(DENSE_S))
    (tmp_path / "other.txt").write_text(tum(DENSE_S, body))
    assert_posed(read(video_of(tmp_path / "drive.mp4")))


@pytest.mark.parametrize("times_s", [FRAMES_S, np.arange(26) / 100])
def test_a_video_takes_unix_time_if_the_poses_are_as_many_or_as_long(tmp_path, times_s):
    (tmp_path / "drive.txt").write_text(tum(times_s, start_s=1.7e9))
    assert_posed(read(video_of(tmp_path / "drive.mp4")))


@pytest.mark.parametrize("place", ["rgb/poses.txt", "rgb.tum", "trajectory.txt"])
def test_pictures_named_by_their_time_share_the_poses_clock(tmp_path, place):
    folder = folder_of(tmp_path / "rgb", lambda n: f"{1.7e9 + FRAMES_S[n]:.6f}")
    (tmp_path / place).write_text(tum(DENSE_S, start_s=1.7e9))
    assert_posed(read(folder))


def test_numbered_pictures_take_their_times_from_their_poses_or_from_fps(tmp_path):
    folder, path = folder_of(tmp_path / "rgb"), tmp_path / "mine"
    path.write_text(PLAIN)
    assert_posed(read(folder, path))
    path.write_text(tum(DENSE_S))
    assert_posed(read(folder, path, fps=20))
    with pytest.raises(InputError, match="32 poses for 6 frames that carry no times: give `fps`"):
        read(folder, path)


def test_a_bare_video_stream_takes_its_times_from_its_poses(tmp_path):
    (tmp_path / "drive.h264").write_bytes(b"".join(data for _, data in packets_of([PICTURE] * 6)))
    (tmp_path / "drive.txt").write_text(PLAIN)
    assert_posed(read(tmp_path / "drive.h264"))


def test_frame_numbers_are_not_taken_for_seconds(tmp_path):
    folder, path = folder_of(tmp_path / "rgb"), tmp_path / "mine.txt"
    path.write_text(tum(range(6), lambda n: camera(FRAMES_S[n])))
    assert_posed(read(folder, path, fps=20))
    assert np.diff([raw.stamp_ns for raw in read(folder, path)]).tolist() == [10**8] * 5
    path.write_text(tum(range(5), lambda n: camera(FRAMES_S[n])))
    with pytest.raises(InputError, match="are not theirs"):
        read(folder, path, fps=20)


@pytest.mark.parametrize(
    ("text", "cause"), [("Sunny, 12 km", "holds no pose"), (tum(np.arange(99) / 100, start_s=1.7e9), "are not theirs")]
)
def test_a_file_that_does_not_fit_is_reported_if_found_and_refused_if_named(tmp_path, caplog, text, cause):
    video = video_of(tmp_path / "drive.mp4")
    (tmp_path / "drive.txt").write_text(text)
    assert [raw.pose for raw in read(video)] == [None] * 6 and cause in caplog.text
    with pytest.raises(InputError, match=cause):
        read(video, tmp_path / "drive.txt")


def test_of_two_files_neither_is_guessed(tmp_path, caplog):
    for name in ("poses.txt", "groundtruth.txt"):
        (tmp_path / name).write_text(PLAIN)
    assert read(video_of(tmp_path / "drive.mp4"))[0].pose is None and "choose one with --odom" in caplog.text


def test_frames_whose_pose_was_lost_get_none(tmp_path, caplog):
    lines = PLAIN.splitlines()
    lines[2:4] = "0.1" + " nan" * 7, "0.15" + " 0" * 7
    (tmp_path / "drive.txt").write_text("\n".join(lines))
    assert [raw.pose is None for raw in read(video_of(tmp_path / "drive.mp4"))] == [0, 0, 1, 1, 0, 0]
    assert "no pose at the time of 2 frames" in caplog.text


@pytest.mark.parametrize("turn", [0, 0.4, -9])
@pytest.mark.parametrize("convention", ["optical", "body", "slam"])
def test_each_convention_of_axes_gives_the_same_camera(tmp_path, caplog, convention, turn):
    caplog.set_level(logging.INFO, "fov_extrapolation_ros")
    world = invert(BODY_FROM_OPTICAL) if convention == "slam" else np.eye(4)
    local = np.eye(4) if convention == "body" else BODY_FROM_OPTICAL
    (tmp_path / "drive.txt").write_text(tum(FRAMES_S, lambda t: world @ body(t, turn) @ local))
    got = read(video_of(tmp_path / "drive.mp4"))
    assert_posed(got, lambda t: body(t, turn) @ BODY_FROM_OPTICAL)
    assert got[0].pose.mount_is_known == (convention == "optical") and "taken for" in caplog.text


def test_a_comment_settles_the_axes_of_a_camera_that_slides_sideways(tmp_path):
    (tmp_path / "drive.txt").write_text("# axes: optical\n" + tum(FRAMES_S, lambda t: body(t, 0)))
    assert_posed(read(video_of(tmp_path / "drive.mp4")), lambda t: BODY_FROM_OPTICAL @ body(t, 0))


def test_convert_writes_a_files_poses_as_odometry(tmp_path):
    (tmp_path / "mine.txt").write_text(PLAIN)
    options = "--hfov", 70, "--odom", tmp_path / "mine.txt", "--output", tmp_path / "out"
    assert not command("convert", video_of(tmp_path / "drive.mp4"), *options)
    assert [each.pose.pose.position.x for each in read_bag(tmp_path / "out")["/odom"]] == pytest.approx(2 * FRAMES_S)


MOUNTS = {
    "cam0": from_rotation_vector([0, 0, 1.56], [-0.02, -0.06, 0.01]),
    "cam1": from_rotation_vector([0, 0.01, 1.56], [-0.02, 0.05, 0.01]),
    "vicon0": from_rotation_vector([2.5, 0, 1.8], [0.07, -0.03, -0.12]),
}


def write_euroc(path, sensor="state_groundtruth_estimate0"):
    stamps_ns = [UNIX_NS + round(each * 1e9) for each in FRAMES_S]
    for name in ("cam0", "cam1", sensor):
        folder, mount = path / "mav0" / name, MOUNTS.get(name, np.eye(4))
        text = f"comment: VI-Sensor (A)\nT_BS:\n  cols: 4\n  rows: 4\n  data: {mount.ravel().tolist()}\n"
        if name == sensor:
            folder.mkdir()
            lines = [
                "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
                "v_RS_R_x [m s^-1]"
            ]
            for time_s in DENSE_S:
                *position, x, y, z, w = values(camera(time_s) @ invert(MOUNTS["cam0"]) @ mount)
                lines.append(",".join([str(UNIX_NS + round(time_s * 1e9)), *position, w, x, y, z, "2.0"]))
        else:
            folder_of(folder / "data", stamps_ns.__getitem__)
            lines = ["#timestamp [ns],filename", *(f"{each},{each}.png" for each in stamps_ns)]
            text += "resolution: [64, 48]\ncamera_model: pinhole\nintrinsics: [45, 46, 32, 24] #fu, fv, cu, cv\n"
            text += "distortion_model: radial-tangential\ndistortion_coefficients: [-0.28, 0.07, 0.0002, 1.7e-05]\n"
        (folder / "data.csv").write_bytes("\r\n".join(lines).encode())
        (folder / "sensor.yaml").write_text(text)
    return path


@pytest.mark.parametrize(
    ("part", "sensor"), [("", "state_groundtruth_estimate0"), ("mav0", "vicon0"), ("mav0/cam0", "mocap0")]
)
def test_a_euroc_folder_gives_its_camera_times_and_poses(tmp_path, part, sensor):
    got = read(write_euroc(tmp_path, sensor) / part)
    assert_posed(got)
    assert got[0].stamp_ns == UNIX_NS and got[0].calibration.lens.camera == Camera(64, 48, 45, 46, 32, 24)


def test_eurocs_other_camera_and_other_poses_can_be_chosen(tmp_path):
    second = read(write_euroc(tmp_path), image="cam1")
    assert_posed(second, lambda t: camera(t) @ invert(MOUNTS["cam0"]) @ MOUNTS["cam1"])
    (tmp_path / "mine.txt").write_text(tum(DENSE_S, body, UNIX_NS / 1e9))
    assert_posed(read(tmp_path, tmp_path / "mine.txt"), lambda t: body(t) @ MOUNTS["cam0"])
    with pytest.raises(InputError, match="choose from cam0, cam1"):
        read(tmp_path, image="cam2")


def test_a_euroc_camera_without_its_description_has_no_pose(tmp_path, caplog):
    (write_euroc(tmp_path) / "mav0/cam0/sensor.yaml").unlink()
    assert [(raw.pose, raw.calibration) for raw in read(tmp_path)] == [(None, None)] * 6 and "T_BS" in caplog.text
