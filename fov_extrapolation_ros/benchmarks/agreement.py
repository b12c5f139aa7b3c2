"""Compares a device's tuned path with the CPU's plain one. As a program it exits with the outputs that differ."""

import sys
from dataclasses import replace

import numpy as np

from fov_extrapolation_ros.backends.devices import choose_device, to_array
from fov_extrapolation_ros.backends.scene_model import uses_large
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.settings import Settings

# The largest mean difference allowed, as a share of the mean value.
TOLERANCES = {"wide image": 0.02, "wide depth": 0.05, "uncertainty": 0.1, "right view": 0.02, "confidence": 0.03}


def _outputs(frames: list[Frame], settings: Settings) -> dict[str, np.ndarray]:
    results = list(map(Pipeline(settings), frames))[-1]
    wide, stereo = results.aggregator, results.stereo_view
    assert wide and stereo
    depth, uncertainty, confidence = map(to_array, (1 / wide.depth_m, wide.uncertainty, stereo.confidence))
    outputs = wide.bgr, depth, uncertainty, stereo.right_bgr, confidence
    return {name: values.astype(float) for name, values in zip(TOLERANCES, outputs, strict=True)}


def differences(settings: Settings) -> dict[str, float]:
    """NaN where an output overflowed."""
    # Both must run the same network.
    scene_network = "large" if uses_large(settings, choose_device(settings.device)) else "small"
    settings = replace(settings, crop=0.5, scene_network=scene_network)
    frames = list(map(Preparation(settings), SyntheticDrive().recording(range(10, 18))))
    plain, tuned = _outputs(frames, replace(settings, device="cpu", backend="eager")), _outputs(frames, settings)
    return {name: float(np.abs(tuned[name] - plain[name]).mean() / plain[name].mean()) for name in TOLERANCES}


def faults(found: dict[str, float]) -> str:
    return ", ".join(f"{name} differs by {each:.1%}" for name, each in found.items() if not each <= TOLERANCES[name])


if __name__ == "__main__":
    sys.exit(faults(differences(Settings(device="cuda"))) or 0)
