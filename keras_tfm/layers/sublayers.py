"""The feed-forward network (section 3.3) and the wrapper around every sublayer (3.1)."""

from collections.abc import Callable
from typing import Any

import keras

from keras_tfm.backend import Shape, Tensor
from keras_tfm.kernels.dropout import HashDropout
from keras_tfm.kernels.norms import NORMALIZATIONS, to_unit_size
from keras_tfm.kernels.products import as_rows, reshaped
from keras_tfm.layers.composite import Composite
from keras_tfm.layers.dense import DenseOptions


@keras.saving.register_keras_serializable("keras_tfm")
def tanh_gelu(x: Tensor) -> Tensor:
    """GELU's approximation, for which Keras has no name that a config could hold."""
    return keras.activations.gelu(x, approximate=True)


class FeedForward(Composite):
    """FFN(x) = activation(x W1 + b1) W2 + b2. A gate multiplies the activation by x W3 + b3."""

    def __init__(
        self,
        intermediate_dim: int,
        activation: Callable[[Tensor], Tensor],
        gated: bool,
        **kwargs: Any,
    ) -> None:
        dense_options = DenseOptions.pop_from(kwargs)
        super().__init__(**kwargs)
        self.dense_options = dense_options
        self.intermediate_dim = intermediate_dim
        self.activation = activation
        self.gated = gated
        self.supports_masking = True

    def build(self, shape: Shape) -> None:
        def dense(name: str, shape: Shape, units: int | None) -> keras.layers.Dense:
            options = self.dense_options.for_layer(name)
            return self.add_sublayer(name, keras.layers.Dense, shape, units=units, **options)

        self.intermediate_dense = dense("intermediate_dense", shape, self.intermediate_dim)
        if self.gated:
            self.gate_dense = dense("gate_dense", shape, self.intermediate_dim)
        inner_shape = (*shape[:-1], self.intermediate_dim)
        if isinstance(self.activation, keras.layers.Layer) and not self.activation.built:
            self.activation(keras.KerasTensor((None, self.intermediate_dim)))
        self.output_dense = dense("output_dense", inner_shape, shape[-1])

    def call(self, x: Tensor) -> Tensor:
        rows = as_rows(x)
        hidden = self.activation(self.intermediate_dense(rows))
        if self.gated:
            hidden = hidden * self.gate_dense(rows)
        return reshaped(self.output_dense(hidden), x, x.shape[-1])


class Residual(Composite):
    """LayerNorm(x + Dropout(Sublayer(x))), or x + Dropout(Sublayer(LayerNorm(x))) in pre-norm.

    Use it as `residual(x, sublayer(residual.enter(x)))`.
    """

    is_folded = False  # The sublayer's weights do the rest of the norm's work.

    def __init__(
        self,
        normalization: str,
        epsilon: float,
        normalize_first: bool,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.normalization = normalization
        self.epsilon = epsilon
        self.normalize_first = normalize_first
        self.dropout = self.add_sublayer("dropout", HashDropout, rate=dropout)
        self.supports_masking = True

    def build(self, x_shape: Shape) -> None:
        kind = NORMALIZATIONS[self.normalization]
        self.norm = self.add_sublayer("norm", kind, x_shape, epsilon=self.epsilon)

    def enter(self, x: Tensor) -> Tensor:
        if self.is_folded:
            return to_unit_size(x, self.epsilon)
        return self.norm(x) if self.normalize_first else x

    def call(self, x: Tensor, update: Tensor, training: bool | None = None) -> Tensor:
        x = self.dropout.draw(training).add(x, update)
        return x if self.normalize_first else self.norm(x)
