"""How the source language writes its words. They are kept as hashes, four bytes to a word."""

import base64
import enum
import hashlib

import numpy as np

from keras_tfm.text.typed.arrays import Array, column, equal, minimum, row_sums, size, take, where


class Form(enum.IntEnum):
    """A word's letter case."""

    UNKNOWN = 0  # or mixed
    LOWER = 1
    CAPITAL = 2
    UPPER = 3


class Use(enum.IntEnum):
    ORDINARY = 0
    OPENER = 1  # with a capital, it is likely to begin a sentence
    ABBREVIATION = 2  # whose dot ends no sentence
    MINOR = 3  # an opener that is so short and common that a title may keep it small


# These are part of the saved format.
_KEYS, _FACTS = 2**26, 16
_COLUMNS = np.arange(24, dtype="int32")  # the letters that count
_RANDOM = (np.frombuffer(hashlib.shake_128(b"words").digest(4 * 1021), "<u4") % _KEYS).astype("i4")


def keys_of(letters: Array, starts: Array, lengths: Array) -> Array:
    """A hash of each stretch of letters."""
    rows = take(letters, minimum(column(starts) + _COLUMNS, size(letters) - 1))
    parts = take(_RANDOM, (rows + 37 * _COLUMNS) % len(_RANDOM))
    return row_sums(where(column(lengths) > _COLUMNS, parts, 0)) % _KEYS


def entries_of(keys: np.ndarray, forms: np.ndarray, uses: np.ndarray) -> str:
    """As they are saved: sorted, and in base 64."""
    entries = np.sort(keys * _FACTS + uses * len(Form) + forms).astype("<i4")
    return base64.b64encode(entries.tobytes()).decode()


class Lexicon:
    """Sorted entries. A key's top bits say in which short stretch of them to look."""

    def __init__(self, saved: str) -> None:
        entries = np.frombuffer(base64.b64decode(saved), "<i4")
        self._step = _KEYS // (len(entries) // 8 + 1) + 1
        bounds = np.searchsorted(entries // _FACTS, np.arange(0, _KEYS + self._step, self._step))
        self._starts = bounds.astype("int32")
        self._window = np.arange(max(np.diff(bounds).max(), 1), dtype="int32")
        self._entries = np.pad(entries, (0, len(self._window)))

    def look_up(self, keys: Array) -> tuple[Array, Array]:
        """Each word's usual `Form`, and its `Use`."""
        near = take(self._entries, column(take(self._starts, keys // self._step)) + self._window)
        facts = row_sums(where(equal(near // _FACTS, column(keys)), near % _FACTS, 0))
        return facts % len(Form), facts // len(Form)
