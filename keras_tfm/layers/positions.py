"""Positions: the sinusoids of section 3.5, added to the input or used to rotate it."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Shape, Tensor
from keras_tfm.backend.checks import ChecksTensors, check_sequence_shape, sizes_agree
from keras_tfm.kernels.fusion import fused_in_training
from keras_tfm.layers.masks import padding_of, positions_after_padding, positions_from


def _turns(positions: Tensor, frequencies: np.ndarray) -> Tensor:
    """`position * frequency` in turns of the circle, less whole turns.

    One float32 product is off by 1e-4 at position 2,000. A product with the frequency's first
    seven binary digits is exact, so its whole turns can go before the small rest is added.
    """
    position = ops.expand_dims(ops.cast(positions, "float32"), -1)
    mantissa, exponent = np.frexp(frequencies / math.tau)
    coarse = np.ldexp(np.round(mantissa * 128), exponent - 7)
    fine = frequencies / math.tau - coarse
    exact = position * ops.convert_to_tensor(coarse, "float32")
    return exact - ops.floor(exact) + position * ops.convert_to_tensor(fine, "float32")


def sinusoid(
    positions: Tensor, width: int, max_wavelength: float, interleave: bool = True
) -> Tensor:
    """PE(pos, 2i) = sin(pos / 10000^(2i/d)) and PE(pos, 2i+1) = cos(the same), in float32."""
    column = np.arange(width) if interleave else np.r_[0:width:2, 1:width:2]
    turns = _turns(positions, max_wavelength ** -(column // 2 * 2 / width))
    # A cosine is a sine a quarter turn ahead.
    return ops.sin(math.tau * (turns + ops.convert_to_tensor(column % 2 / 4, "float32")))


def rotate(heads: Tensor, positions: Tensor, max_wavelength: float) -> Tensor:
    """Rotary positions (Su et al. 2021) for `[batch, heads, length, width]`, paired by halves."""
    half = heads.shape[-1] // 2
    turns = _turns(ops.expand_dims(positions, 1), max_wavelength ** -(np.arange(half) / half))
    return fused_in_training(_turned, heads, ops.sin(math.tau * turns), ops.cos(math.tau * turns))


def _turned(heads: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    sin, cos = (ops.stop_gradient(ops.cast(wave, heads.dtype)) for wave in (sin, cos))
    first, second = ops.split(heads, 2, axis=-1)
    return ops.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _check_positions(positions: Tensor, length: int | None) -> None:
    shape = tuple(positions.shape)
    fits = len(shape) in (1, 2) and (shape[-1] == 1 or sizes_agree(shape[-1], length))
    if not (fits and keras.backend.is_int_dtype(positions.dtype)):
        raise ValueError(
            f"`positions` must be integers of shape [batch, {length}] or [{length}]; "
            f"got {ops.dtype(positions)} of shape {shape}."
        )


@keras.saving.register_keras_serializable("keras_tfm")
class SinusoidalPositionEmbedding(ChecksTensors, keras.layers.Layer):
    """Adds the paper's position encoding to `[batch, length, width]`, and keeps the mask.

    Args:
        max_wavelength: The 10,000 of the paper's formula.
        scale_inputs: Multiplies the inputs by sqrt(width) first, as the paper does with
            embeddings. Multiplying them outside a layer would lose their mask.
        add: With False, returns the encoding alone, like keras-nlp's layer.
        skip_padding: Starts counting at each row's first real token, so that padding on
            the left moves nothing.
        interleave: With False, all the sines come before all the cosines, as in Marian.

    Call arguments:
        positions: Integers `[batch, length]` or `[length]`, in place of 0, 1, 2...
        start_index: Added to every position.

    >>> x = keras.layers.Embedding(10, 8, mask_zero=True)(np.array([[5, 7, 0]]))
    >>> tuple(tfm.SinusoidalPositionEmbedding(scale_inputs=True)(x).shape)
    (1, 3, 8)
    """

    def __init__(
        self,
        *,
        max_wavelength: float = 10_000,
        scale_inputs: bool = False,
        add: bool = True,
        skip_padding: bool = True,
        interleave: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not max_wavelength > 0:
            raise ValueError(f"`max_wavelength` must be positive; got {max_wavelength!r}.")
        self.max_wavelength = max_wavelength
        self.scale_inputs = scale_inputs
        self.add = add
        self.skip_padding = skip_padding
        self.interleave = interleave
        self.supports_masking = True
        self.autocast = False  # Keras 3.13 drops the mask of what it casts, so `call` casts.

    def build(self, inputs_shape: Shape) -> None:
        check_sequence_shape("inputs", inputs_shape)

    def call(
        self,
        inputs: Tensor,
        *,
        positions: Tensor | None = None,
        start_index: Tensor = 0,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
    ) -> Tensor:
        width = check_sequence_shape("inputs", inputs.shape)
        if not keras.backend.is_float_dtype(inputs.dtype):
            raise ValueError(f"`inputs` must be float embeddings; got {ops.dtype(inputs)}.")
        inputs = ops.cast(inputs, self.compute_dtype)
        if positions is None:
            positions = self._count(inputs, padding_of(inputs, mask=mask, inputs_mask=inputs_mask))
        else:
            _check_positions(positions, inputs.shape[1])
        encoding = sinusoid(positions + start_index, width, self.max_wavelength, self.interleave)
        encoding = ops.cast(encoding, inputs.dtype)
        if not self.add:
            return ops.zeros_like(inputs) + encoding
        return (inputs * math.sqrt(width) if self.scale_inputs else inputs) + encoding

    def _count(self, inputs: Tensor, real: Tensor | None) -> Tensor:
        if real is None or not self.skip_padding:
            return positions_from(0, ops.shape(inputs)[1])
        return positions_after_padding(real)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape

    def get_config(self) -> dict[str, Any]:
        names = ("max_wavelength", "scale_inputs", "add", "skip_padding", "interleave")
        return super().get_config() | {name: getattr(self, name) for name in names}
