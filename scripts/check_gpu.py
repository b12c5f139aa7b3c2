"""Checks that CUDA gives the CPU's results, and times both. It needs neither ROS nor a network.

Run it from the clone: python -m scripts.check_gpu
"""

import statistics
import sys
import time

import numpy as np
import torch

from fov_extrapolation_ros.devices import to_array
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.recordings.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.pipeline import Pipeline

# The largest mean difference allowed, as a share of the mean value.
_TOLERANCES = {"wide image": 0.01, "wide depth": 0.03, "uncertainty": 0.05, "right view": 0.01, "confidence": 0.02}


def _outputs(frames: list[Frame], device: str) -> dict[str, np.ndarray]:
    pipeline, seconds = Pipeline(Settings(device=device, networks=False)), []
    for frame in frames:
        started = time.perf_counter()
        results = pipeline(frame)
        wide, stereo = results.aggregator, results.stereo_view
        assert wide and stereo
        maps = [to_array(each) for each in (1 / wide.depth_m, wide.uncertainty, stereo.confidence)]
        outputs = dict(zip(_TOLERANCES, (wide.bgr, *maps[:2], stereo.right_bgr, maps[2]), strict=True))
        seconds.append(time.perf_counter() - started)
    print(f"{device}: {1e3 * statistics.median(seconds[12:]):.1f} ms a frame")
    return {name: values.astype(float) for name, values in outputs.items()}


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no CUDA device: run this on a GPU machine")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    drive, prepare = SyntheticDrive(camera=Camera.from_hfov(1242, 375, 81.4)), Preparation(Settings(crop=0.5))
    frames = [prepare(drive.frame(index)) for index in range(26, 46)]
    on_cpu, on_gpu = _outputs(frames, "cpu"), _outputs(frames, "cuda")
    differences = {name: np.abs(on_gpu[name] - on_cpu[name]).mean() / on_cpu[name].mean() for name in _TOLERANCES}
    for name, difference in differences.items():
        print(f"{name:12} differs by {difference:.3%} (at most {_TOLERANCES[name]:.0%})")
    return not all(difference <= _TOLERANCES[name] for name, difference in differences.items())


if __name__ == "__main__":
    sys.exit(main())
