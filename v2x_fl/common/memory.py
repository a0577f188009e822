"""How the C library's allocator treats large arrays. Only processes of our own are retuned."""

import ctypes
import platform

# The same settings as `reuse_freed_memory`, for a process that is about to be started.
REUSING_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and the next one faults every page in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """Hand what is free back to the system. It changes no setting."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
