"""One camera, as each tool writes it."""

import json

import cv2
import numpy as np
import pytest

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.calibration_file import read_calibration
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.settings import Settings

CAMERA, D = Camera(640, 480, 450.5, 452.25, 322.0, 236.5), (-0.28, 0.07, 0.0002, 2e-05)
KALIBR = """cam0:
  cam_overlaps: []
  camera_model: pinhole
  distortion_coeffs: [-0.28, 0.07, 0.0002, 2e-05]
  distortion_model: radtan
  intrinsics: [450.5, 452.25, 322.0, 236.5]
  resolution: [640, 480]
  rostopic: /left/image_raw
"""
EUROC = """# General sensor definitions.
sensor_type: camera
T_BS: {cols: 4, rows: 4, data: [0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]}
rate_hz: 20
resolution: [640, 480]
camera_model: pinhole
intrinsics: [450.5, 452.25, 322.0, 236.5] #fu, fv, cu, cv
distortion_model: radial-tangential
distortion_coefficients: [-0.28, 0.07, 0.0002, 2.0e-05]
"""
INI = """# oST version 5.0 parameters

[image]

width
640

height
480

[narrow_stereo]

camera matrix
450.5 0.000000 322.0
0.000000 452.25 236.5
0.000000 0.000000 1.000000

distortion
-0.28 0.07 0.0002 2e-05 0.000000

rectification
1 0 0
0 1 0
0 0 1

projection
450.5 0 322.0 0
0 452.25 236.5 0
0 0 1 0
"""
ROS = """image_width: 640
image_height: 480
camera_name: front
camera_matrix: {rows: 3, cols: 3, data: [450.5, 0., 322., 0., 452.25, 236.5, 0., 0., 1.]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.28, 0.07, 0.0002, 2e-05, 0]}
"""
ECHO = """header: {stamp: {sec: 1, nanosec: 0}, frame_id: camera}
height: 480
width: 640
distortion_model: plumb_bob
d: [-0.28, 0.07, 0.0002, 2.0e-05, 0.0]
k: [450.5, 0, 322, 0, 452.25, 236.5, 0, 0, 1]
roi: {x_offset: 0, y_offset: 0, height: 0, width: 0}
---
"""
TEXTS = {"ros": ROS, "ini": INI, "kalibr": KALIBR, "euroc": EUROC, "vins": f"%YAML:1.0\n{EUROC}", "echo": ECHO}


def assert_is_the_camera(setting, model="plumb_bob", size=(480, 640)):
    raw = RawFrame(1, "", np.zeros((*size, 3), np.uint8), None)
    found = Preparation(Settings(calibration=str(setting))).calibration_of(raw)
    assert found.rectified == found.lens.camera == CAMERA
    assert (found.lens.model, found.lens.distortion[:4]) == (model, D)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TEXTS)
def test_each_format_gives_the_same_camera(tmp_path, name, encoding):
    (tmp_path / "camera").write_text(TEXTS[name], encoding, newline="\r\n")
    assert_is_the_camera(tmp_path / "camera")


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("is_fisheye", [0, 1])
def test_files_that_opencv_wrote(tmp_path, suffix, is_fisheye):
    storage = cv2.FileStorage(str(tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    entries = {"calibration_time": "Mon 12:30:01", "image_width": 640, "image_height": 480, "board_width": 9}
    entries |= {"fisheye_model": is_fisheye, "camera_matrix": CAMERA.matrix, "avg_reprojection_error": 0.3}
    for name, value in (entries | {"distortion_coefficients": np.c_[[*D, 0][: 5 - is_fisheye]]}).items():
        storage.write(name, value)
    storage.release()
    assert_is_the_camera(tmp_path / f"camera.{suffix}", "equidistant" if is_fisheye else "plumb_bob")


def test_a_file_without_a_size_serves_only_the_size_that_its_centre_suits(tmp_path):
    (tmp_path / "camera.json").write_text(json.dumps({"cameraMatrix": CAMERA.matrix.tolist(), "distCoeffs": [D]}))
    assert_is_the_camera(tmp_path / "camera.json")
    with pytest.raises(InputError, match="names no image size"):
        assert_is_the_camera(tmp_path / "camera.json", size=(960, 1280))


def test_one_camera_of_a_camchain_is_chosen_by_name(tmp_path):
    second = KALIBR.replace("cam0", "cam1").replace("radtan", "equidistant").replace("left", "right")
    (tmp_path / "camchain.yaml").write_text(KALIBR + second)
    assert_is_the_camera(tmp_path / "camchain.yaml:cam1", "equidistant")
    with pytest.raises(InputError, match=r"cam1 \(/right/image_raw\): choose one, as in .*camchain.yaml:cam0"):
        read_calibration(str(tmp_path / "camchain.yaml"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS.replace("distortion_coefficients", "lens_coefs"), "key `lens_coefs` is unknown"),
        (ROS.replace("distortion_coefficients", "disortion_coeficients"), "key `disortion_coeficients`"),
        (ROS.replace("distortion_model", "distortion_modle"), "key `distortion_modle`"),
        (ROS[: ROS.index("distortion")] + "k1: -0.28", "key `k1`"),
        (ROS.replace("0., 322., 0., 452.25, 236.5, 0., 0.,", "0, 0, 0, 452.25, 0, 322, 236.5,"), "transposed"),
        (ROS.replace("450.5", "450,5"), "`camera_matrix` has 10 values"),
        (ROS.replace("450.5", "0.7").replace("452.25", "0.9"), "no focal length in pixels"),
        (ROS.replace("image_height: 480", ""), "size is 640×0"),
        (KALIBR.replace("pinhole", "omni"), "camera model is `omni`"),
        (KALIBR.replace("radtan", "fov"), "distortion model is `fov`"),
        (KALIBR.replace("distortion_model: radtan", "").replace("0.0002", "0.05"), "may be a fisheye's"),
        (INI + INI, "several cameras"),
        ("<launch></launch>", "not XML as OpenCV"),
        ("cam0: 3\ncam1: 4", "not a camera calibration"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_calibration(str(tmp_path / "camera.yaml"))


@pytest.mark.parametrize(("name", "model"), [("plumb_bob", "plumb_bob"), ("fisheye", "equidistant")])
def test_melodics_file_names_the_distortion_as_the_camera_model(tmp_path, name, model):
    text = ROS.replace("distortion_model: plumb_bob", f"camera_model: {name}")
    (tmp_path / "ost.yaml").write_text(text.replace("2e-05, 0]", "2e-05]") if name == "fisheye" else text)
    assert_is_the_camera(tmp_path / "ost.yaml", model)
