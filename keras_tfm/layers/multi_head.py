"""Multi-head attention (section 3.2.2)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Shape, Tensor
from keras_tfm.backend.checks import check_sequence_shape
from keras_tfm.checks import check_count
from keras_tfm.kernels.products import project, project_each, reshaped
from keras_tfm.layers.attention import Attention
from keras_tfm.layers.cache import KeyValues, OpenCache
from keras_tfm.layers.dense import Dense, DenseOptions
from keras_tfm.layers.masks import positions_from
from keras_tfm.layers.positions import rotate


@keras.saving.register_keras_serializable("keras_tfm")
class MultiHeadAttention(Attention):
    """Concat(head_1, ..., head_h) W^O, where head_i = Attention(Q W_i^Q, K W_i^K, V W_i^V).

    Args:
        num_heads: The paper's h.
        key_dim: Each head's query and key width. None is the query's width over `num_heads`.
        value_dim: Each head's value width. None is `key_dim`.
        dropout: The share of attention weights to drop in training.
        scale: What the scores are multiplied by. None is 1/sqrt(key_dim), and 1.0 is unscaled.
        output_shape: The output's width. None is the query's.
        num_key_value_heads: Fewer than `num_heads` gives grouped-query attention.
        rotary_wavelength: Turns on rotary positions; 10,000 is usual.
        seed: Seeds the dropout.
        **kwargs: `use_bias`, and the kernel and bias initializers, regularizers and
            constraints of `keras.layers.Dense`.

    Call arguments:
        query: `[batch, queries, width]`.
        value: `[batch, keys, width]`, of any width.
        key: `[batch, keys, width]`, of any width. None is `value`.
        attention_mask: Booleans `[batch, queries, keys]` or `[batch, heads, queries, keys]`,
            True where a query may attend. An axis of 1 broadcasts.
        use_causal_mask: Hides later keys. The last real query stands at the last real key.
        return_attention_scores: Also returns the weights, `[batch, heads, queries, keys]`,
            as they are before dropout.
        attention_bias: Floats added to the scores, shaped like `attention_mask`.
        query_mask, value_mask, key_mask: `[batch, length]`, False for padding. Keras fills
            them from masked inputs.
        query_segment_ids, key_segment_ids: `[batch, length]`. Only equal ids attend.
        padding_is_finite: Promises that padding holds no NaN or Inf, which saves clearing it.

    >>> x = np.ones((2, 5, 16), "float32")
    >>> layer = tfm.MultiHeadAttention(num_heads=4)
    >>> output, weights = layer(x, x, use_causal_mask=True, return_attention_scores=True)
    >>> tuple(output.shape), tuple(weights.shape)
    ((2, 5, 16), (2, 4, 5, 5))
    """

    is_frozen = False  # its weights will never change

    def __init__(
        self,
        num_heads: int,
        key_dim: int | None = None,
        value_dim: int | None = None,
        dropout: float = 0.0,
        *,
        scale: float | None = None,
        output_shape: int | Shape | None = None,
        num_key_value_heads: int | None = None,
        rotary_wavelength: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        _drop_keras_only_arguments(kwargs)
        dense_options = DenseOptions.pop_from(kwargs)
        super().__init__(scale, dropout, seed, **kwargs)
        self.dense_options = dense_options
        self.num_heads = num_heads
        self.key_dim = key_dim
        self.value_dim = value_dim
        self.output_dim = _output_width(output_shape)
        self.num_key_value_heads = num_key_value_heads
        self.rotary_wavelength = rotary_wavelength
        check_count("num_heads", num_heads)
        for name in ("key_dim", "value_dim", "num_key_value_heads"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        self._shared_heads = num_key_value_heads or num_heads
        if num_heads % self._shared_heads:
            raise ValueError(
                f"`num_key_value_heads` must divide `num_heads` = {num_heads}; "
                f"got {num_key_value_heads}."
            )

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        shapes = {"query": query_shape, "value": value_shape, "key": key_shape or value_shape}
        self._widths = tuple(check_sequence_shape(name, shape) for name, shape in shapes.items())
        width = self._widths[0]
        if self.key_dim is None and width % self.num_heads:
            raise ValueError(
                f"A width of {width} is not divisible by `num_heads` = {self.num_heads}. "
                "Change one of them, or pass `key_dim` (to a block, in `attention={...}`)."
            )
        key_dim = self.key_dim or width // self.num_heads
        value_dim = self.value_dim or key_dim
        if self.rotary_wavelength and key_dim % 2:
            raise ValueError(f"Rotary positions need an even `key_dim`; got {key_dim}.")

        def dense(name: str, shape: Shape, units: int) -> Dense:
            options = self.dense_options.for_layer(name)
            return self.add_sublayer(name, Dense, shape, units=units, **options)

        self.query_dense = dense("query_dense", query_shape, self.num_heads * key_dim)
        self.key_dense = dense("key_dense", shapes["key"], self._shared_heads * key_dim)
        self.value_dense = dense("value_dense", value_shape, self._shared_heads * value_dim)
        merged_shape = (None, None, self.num_heads * value_dim)
        self.output_dense = dense("output_dense", merged_shape, self.output_dim or width)

    def _to_heads(
        self, query: Tensor, key: Tensor, value: Tensor, offset: Tensor, cache: OpenCache | None
    ) -> list[Tensor]:
        if value is None and cache is not None:
            return [_heads(project(self.query_dense, query), self.num_heads), *cache.stored.read()]
        denses = self.query_dense, self.key_dense, self.value_dense
        counts = self.num_heads, self._shared_heads, self._shared_heads
        q, k, v = map(_heads, project_each(denses, (query, key, value), self.is_frozen), counts)
        if cache is None:
            return [self._rotate(q, first=offset), self._rotate(k), v]
        q, k = (self._rotate(x, cache.positions) for x in (q, k))
        return [q, *cache.add(k, v)]

    def _from_heads(self, output: Tensor, query: Tensor) -> Tensor:
        by_token = ops.swapaxes(output, 1, 2)
        return project(
            self.output_dense, reshaped(by_token, by_token, math.prod(by_token.shape[2:]))
        )

    def cache_of(self, sequence: Tensor) -> KeyValues:
        """The keys and values of a sequence that is attended to at every step."""
        denses = self.key_dense, self.value_dense
        projected = project_each(denses, (sequence, sequence), self.is_frozen)
        return KeyValues.of(*(_heads(x, self._shared_heads) for x in projected))

    def empty_cache(self, batch_size: Tensor, slots: Tensor) -> KeyValues:
        """Room for the keys and values of `slots` tokens."""
        heads = self._shared_heads
        key_dim, value_dim = self.key_dense.units // heads, self.value_dense.units // heads
        return KeyValues.zeros(batch_size, heads, slots, key_dim, value_dim, self.compute_dtype)

    def _uses_positions(self) -> bool:
        return bool(self.rotary_wavelength)

    def _rotate(self, heads: Tensor, positions: Tensor | None = None, first: Tensor = 0) -> Tensor:
        if not self.rotary_wavelength:
            return heads
        if positions is None:
            positions = positions_from(first, ops.shape(heads)[2])
        return rotate(heads, positions, self.rotary_wavelength)

    def _check_shapes(self, query: Shape, value: Shape, key: Shape) -> Shape:
        shapes = {"query": query, "value": value, "key": key}
        for (name, shape), width in zip(shapes.items(), self._widths, strict=True):
            check_sequence_shape(name, shape, width)
        return super()._check_shapes(query, value, key)

    def _head_count(self, query_shape: Shape) -> int:
        return self.num_heads

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> Shape:
        return (*query_shape[:-1], self.output_dim or query_shape[-1])

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "key_dim", "value_dim", "num_key_value_heads", "rotary_wavelength")
        return (
            super().get_config()
            | {name: getattr(self, name) for name in names}
            | {"output_shape": self.output_dim}
            | self.dense_options.get_config()
        )


def _heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, length, width]` as `[batch, heads, length, head width]`."""
    return ops.swapaxes(reshaped(x, x, heads, x.shape[-1] // heads), 1, 2)


def _output_width(output_shape: int | Shape | None) -> int | None:
    if output_shape is None:
        return None
    sizes = np.ravel(np.asarray(output_shape)).tolist()
    if len(sizes) != 1:
        raise ValueError(f"An `output_shape` of several axes is not supported; got {output_shape}.")
    check_count("output_shape", sizes[0])
    return sizes[0]


def _drop_keras_only_arguments(kwargs: dict[str, Any]) -> None:
    """Accepts those arguments of Keras's layer that ask for what this one does anyway."""
    harmless = {
        "attention_axes": (None, 1, (1,), [1], -2, (-2,), [-2]),
        "flash_attention": (None, False),
        "use_gate": (False,),
        "sliding_window": (None,),
    }
    for name, values in harmless.items():
        if (value := kwargs.pop(name, values[0])) not in values:
            raise ValueError(f"`{name}={value!r}` is not supported; leave it at {values[0]!r}.")
