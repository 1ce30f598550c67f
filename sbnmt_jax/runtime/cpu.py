"""Settings of a whole process that make a CPU faster. They are for training and serving."""

import ctypes
import importlib.util
import platform

import jax

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def split(devices: int) -> None:
    """Small products keep cores busier side by side than shared out one at a time."""
    if devices > 1 and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", devices)


def keep_memory() -> None:
    """Otherwise each step or batch gets its buffers from the kernel anew, page by page.

    This works only before JAX starts its threads, so it cannot ask JAX which device it has.
    """
    accelerated = any(map(importlib.util.find_spec, ["jax_plugins", "libtpu"]))
    if not accelerated and platform.libc_ver()[0] == "glibc":
        for option, value in [(_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)]:
            ctypes.CDLL(None).mallopt(option, value)
