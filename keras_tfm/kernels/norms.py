"""The norms that the blocks can use."""

from typing import Any

import keras
from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.kernels.fusion import fused_in_training, tuned
from keras_tfm.kernels.masking import wide


def to_unit_size(x: Tensor, epsilon: float, gain: Tensor | None = None) -> Tensor:
    """`x` over its root mean square."""
    # The gain comes first. Were it last, LiteRT's converter would fold it into copies of the
    # kernels that follow.
    mean_square = ops.mean(x * x, axis=-1, keepdims=True)
    return (x if gain is None else x * ops.cast(gain, x.dtype)) * ops.rsqrt(mean_square + epsilon)


def centred(x: Tensor) -> Tensor:
    return x - ops.mean(x, axis=-1, keepdims=True)


def _layer_norm(inputs: Tensor, gain: Tensor, bias: Tensor, epsilon: float, dtype: str) -> Tensor:
    x = to_unit_size(centred(wide(inputs)), epsilon, gain)
    return ops.cast(x + ops.cast(bias, x.dtype), dtype)


def _rms_norm(x: Tensor, gain: Tensor, epsilon: float, dtype: str) -> Tensor:
    return ops.cast(to_unit_size(wide(x), epsilon, gain), dtype)


@keras.saving.register_keras_serializable("keras_tfm")
class LayerNormalization(keras.layers.LayerNormalization):
    """Keras's layer over the last axis, in fewer operations: Keras computes the variance twice."""

    @tuned
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if backend.FUSES_LAYER_NORM:
            return super().call(inputs)
        weights = map(ops.convert_to_tensor, (self.gamma, self.beta))
        return fused_in_training(_layer_norm, inputs, *weights, self.epsilon, self.compute_dtype)


@keras.saving.register_keras_serializable("keras_tfm")
class RMSNormalization(keras.layers.RMSNormalization):
    """Keras's layer over the last axis, in float32 whatever the policy, and keeping masks."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    @tuned
    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        gain = ops.convert_to_tensor(self.scale)
        return fused_in_training(_rms_norm, x, gain, self.epsilon, self.compute_dtype)


NORMALIZATIONS = {"layer": LayerNormalization, "rms": RMSNormalization}
