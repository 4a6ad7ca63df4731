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


def _seconds_for_a_product(dtype: str) -> float:
    x, y = ops.ones((_ROWS, _INNER), dtype), ops.ones((_INNER, _COLUMNS), dtype)
    start = time.perf_counter()
    float(ops.matmul(x, y)[0, 0])
    return time.perf_counter() - start


@functools.cache
def _best_seconds() -> dict[str, float]:
    """They take turns, since a shared machine's speed can halve from one moment to the next."""
    dtypes = ("bfloat16", "float32") if backend.NAME == "tensorflow" else ("float32",)
    rounds: list[list[float]] = []
    while len(rounds) < 2 or (len(rounds) < 60 and sum(map(sum, rounds[1:])) < 0.5):
        rounds.append(list(map(_seconds_for_a_product, dtypes)))
    return dict(zip(dtypes, map(min, zip(*rounds, strict=True)), strict=True))


def operations_a_second() -> float:
    """In the backend's float32 matrix product, at best."""
    return 2 * _ROWS * _INNER * _COLUMNS / _best_seconds()["float32"]


def gains_from_bfloat16() -> bool:
    """A processor without it emulates it, many times slower. Only oneDNN's use of it has paid."""
    if backend.NAME != "tensorflow":
        return False
    seconds = _best_seconds()
    return seconds["float32"] > _LEAST_GAIN * seconds["bfloat16"]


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
