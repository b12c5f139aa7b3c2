"""Small data sets on disk, for the tests of training and evaluation."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation
from support import SMALL, view

from fov_extrapolation_ros.networks.weights import SHIPPED, read_tensors

QUICK = ["--batch", 2, "--workers", 0, "--device", "cpu"]
FRAMES = range(38, 44)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)


def write_kitti(folder):
    day, camera = folder / "2011_09_26", SMALL.camera
    for number, index in enumerate(FRAMES):
        save(day / f"drive_sync/image_02/data/{number:010}.png", view(SMALL, index).bgr)
        save(day / f"drive_sync/image_03/data/{number:010}.png", SMALL.view(index, 0.54).bgr)
        save(day / f"drive_sync/labels/{number:010}.png", view(SMALL, index).labels)
    lines = [
        f"S_rect_0{n}: 480 144\nP_rect_0{n}: {camera.fx} 0 {camera.cx} {tx} 0 {camera.fy} {camera.cy} 0 0 0 1 0"
        for n, tx in ((2, 0), (3, -0.54 * camera.fx))
    ]
    (day / "calib_cam_to_cam.txt").write_text("\n".join(lines))
    return day.parent


def write_tum(folder, drive, indices):
    camera, lists = drive.camera, {"rgb": [], "depth": [], "groundtruth": []}
    for index in indices:
        truth, pose, seconds = drive.view(index), drive.pose(index).odom_from_camera, 1000 + index / drive.rate_hz
        save(folder / f"rgb/{index}.png", truth.bgr)
        save(folder / f"depth/{index}.png", (5000 * truth.depth_m).astype(np.uint16))
        numbers = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
        lists["rgb"].append(f"{seconds:.6f} rgb/{index}.png")
        lists["depth"].append(f"{seconds + 0.004:.6f} depth/{index}.png")
        lists["groundtruth"].append(f"{seconds:.6f} {' '.join(map(str, numbers))}")
    for name, lines in lists.items():
        (folder / f"{name}.txt").write_text("\n".join(["# timestamp and the rest", *lines]))
    (folder / "calibration.txt").write_text(f"{camera.fx} {camera.fy} {camera.cx} {camera.cy}")
    return folder


def changed_networks(folder):
    def checksum(path):
        return read_tensors(path)[1]["sha256"]

    shipped = {path.stem: checksum(path) for path in SHIPPED.glob("*.safetensors")}
    own = {path.stem: checksum(path) for path in folder.glob("*.safetensors") if path.stem != "probe"}
    assert set(shipped) - {"scene_large"} <= set(own)
    return {name for name in own if own[name] != shipped.get(name)}
