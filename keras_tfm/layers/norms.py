"""The norms that the blocks can use."""

from typing import Any

import keras
from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, keras.backend.result_type(x.dtype, "float32"))


def _rescale(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    # The gain comes first. Were it last, LiteRT's converter would fold it into copies of the
    # kernels that follow.
    mean_square = ops.mean(x * x, axis=-1, keepdims=True)
    return x * ops.cast(gain, x.dtype) * ops.rsqrt(mean_square + epsilon)


@keras.saving.register_keras_serializable("keras_tfm")
class LayerNormalization(keras.layers.LayerNormalization):
    """Keras's layer over the last axis, in fewer operations: Keras computes the variance twice."""

    def call(self, inputs: Tensor) -> Tensor:
        if backend.FUSES_LAYER_NORM:
            return super().call(inputs)
        x = _wide(inputs)
        x = _rescale(x - ops.mean(x, axis=-1, keepdims=True), self.gamma, self.epsilon)
        return ops.cast(x + ops.cast(self.beta, x.dtype), self.compute_dtype)


@keras.saving.register_keras_serializable("keras_tfm")
class RMSNormalization(keras.layers.RMSNormalization):
    """Keras's layer over the last axis, in float32 whatever the policy, and keeping masks."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(_rescale(_wide(x), self.scale, self.epsilon), self.compute_dtype)


NORMALIZATIONS = {"layer": LayerNormalization, "rms": RMSNormalization}
