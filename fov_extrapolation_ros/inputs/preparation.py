"""From the pixels that arrive to the camera's own pixels: rectify, scale down, crop."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs import mask
from fov_extrapolation_ros.inputs.calibration import Calibration, Lens
from fov_extrapolation_ros.inputs.calibration_file import read_calibration
from fov_extrapolation_ros.inputs.frames import Frame, Letterbox, RawFrame
from fov_extrapolation_ros.settings import Settings

MIN_SIDE_PX = 32
MAX_ASPECT = 8
_CENTRE_TOLERANCE = 0.1  # of each side, for a calibration that names no size
_log = logging.getLogger(__name__)


class Preparation:
    """For one stream."""

    def __init__(self, settings: Settings, tell: Callable[[str], object] = _log.info) -> None:
        if settings.calibration and settings.hfov:
            raise InputError("both `calibration` and `hfov` are set: give one of them")
        self._settings, self._tell = settings, tell
        self._decision = self._told = ""
        self._from_file = read_calibration(settings.calibration) if settings.calibration else None
        self._steady: Calibration | None = None
        self._painted = mask.read_mask(Path(settings.mask).expanduser()) if settings.mask else None
        self._masks: dict[str, tuple[Hashable, np.ndarray, np.ndarray]] = {}

    @property
    def needs_camera_info(self) -> bool:
        return not (self._from_file or self._settings.hfov)

    def __call__(self, raw: RawFrame) -> Frame:
        return self.cropped(self.uncropped(raw))

    def calibration_of(self, raw: RawFrame) -> Calibration:
        """For the image's own size, and with a lens only if the pixels are distorted."""
        height, width = raw.bgr.shape[:2]
        if self._settings.hfov:
            return Calibration(Camera.from_hfov(width, height, self._settings.hfov))
        calibration = self._described(raw)
        box = _placement(raw, calibration.rectified.width, calibration.rectified.height)
        if box is None:
            raise InputError(
                f"the calibration is for {calibration.rectified.width}×{calibration.rectified.height} pixels but the "
                f"image has {width}×{height}, another shape: give a calibration for this size, or set CameraInfo's roi"
            )
        calibration = calibration.resized(box.width, box.height).windowed(box.side, box.top, width, height)
        asked = self._settings.rectify
        why_not = {"auto": calibration.why_rectified, "always": "", "never": "`rectify` is never"}[asked]
        steady = Calibration(calibration.rectified, None if why_not else calibration.lens).steadied(self._steady)
        if calibration.lens:
            choice = f"taking the image as rectified already: {why_not}"
            choice = choice if why_not else f"rectifying the image ({calibration.lens.model})"
            self._decision = "; ".join(
                filter(None, [calibration.remark, choice, "the setting `rectify` overrides that"])
            )
        elif calibration.remark and steady != self._steady:
            self._decision = f"{calibration.remark}; the setting `calibration` overrides that"
        self._steady = steady
        return steady

    def _described(self, raw: RawFrame) -> Calibration:
        """The calibration as it was given, with a size."""
        calibration = self._from_file or raw.calibration
        if calibration is None:
            raise InputError(
                "the source has no calibration: give --calibration FILE or --hfov DEGREES "
                "(calibration:= or hfov:= at launch)"
            )
        if calibration.fault:
            raise InputError(f"the CameraInfo cannot be used, since {calibration.fault}")
        if all(calibration.rectified.shape):
            return calibration
        camera = calibration.rectified
        height, width = raw.bgr.shape[:2]
        sizes = [(width, height), *([(raw.letterbox.width, raw.letterbox.height)] if raw.letterbox else [])]
        sizes += [(round(width / raw.pixel_aspect), height) for width, height in sizes]
        offsets = {size: max(abs(camera.cx / size[0] - 0.5), abs(camera.cy / size[1] - 0.5)) for size in sizes}
        size = min(sizes, key=offsets.__getitem__)
        if offsets[size] > _CENTRE_TOLERANCE:
            raise InputError(
                f"{self._settings.calibration or 'the CameraInfo'} names no image size that suits its centre "
                f"({camera.cx:.0f}, {camera.cy:.0f}), and the image has {width}×{height} pixels: give the width and "
                f"height that were calibrated, about {2 * camera.cx:.0f}×{2 * camera.cy:.0f}, and any crop as `roi`"
            )
        return calibration.windowed(0, 0, *size)

    def rectified(self, raw: RawFrame) -> Frame:
        calibration, bgr, is_real = self.calibration_of(raw), raw.bgr, None
        if calibration.lens:
            columns, rows = _rectification_maps(calibration.lens, calibration.rectified)
            bgr = cv2.remap(bgr, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            is_real = _within_raw_image(calibration.lens, calibration.rectified)
        if self._decision != self._told:
            self._told = self._decision
            self._tell(self._decision)
        key = calibration, raw.letterbox
        usable = self._carried(
            "rectified", key, self._painted, lambda painted: _rectified_mask(painted, raw, calibration)
        )
        return replace(
            raw.as_frame(bgr, calibration.rectified), mask=is_real if usable is None else usable, is_real=is_real
        )

    def uncropped(self, raw: RawFrame) -> Frame:
        frame = self.rectified(raw)
        if frame.camera.height <= self._settings.max_height:
            return frame
        camera = frame.camera.with_rows(self._settings.max_height)
        size = camera.width, camera.height
        bgr = cv2.resize(frame.bgr, size, interpolation=cv2.INTER_AREA)
        return self._with_masks(
            replace(frame, bgr=bgr, camera=camera), "scaled", lambda large: mask.resized(large, *size)
        )

    def cropped(self, frame: Frame) -> Frame:
        margin = int(frame.camera.width * (1 - self._settings.crop) / 2)
        camera = frame.camera.padded(-margin)
        if min(camera.shape) < MIN_SIDE_PX or max(camera.shape) > MAX_ASPECT * min(camera.shape):
            raise InputError(
                f"the image has {camera.width}×{camera.height} pixels after cropping: give one of at least "
                f"{MIN_SIDE_PX}×{MIN_SIDE_PX}, with one side at most {MAX_ASPECT} times the other"
            )
        kept = np.s_[:, margin : margin + camera.width]
        frame = replace(frame, bgr=np.ascontiguousarray(frame.bgr[kept]), camera=camera)
        return self._with_masks(frame, "cropped", lambda whole: whole[kept])

    def _with_masks(self, frame: Frame, step: str, change: Callable[[np.ndarray], np.ndarray]) -> Frame:
        usable = self._carried(step, frame.camera.shape, frame.mask, change)
        is_real = self._carried(f"{step}, real", frame.camera.shape, frame.is_real, change)
        return replace(frame, mask=usable, is_real=is_real)

    def _carried(
        self, step: str, key: Hashable, before: np.ndarray | None, change: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray | None:
        """The mask after one step. It is computed again only when the camera changes."""
        if before is None:
            return None
        last = self._masks.get(step)
        if last is None or last[0] != key or last[1] is not before:
            after = np.array(change(before), order="C")
            after.flags.writeable = False
            self._masks[step] = last = key, before, after
        return last[2]


def _placement(raw: RawFrame, width: int, height: int) -> Letterbox | None:
    """Where the image lies in a calibration or mask of this size, which may include its bars or its stored shape."""
    bare = Letterbox(raw.bgr.shape[1], raw.bgr.shape[0], 0, 0)
    for box in filter(None, (raw.letterbox, bare)):
        if any(abs(box.width * height / (box.height * width * aspect) - 1) <= 0.03 for aspect in (1, raw.pixel_aspect)):
            return box
    return None


def _rectified_mask(painted: np.ndarray, raw: RawFrame, calibration: Calibration) -> np.ndarray:
    box = _placement(raw, painted.shape[1], painted.shape[0])
    if box is None:
        raise InputError(
            f"the mask has {painted.shape[1]}×{painted.shape[0]} pixels but the image has "
            f"{raw.bgr.shape[1]}×{raw.bgr.shape[0]}, another shape: paint it on a picture from this camera"
        )
    usable = box.picture(mask.resized(painted, box.width, box.height))
    if calibration.lens is None:
        return usable
    return mask.remapped(usable, *_rectification_maps(calibration.lens, calibration.rectified))


@lru_cache(maxsize=2)
def _within_raw_image(lens: Lens, camera: Camera) -> np.ndarray | None:
    """None if every rectified pixel is."""
    is_within = mask.remapped(np.ones(camera.shape, bool), *_rectification_maps(lens, camera))
    is_within.flags.writeable = False
    return None if is_within.all() else is_within


@lru_cache(maxsize=2)
def _rectification_maps(lens: Lens, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    counts = {"plumb_bob": (4, 5, 8), "rational_polynomial": (8, 12, 14), "equidistant": (4, 5)}
    if len(lens.distortion) not in counts.get(lens.model, ()):
        raise InputError(
            f"cannot rectify the distortion model `{lens.model}` with {len(lens.distortion)} coefficients: "
            "calibrate as plumb_bob (5), rational_polynomial (8) or equidistant (4)"
        )
    size = (camera.width, camera.height)
    arguments = lens.camera.matrix, np.array(lens.distortion), np.reshape(lens.rectification, (3, 3))
    if lens.model == "equidistant":
        return cv2.fisheye.initUndistortRectifyMap(
            arguments[0], arguments[1][:4], arguments[2], camera.matrix, size, cv2.CV_16SC2
        )
    return cv2.initUndistortRectifyMap(*arguments, camera.matrix, size, cv2.CV_16SC2)
