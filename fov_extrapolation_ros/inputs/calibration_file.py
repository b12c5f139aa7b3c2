"""Calibration files as ROS (YAML, INI), OpenCV (YAML, XML, JSON), Kalibr and EuRoC write them."""

import difflib
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.calibration import Calibration, interpret, lens_model
from fov_extrapolation_ros.yaml_files import parse_yaml, read_text

# Each entry's spellings, compared without case, spaces and underscores.
_NAMES = {
    "image_width": ("imagewidth", "width"),
    "image_height": ("imageheight", "height"),
    "resolution": ("resolution", "imagesize", "cameraresolution"),
    "camera_matrix": ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics"),
    "camera_model": ("cameramodel",),
    "distortion_coefficients": (
        "distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distortion", "dist", "d",
    ),
    "distortion_model": ("distortionmodel",),
    "fisheye_model": ("fisheyemodel",),
    "rectification_matrix": ("rectificationmatrix", "rectification", "r"),
    "projection_matrix": ("projectionmatrix", "projection", "p"),
    "roi": ("roi",),
}  # fmt: skip
_LIKE_DISTORTION = re.compile(r"dist(?!ance)|coef|radial|tangential|^(camera)?[kpd][1-6]$")
_LARGEST_TANGENTIAL = 0.01
_FORMATS = "give a file as ROS's camera_calibration, OpenCV, Kalibr or EuRoC write it"


def read_calibration(setting: str) -> Calibration:
    """`setting` is a path, which `:cam1` may follow to choose among the cameras of a Kalibr camchain."""
    path, chosen = Path(setting), ""
    if (match := re.fullmatch(r"(.+):(cam\d+)", setting)) and not path.exists():
        path, chosen = Path(match[1]), match[2]
    content = _parse(read_text(path), path)
    try:
        return _interpret(_entries(_one_camera(content, chosen, path)))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a camera calibration that can be used: {error}") from error


def _parse(text: str, path: Path) -> dict[str, Any]:
    if text.lstrip().startswith("<"):
        try:
            storage = cv2.FileStorage(text.lstrip(), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            return dict(_from_opencv(storage.root()))
        except (cv2.error, SystemError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not XML as OpenCV's FileStorage writes it: {_FORMATS}") from error
    if re.search(r"^\s*\[image\]", text, re.MULTILINE):
        return _from_ini(text, path)
    return parse_yaml(text, path)


def _from_opencv(node: cv2.FileNode) -> Any:
    if node.isMap():
        return {name: _from_opencv(node.getNode(name)) for name in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_from_opencv(node.at(n)) for n in range(node.size())]
    return node.string() if node.isString() else None if node.isNone() else node.real()


def _from_ini(text: str, path: Path) -> dict[str, Any]:
    """ROS's INI has no `=`: numbers follow their name, on the next lines."""
    plain = re.sub(r"#.*|\[.*\]", "", text)
    pairs = re.findall(r"\b([a-z]+(?: [a-z]+)?)\s+((?:[-+.\d]\S*\s*)+)", plain, re.IGNORECASE)
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{path} describes several cameras: keep the part of the one in use")
    return {name: numbers.split() for name, numbers in pairs}


def _one_camera(content: dict[str, Any], chosen: str, path: Path) -> dict[str, Any]:
    cameras = {name: each for name, each in content.items() if re.fullmatch(r"cam\d+", str(name))}
    if not (cameras or chosen):
        return content
    if chosen not in cameras and (chosen or len(cameras) > 1):
        listed = ", ".join(f"{name} ({dict(each).get('rostopic', 'no topic')})" for name, each in cameras.items())
        raise InputError(f"{path} describes the cameras {listed or 'of no camchain'}: choose one, as in {path}:cam0")
    return dict(cameras[chosen or next(iter(cameras))])


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _entries(content: dict[str, Any]) -> dict[str, Any]:
    """Under the names of _NAMES. A key that may be a missing entry under another name is refused."""
    given = {_plain(key): key for key, value in content.items() if value is not None}
    keys = {
        name: given[found[0]] for name, words in _NAMES.items() if (found := [each for each in words if each in given])
    }
    if "camera_matrix" not in keys and "projection_matrix" not in keys:
        raise ValueError(f"it has no `camera_matrix` or `intrinsics`; {_FORMATS}")
    unknown = [word for word, key in given.items() if key not in keys.values()]
    for name in (each for each in _NAMES if each not in keys):
        suspects = difflib.get_close_matches(_plain(name), unknown, 1, 0.85)
        if name == "distortion_coefficients":
            suspects += filter(_LIKE_DISTORTION.search, unknown)
        if suspects:
            raise ValueError(f"the key `{given[suspects[0]]}` is unknown; if it is the `{name}`, name it so")
    if "translation" in given or "t" in given:  # of a stereo pair, whose `R` is the rotation between the two
        keys = {name: key for name, key in keys.items() if _plain(key) != "r"}
    return {name: content[key] for name, key in keys.items()}


def _numbers(entries: dict[str, Any], name: str, default: Any, *counts: int) -> np.ndarray:
    entry = entries.get(name, default)
    try:
        values = np.array(entry["data"] if isinstance(entry, dict) else entry, float).ravel()
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"its `{name}` is not a list of numbers with decimal points") from None
    if not np.isfinite(values).all():
        raise ValueError(f"its `{name}` has a value that is missing, NaN or infinite")
    if len(values) not in counts:
        raise ValueError(f"its `{name}` has {len(values)} values: give {' or '.join(map(str, counts))}")
    return values


def _interpret(entries: dict[str, Any]) -> Calibration:
    if lens_model(str(entries.get("camera_model", "")), 0):  # where Melodic names the distortion model
        entries = {"distortion_model": entries["camera_model"]} | entries
    elif _plain(entries.get("camera_model", "pinhole")) != "pinhole":
        raise ValueError(
            f"its camera model is `{entries['camera_model']}`: calibrate as pinhole, radtan or equidistant"
        )
    size = _numbers(entries, "resolution", [0, 0], 2)
    width, height = (
        int(_numbers(entries, name, side, 1)[0])
        for name, side in zip(("image_width", "image_height"), size, strict=True)
    )
    if min(width, height) < 0 or bool(width) != bool(height):
        raise ValueError(f"its size is {width}×{height}: give `image_width` and `image_height`")
    k = _numbers(entries, "camera_matrix", np.zeros(9), 9, 4)
    if len(k) == 4:  # Kalibr's and EuRoC's fu, fv, cu, cv
        k = np.array([k[0], 0, k[2], 0, k[1], k[3], 0, 0, 1])
    d = _numbers(entries, "distortion_coefficients", [], *range(15))
    r, p = _numbers(entries, "rectification_matrix", np.eye(3), 9), _numbers(entries, "projection_matrix", [0] * 12, 12)
    calibration = interpret(width, height, k, d, r, p, _distortion_model(entries, d))
    if calibration is None:
        raise ValueError("it holds no focal length in pixels")
    if calibration.fault:
        raise ValueError(calibration.fault)
    if isinstance(roi := entries.get("roi"), dict) and roi.get("width") and roi.get("height"):
        return calibration.windowed(*(int(roi.get(name, 0)) for name in ("x_offset", "y_offset", "width", "height")))
    return calibration


def _distortion_model(entries: dict[str, Any], d: np.ndarray) -> str:
    if "distortion_model" in entries:
        named = _plain(entries["distortion_model"])
        model = lens_model(named, len(d))
        if not model and (d.any() or not len(d)) and named:
            raise ValueError(
                f"its distortion model is `{entries['distortion_model']}`: calibrate as plumb_bob (radtan), "
                "rational_polynomial or equidistant"
            )
    elif "fisheye_model" in entries:
        model = "equidistant" if entries["fisheye_model"] else ""
    elif len(d) == 4 and np.abs(d[2:]).max() > _LARGEST_TANGENTIAL:
        raise ValueError("its four coefficients may be a fisheye's: add `distortion_model`, equidistant or plumb_bob")
    else:
        model = ""
    return model or lens_model("plumb_bob", len(d))
