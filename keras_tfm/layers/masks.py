"""Which queries may attend to which keys. True always means "may attend"."""

import functools
from typing import NamedTuple

import keras
from keras import ops

from keras_tfm.backend import Shape, Tensor
from keras_tfm.backend.checks import sizes_agree


def all_of(*masks: Tensor | None) -> Tensor | None:
    """The conjunction of the masks that are given."""
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(ops.logical_and, given) if given else None


def _as_boolean(name: str, mask: Tensor) -> Tensor:
    if keras.backend.is_float_dtype(mask.dtype):
        raise ValueError(
            f"`{name}` must be boolean or 0/1 integers, where True means 'may attend'; got "
            f"{ops.dtype(mask)}. Additive floats belong in `attention_bias`."
        )
    return ops.cast(mask, "bool")


def _check_per_token(name: str, x: Tensor, sequence: Tensor) -> None:
    if not hasattr(x, "shape"):
        raise ValueError(f"`{name}` must be an array or a tensor; got {type(x).__name__}.")
    batch, length = sequence.shape[0], sequence.shape[-2]
    shape = tuple(x.shape)
    if len(shape) != 2 or not (
        (shape[0] == 1 or sizes_agree(shape[0], batch)) and sizes_agree(shape[1], length)
    ):
        raise ValueError(
            f"`{name}` must have shape [batch, length] = {batch, length}; got {shape}."
        )


def padding_of(sequence: Tensor, **masks: Tensor | None) -> Tensor | None:
    """Checks the `[batch, length]` masks of one sequence and combines them."""
    given = {name: mask for name, mask in masks.items() if mask is not None}
    for name, mask in given.items():
        _check_per_token(name, mask, sequence)
    return all_of(*(_as_boolean(name, mask) for name, mask in given.items()))


def _per_score(name: str, x: Tensor | None, scores_shape: Shape) -> Tensor | None:
    """Checks a mask or bias against `[batch, heads, queries, keys]` and gives it that rank."""
    if x is None:
        return None
    shape = tuple(x.shape)
    full = (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape
    if len(full) != 4 or not all(
        size == 1 or sizes_agree(size, wanted)
        for size, wanted in zip(full, scores_shape, strict=True)
    ):
        hint = " Rank 2 is ambiguous: use x[:, None, :] for padding, or x[None] for one pattern."
        raise ValueError(
            f"`{name}` must have shape [batch, queries, keys] or [batch, heads, queries, keys] "
            f"= {tuple(scores_shape)}, where an axis of 1 broadcasts; got {shape}."
            + (hint if len(shape) == 2 else "")
        )
    return ops.expand_dims(x, 1) if len(shape) == 3 else x


def explicit_mask(mask: Tensor | None, scores_shape: Shape) -> Tensor | None:
    """A caller's `attention_mask`, checked, as booleans of rank 4."""
    mask = _per_score("attention_mask", mask, scores_shape)
    return None if mask is None else _as_boolean("attention_mask", mask)


def additive_bias(bias: Tensor | None, scores_shape: Shape) -> Tensor | None:
    """A caller's `attention_bias`, checked, with rank 4."""
    bias = _per_score("attention_bias", bias, scores_shape)
    if bias is not None and not keras.backend.is_float_dtype(bias.dtype):
        raise ValueError(
            f"`attention_bias` must be floats; got {ops.dtype(bias)}. "
            "A mask belongs in `attention_mask`."
        )
    return bias


def segment_pair(
    query: Tensor, key: Tensor, query_segments: Tensor | None, key_segments: Tensor | None
) -> tuple[Tensor, Tensor] | None:
    """Checks the segment ids of both sides."""
    if query_segments is None and key_segments is None:
        return None
    if query_segments is None or key_segments is None:
        raise ValueError("Segment ids are needed for both the queries and the keys; got one side.")
    _check_per_token("query_segment_ids", query_segments, query)
    _check_per_token("key_segment_ids", key_segments, key)
    return query_segments, key_segments


def end_of(real: Tensor | None, length: Tensor) -> Tensor:
    """One past each row's last real position."""
    if real is None:
        return length
    return ops.max(ops.where(real, positions_from(1, length), 0), axis=1, keepdims=True)


def positions_from(first: Tensor, count: Tensor) -> Tensor:
    """`[batch or 1, count]`, for a `first` that is a scalar or `[batch, 1]`."""
    return ops.expand_dims(ops.arange(count, dtype="int32"), 0) + first


def positions_after_padding(real: Tensor, extra: int = 0) -> Tensor:
    """Positions that count from each row's first real one, and go on for `extra` past its end."""
    length = ops.shape(real)[1]
    first = ops.min(ops.where(real, positions_from(0, length), length), axis=1, keepdims=True)
    return ops.maximum(positions_from(0, length + extra) - first, 0)


class AttentionMask(NamedTuple):
    """The parts of a mask, kept apart so that a long input never needs the whole square."""

    real_queries: Tensor | None = None  # [batch, queries]
    real_keys: Tensor | None = None  # [batch, keys]
    segments: tuple[Tensor, Tensor] | None = None  # [batch, queries], [batch, keys]
    explicit: Tensor | None = None  # [batch, heads, queries, keys]
    causal_offset: Tensor | None = None  # from `query_offset`; None may look ahead

    @property
    def is_at_most_causal(self) -> bool:
        return all(part is None for part in self[:-1])

    @property
    def is_at_most_padding(self) -> bool:
        return all(part is None for part in self[2:])

    def for_every_query(self) -> "AttentionMask":
        """The mask as if no query were padding. Padding alone is then one row, and no square."""
        return self._replace(real_queries=None)

    def keys_in_use(self) -> Tensor | None:
        """`[batch, keys]`: False for padding, also where only `explicit` marks it."""
        if self.explicit is None:
            return self.real_keys
        return all_of(self.real_keys, ops.any(self.explicit, axis=(1, 2)))

    def query_offset(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The key at which the first query stands, so that the last real ones of both sides meet.

        It is `[batch, 1]` where padding may move it. Sides of one length are one sequence, and so
        stay aligned, if only one has a mask or if that of the keys hides more.
        """
        is_padding = self.explicit is not None and tuple(self.explicit.shape[1:3]) == (1, 1)
        sides = self.real_queries, self.keys_in_use() if is_padding else self.real_keys
        given = [real for real in sides if real is not None]
        if not given or (len(given) == 1 and (queries == keys) is True):
            return keys - queries
        is_one_sequence = ops.equal(queries, keys)
        if len(given) == 2:
            counts = (ops.sum(ops.cast(real, "int32"), axis=1, keepdims=True) for real in given)
            is_one_sequence = ops.logical_and(is_one_sequence, ops.greater(*counts))
        return ops.where(is_one_sequence, 0, end_of(sides[1], keys) - end_of(sides[0], queries))

    def dense(
        self, queries: Tensor, keys: Tensor, rows: Tensor | None = None, columns: int | None = None
    ) -> Tensor | None:
        """The mask with the rank of the scores: whole, or some `rows` of its first `columns`."""

        def of_rows(x: Tensor, axis: int) -> Tensor:
            return x if rows is None or x.shape[axis] == 1 else ops.take(x, rows, axis=axis)

        def down(x: Tensor) -> Tensor:
            return ops.expand_dims(of_rows(x, 1), (1, 3))

        def across(x: Tensor) -> Tensor:
            return ops.expand_dims(x if columns is None else x[:, :columns], (1, 2))

        parts = []
        if self.real_keys is not None:
            parts.append(across(self.real_keys))
        if self.real_queries is not None:
            parts.append(down(self.real_queries))
        if self.segments is not None:
            parts.append(ops.equal(down(self.segments[0]), across(self.segments[1])))
        if self.explicit is not None:
            explicit = of_rows(self.explicit, 2)
            parts.append(explicit if columns is None else explicit[:, :, :, :columns])
        if self.causal_offset is not None:
            at = positions_from(self.causal_offset, queries)
            parts.append(down(at) >= across(positions_from(0, keys)))
        return all_of(*parts)


class _MaskReader(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__(autocast=False, name="mask_reader")
        self.supports_masking = True

    def call(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Tensor, previous_mask: Tensor | None = None) -> None:
        return None


def keras_mask_of(x: Tensor) -> Tensor | None:
    """The mask that Keras has attached to `x`. Its public API shows that only to a layer."""
    return next(iter(_MaskReader()(x)), None)
