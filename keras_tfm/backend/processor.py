"""What this machine's CPU can do, found by measuring, and how to keep it busy."""

import contextlib
import ctypes
import functools
import platform
import time
from collections.abc import Iterator

from keras import ops

from keras_tfm import backend

_ROWS, _INNER, _COLUMNS = 2048, 256, 512  # like a small model's products
_LEAST_GAIN = 1.25  # Casts use up about that much.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
_MB = 2**20


@functools.cache
def operations_a_second(dtype: str) -> float:
    """In the backend's matrix product, at best."""
    x, y = ops.ones((_ROWS, _INNER), dtype), ops.ones((_INNER, _COLUMNS), dtype)
    times: list[float] = []
    while len(times) < 2 or (len(times) < 30 and sum(times[1:]) < 0.1):
        start = time.perf_counter()
        float(ops.matmul(x, y)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * _ROWS * _INNER * _COLUMNS / min(times)


def gains_from_bfloat16() -> bool:
    """A processor without it emulates it, many times slower. Only oneDNN's use of it has paid."""
    if backend.NAME != "tensorflow":
        return False
    return operations_a_second("bfloat16") > _LEAST_GAIN * operations_a_second("float32")


@contextlib.contextmanager
def keeping_memory() -> Iterator[None]:
    """A scope in which glibc keeps what a step frees, so that the next need not fault it in."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 32 * _MB)
    libc.mallopt(_TRIM_THRESHOLD, 1024 * _MB)
    libc.mallopt(_TOP_PAD, 64 * _MB)
    try:
        yield
    finally:  # to where glibc's own tuning ends up, once it has seen large arrays
        libc.mallopt(_TRIM_THRESHOLD, 64 * _MB)
        libc.mallopt(_TOP_PAD, _MB // 8)
        libc.malloc_trim(0)
