"""Cameras that send video packets."""

from fractions import Fraction

import av

_OPTIONS = {
    "libx264": lambda b_frames: {"x264-params": f"keyint=4:bframes={b_frames}:b-adapt=0:scenecut=0:repeat-headers=1"},
    "libx265": lambda b_frames: {
        "x265-params": f"keyint=4:bframes={b_frames}:b-adapt=0:open-gop=0:repeat-headers=1:pools=none:log-level=none"
    },
}


def packets_of(pictures, encoder="libx264", b_frames=0):
    """Each packet's bytes with its picture's index, in the order of sending. Every fourth picture is a keyframe."""
    codec = av.CodecContext.create(encoder, "w")
    (codec.height, codec.width), codec.pix_fmt, codec.time_base = pictures[0].shape[:2], "yuv420p", Fraction(1, 10)
    codec.options = {"crf": "12", "preset": "veryfast"} | _OPTIONS[encoder](b_frames)
    packets = []
    for n, bgr in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame.pts = n
        packets += codec.encode(frame)
    return [(each.pts, bytes(each)) for each in [*packets, *codec.encode()]]
