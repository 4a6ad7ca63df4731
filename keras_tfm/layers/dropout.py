"""Dropout whose mask is a hash of each element's index.

A compiler fuses the hash into the operations around it, whereas the backends' generators
first write a tensor of random numbers. The same key gives the same mask again, which lets
blockwise attention recompute its weights.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Shape, Tensor, replica_id
from keras_tfm.backend.fusion import fused, fused_in_training
from keras_tfm.checks import check_rate


def _fold(x: Tensor, bits: int) -> Tensor:
    """`x ^ (x >>> bits)`; the mask undoes the sign extension of a signed shift."""
    return ops.bitwise_xor(x, ops.bitwise_and(ops.right_shift(x, bits), (1 << 32 - bits) - 1))


def mix(x: Tensor, key: Tensor) -> Tensor:
    """Hashes int32 values under a key, with the multipliers of MurmurHash3's finalizer."""
    x = ops.bitwise_xor(x * -0x61C88647, key)
    x = (_fold(x, 16) + key) * -0x7A143595
    return _fold(x, 13) * -0x3D4D51CB


def drop(x: Tensor, rate: float, key: Tensor | None) -> Tensor:
    """Zeroes a share `rate` of `x` and scales up the rest. With no key, returns `x`."""
    if key is None:
        return x
    shape = ops.shape(x)
    index = ops.reshape(ops.arange(math.prod(shape), dtype="int32"), shape)
    kept = mix(index, key) >= int(rate * 2**32) - 2**31
    return ops.where(kept, x * (1 / (1 - rate)), 0)


def _key_of(seed_state: Tensor, replica: Tensor) -> Tensor:
    state = ops.cast(seed_state, "int32")
    return mix(state[1], mix(state[0], replica))


@keras.saving.register_keras_serializable("keras_tfm")
class HashDropout(keras.layers.Layer):
    """`keras.layers.Dropout`, with a cheaper mask that also differs between replicas."""

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_rate("dropout", rate)
        self.rate = rate
        self.seed = seed
        self.supports_masking = True
        if rate:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape | None = None) -> None:
        """There are no weights."""

    def next_key(self, training: bool | None) -> Tensor | None:
        """A fresh key for `drop`, or None where nothing is to be dropped."""
        if not (training and self.rate):
            return None
        return fused(_key_of, self.seed_generator.next(), replica_id())

    def with_key(self, x: Tensor, key: Tensor | None) -> Tensor:
        return x if key is None else fused_in_training(True, drop, x, self.rate, key)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self.with_key(inputs, self.next_key(training))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rate": self.rate, "seed": self.seed}
