"""Keeping the memory that one training step frees for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Tell glibc's allocator to keep freed memory for reuse.

    It would hand large blocks back at once, and each step would then fault every page in anew.
    Keeping them takes a sixth off an MLE step, and nothing off a search.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Hand freed memory back, such as a describer's, before another model is loaded."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
