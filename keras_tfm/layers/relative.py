"""Positions as a learned bias on attention's scores (Raffel et al. 2020)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Shape, Tensor
from keras_tfm.checks import check_count


@keras.saving.register_keras_serializable("keras_tfm")
class RelativePositionBias(keras.layers.Layer):
    """T5's positions: a number for each head and distance, to pass as blocks' `attention_bias`.

    Called on `[batch, length, ...]`, it gives `[1, heads, length, length]`.

    Args:
        num_heads: That of the blocks.
        buckets: How many distances are told apart. Half are exact, and the rest grow wider.
        max_distance: All from here on share a bucket.
        causal: Spends every bucket on earlier keys, for a decoder.

    >>> x = np.ones((2, 5, 16), "float32")
    >>> bias = tfm.RelativePositionBias(num_heads=4)(x)
    >>> tuple(tfm.TransformerEncoderBlock(num_heads=4)(x, attention_bias=bias).shape)
    (2, 5, 16)
    """

    def __init__(
        self,
        num_heads: int,
        *,
        buckets: int = 32,
        max_distance: int = 128,
        causal: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        counts = {"num_heads": num_heads, "buckets": buckets, "max_distance": max_distance}
        for name, count in counts.items():
            check_count(name, count, 2**20)
        if not 0 < buckets // (2 if causal else 4) < max_distance:
            raise ValueError(
                f"There must be at least 4 `buckets`, and `max_distance` must lie past the exact "
                f"ones; got {buckets} and {max_distance}."
            )
        self.num_heads = num_heads
        self.buckets = buckets
        self.max_distance = max_distance
        self.causal = causal
        self.supports_masking = True

    def build(self, input_shape: Shape | None = None) -> None:
        # With the buckets last, an int8 export does not take this for an embedding to round.
        shape = self.num_heads, self.buckets
        self.table = self.add_weight(shape, "random_normal", name="table", autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        positions = ops.arange(ops.shape(inputs)[1], dtype="int32")
        return ops.expand_dims(self.between(ops.expand_dims(positions, 1), positions), 0)

    def between(self, queries: Tensor, keys: Tensor) -> Tensor:
        """`[heads, ...]` for positions that broadcast: an `attention_bias` for `CachedDecoder`."""
        reach = self.max_distance
        by_distance = ops.take(self.table, self._buckets_of(np.arange(-reach, reach + 1)), axis=1)
        return ops.take(by_distance, ops.clip(keys - queries, -reach, reach) + reach, axis=1)

    def _buckets_of(self, offsets: np.ndarray) -> np.ndarray:
        one_side = self.buckets if self.causal else self.buckets // 2
        distances, exact = np.maximum(-offsets, 0) if self.causal else abs(offsets), one_side // 2
        # In float32, as the checkpoints were trained: some distances lie right on a boundary.
        ratios = np.maximum(distances, exact).astype("float32") / np.float32(exact)
        shares = np.log(ratios) / np.float32(np.log(self.max_distance / exact))
        wide = np.minimum(exact + (shares * (one_side - exact)).astype("int32"), one_side - 1)
        later = one_side * (offsets > 0) * (not self.causal)
        return (np.where(distances < exact, distances, wide) + later).astype("int32")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        length = inputs.shape[1]
        return keras.KerasTensor((1, self.num_heads, length, length), self.variable_dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "buckets", "max_distance", "causal")
        return super().get_config() | {name: getattr(self, name) for name in names}
