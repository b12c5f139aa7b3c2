"""Choosing the device, and carrying pictures to and from it."""

import os
import re
import sys

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.errors import InputError


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"there is no device `{name}`: choose auto, cpu, cuda or cuda:N")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device `{name}` was asked for, but PyTorch {torch.__version__} finds {torch.cuda.device_count()} "
            "CUDA devices: choose `cpu` or `auto`, or install a CUDA build of PyTorch and its driver"
        )
    return device


def share_cores(workers: int) -> None:
    """For stages that run side by side: threads beyond a stage's share would only fight each other."""
    if "OMP_NUM_THREADS" not in os.environ:
        share = max(1, len(os.sched_getaffinity(0)) // workers)
        torch.set_num_threads(share)
        cv2.setNumThreads(share)
    # Every tensor operation gives up Python's lock, and would wait 5 ms to get it back from a busy thread.
    sys.setswitchinterval(2e-4)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulating it is slower than float32."""
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


def in_float32(values: Tensor) -> torch.autocast:
    """Suspends mixed precision on these values' device. It would move geometry by whole pixels."""
    return torch.autocast("cuda" if values.is_cuda else "cpu", enabled=False)


def to_planes(pixels: np.ndarray, device: torch.device, shape: tuple[int, ...] | None = None) -> Tensor:
    """(H, W, 3) uint8 to (3, H, W) float from 0 to 1. Resizing to `shape` is fastest here, on the bytes."""
    if shape and tuple(shape) != pixels.shape[:2]:
        whole = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
        pixels = F.interpolate(whole, shape, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()
    return uploaded(np.stack(cv2.split(pixels)), device).float().div_(255)


def to_pixels(planes: Tensor) -> np.ndarray:
    """(3, H, W) float from 0 to 1 to (H, W, 3) uint8."""
    return cv2.merge(list(to_array(planes.mul(255).add_(0.5).clamp_(0, 255).byte())))


def uploaded(values: np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device. Through pinned memory, the host need not wait for a GPU's queued work."""
    copy = torch.from_numpy(np.array(values, order="C"))
    return (copy.pin_memory() if device.type == "cuda" else copy).to(device, non_blocking=True)


def to_array(values: Tensor) -> np.ndarray:
    return values.contiguous().cpu().numpy()
