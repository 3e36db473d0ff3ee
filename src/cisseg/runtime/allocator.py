"""The C library's allocator, tuned for training. This module does not import torch."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the next step. With another C library, do nothing.

    By default it hands large blocks back to the kernel, which must then zero them in every step.
    The change lasts as long as the process, so only processes that cisseg owns make it: the
    command line and a sweep's workers. A script of your own may call it too.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
