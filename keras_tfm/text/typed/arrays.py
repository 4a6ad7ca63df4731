"""Operations on vectors that NumPy and a LiteRT graph both have.

The rules for typed text use nothing else, so one text of them runs live and inside an export. No
vector may be empty, since not every runtime copes with that.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's or a traced TensorFlow tensor, of int32 or bool

_CONCRETE = np.ndarray, np.generic, int, list


def _either(in_numpy: Callable[..., Array], in_graph: Callable[..., Array]) -> Callable[..., Array]:
    def operation(*arguments: Array) -> Array:
        if all(isinstance(x, _CONCRETE) for x in arguments):
            return in_numpy(*arguments)
        import tensorflow as tf

        return in_graph(tf, *arguments)

    return operation


as_int = _either(lambda x: x.astype("int32"), lambda tf, x: tf.cast(x, tf.int32))
size = _either(len, lambda tf, x: tf.size(x))
arange = _either(np.arange, lambda tf, n: tf.range(n))
full_like = _either(np.full_like, lambda tf, x, value: tf.fill(tf.shape(x), value))
take = _either(np.ndarray.take, lambda tf, table, indices: tf.gather(table, indices))
where = _either(np.where, lambda tf, *xs: tf.where(*xs))
# A tensor's own `==` loses its shape, and does not convert.
equal = _either(np.equal, lambda tf, x, y: tf.equal(x, y))
minimum = _either(np.minimum, lambda tf, x, y: tf.minimum(x, y))
maximum = _either(np.maximum, lambda tf, x, y: tf.maximum(x, y))
cumsum = _either(np.cumsum, lambda tf, x: tf.cumsum(tf.cast(x, tf.int32)))
row_sums = _either(lambda x: x.sum(-1), lambda tf, x: tf.reduce_sum(tf.cast(x, tf.int32), -1))
nonzero = _either(np.flatnonzero, lambda tf, x: tf.cast(tf.reshape(tf.where(x), [-1]), tf.int32))
concat = _either(lambda *xs: np.concatenate(xs), lambda tf, *xs: tf.concat(xs, 0))
column = _either(lambda x: x[:, None], lambda tf, x: tf.reshape(x, [-1, 1]))
interleave = _either(
    lambda *xs: np.stack(xs, 1).ravel(), lambda tf, *xs: tf.reshape(tf.stack(xs, 1), [-1])
)
# How often each number below `n` occurs.
tally = _either(
    lambda x, n: np.bincount(x, minlength=n),
    lambda tf, x, n: tf.scatter_nd(tf.reshape(x, [-1, 1]), tf.ones_like(x), tf.reshape(n, [1])),
)


def select(values: Array, mask: Array) -> Array:
    return take(values, nonzero(mask))


def sums_before(values: Array) -> Array:
    """The sum of the first 0, 1, ... and all of the values."""
    return concat([0], cumsum(values))


def pieces(table: Array, offsets: Array, lengths: Array) -> Array:
    """`table[offset : offset + length]` for each, end to end."""
    ends = cumsum(lengths)
    owners = cumsum(tally(ends, ends[-1] + 1))[:-1]
    return take(table, take(offsets + lengths - ends, owners) + arange(ends[-1]))


class Runs:
    """A vector in stretches. One begins at its start, and one wherever `opens` is true."""

    def __init__(self, opens: Array) -> None:
        opens = concat([True], opens[1:])
        bounds = nonzero(concat(opens, [True]))
        self.starts, self.ends = bounds[:-1], bounds[1:]
        self.numbers = cumsum(opens) - 1

    def spread(self, per_run: Array) -> Array:
        """Each run's value, at each of its positions."""
        return take(per_run, self.numbers)

    def totals(self, values: Array) -> Array:
        """The sum of each run."""
        sums = sums_before(values)
        return take(sums, self.ends) - take(sums, self.starts)

    # These four give a value for each position.

    def count(self, values: Array) -> Array:
        return self.spread(self.totals(values))

    def has(self, mask: Array) -> Array:
        return self.count(mask) > 0

    def so_far(self, values: Array) -> Array:
        """The sum from the run's start, up to and with the position."""
        sums = sums_before(values)
        return sums[1:] - self.spread(take(sums, self.starts))

    def to_come(self, values: Array) -> Array:
        """The sum from the position to the run's end."""
        sums = sums_before(values)
        return self.spread(take(sums, self.ends)) - sums[:-1]


class Table:
    """A number for each code point. Equal blocks are stored once, which keeps an export small."""

    _BLOCK = 64

    def __init__(self, values: np.ndarray) -> None:
        blocks = values.reshape(-1, self._BLOCK)
        used = np.flatnonzero((blocks != blocks[-1]).any(axis=1)).max(initial=-1) + 2
        numbers: dict[bytes, int] = {}
        index = [numbers.setdefault(block.tobytes(), len(numbers)) for block in blocks[:used]]
        self._index = np.array(index, "uint8" if len(numbers) <= 256 else "int16")
        self._values = np.frombuffer(b"".join(numbers), values.dtype)

    def __getitem__(self, codes: Array) -> Array:
        block = as_int(take(self._index, minimum(codes // self._BLOCK, len(self._index) - 1)))
        return as_int(take(self._values, block * self._BLOCK + codes % self._BLOCK))
