"""How memory is managed in this project's own processes."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # mallopt's parameters


def keep_freed_memory() -> None:
    """Else glibc returns a frame's arrays to the kernel, and the next frame pays a page fault for every 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


@contextmanager
def loading() -> Iterator[None]:
    """Libraries create millions of lasting objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
