"""Foxglove's messages, in Protobuf or as `foxglove_msgs`, with the fields of ROS's own."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from fov_extrapolation_ros.inputs.topics import COMPRESSED_TYPE, INFO_TYPE, POSE_TYPES, RAW_TYPE, TF_TYPES

_ROS_TYPES = {
    "RawImage": RAW_TYPE,
    "CompressedImage": COMPRESSED_TYPE,
    "CompressedVideo": COMPRESSED_TYPE,
    "CameraCalibration": INFO_TYPE,
    "PoseInFrame": POSE_TYPES[1],
    "FrameTransform": TF_TYPES[0],
    "FrameTransforms": TF_TYPES[0],
}


def ros_type(kind: str) -> str:
    """Any other type stays as it is."""
    match = re.fullmatch(r"foxglove(?:\.|_msgs/msg/)(\w+)", kind)
    return _ROS_TYPES.get(match[1], kind) if match else kind


def as_ros(kind: str, message: Any) -> Any:
    wanted = ros_type(kind)
    if wanted == kind:
        return message
    if wanted in TF_TYPES:
        return SimpleNamespace(transforms=[_link(each) for each in getattr(message, "transforms", [message])])
    header = _header(message, message.frame_id)
    if wanted in POSE_TYPES:
        return SimpleNamespace(header=header, pose=message.pose)
    if wanted == COMPRESSED_TYPE:
        return SimpleNamespace(header=header, format=message.format, data=np.frombuffer(message.data, np.uint8))
    sized = {"header": header, "width": message.width, "height": message.height}
    if wanted == RAW_TYPE:
        data = np.frombuffer(message.data, np.uint8)
        return SimpleNamespace(**sized, encoding=message.encoding, is_bigendian=0, step=message.step, data=data)
    d, k, r, p = (list(getattr(message, name if hasattr(message, name) else name.upper())) for name in "dkrp")
    matrices = {"d": d, "k": k or [0] * 9, "r": r or [0] * 9, "p": p or [0] * 12}
    whole = SimpleNamespace(width=0, height=0)
    return SimpleNamespace(**sized, **matrices, distortion_model=message.distortion_model, roi=whole)


def _header(message: Any, frame: str) -> SimpleNamespace:
    stamp = message.timestamp
    stamp = SimpleNamespace(sec=stamp.seconds, nanosec=stamp.nanos) if hasattr(stamp, "nanos") else stamp
    return SimpleNamespace(stamp=stamp, frame_id=frame)


def _link(link: Any) -> SimpleNamespace:
    return SimpleNamespace(
        header=_header(link, link.parent_frame_id), child_frame_id=link.child_frame_id, transform=link
    )
