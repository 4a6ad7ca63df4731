"""Ids to vectors and vectors to logits (section 3.4)."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Shape, Tensor, is_for_interpreter, take_rows
from keras_tfm.ids import real_with_start
from keras_tfm.kernels.products import as_rows, reshaped
from keras_tfm.layers.composite import Composite


class Bias(keras.layers.Layer):
    def build(self, input_shape: Shape) -> None:
        self.bias = self.add_weight(input_shape[-1:], "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        return x + self.bias


@keras.saving.register_keras_serializable("keras_tfm")
class StartMask(keras.layers.Layer):
    """Masks a decoder's `[embeddings, ids]` where its start token is also its padding."""

    def __init__(self, pad_id: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pad_id = pad_id

    def call(self, inputs: list[Tensor], mask: Any = None) -> Tensor:
        return ops.copy(inputs[0])  # Keras keeps a mask on the tensor itself.

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any = None) -> Tensor:
        return real_with_start(inputs[1], self.pad_id)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pad_id": self.pad_id}


@keras.saving.register_keras_serializable("keras_tfm")
class TokenEmbedding(Composite):
    """Embeds ids and masks `pad_id`. With `reverse=True`, turns vectors into logits.

    An id outside the vocabulary gives NaN. Compiled code cannot raise, and would otherwise
    use the nearest row.
    """

    def __init__(
        self,
        vocabulary_size: int,
        width: int,
        pad_id: int,
        tied: bool = True,
        logit_bias: bool = False,
        scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.width = width
        self.pad_id = pad_id
        self.tied = tied
        self.logit_bias = logit_bias
        self.scale = scale

    def build(self, input_shape: Shape | None = None) -> None:
        # Once scaled by sqrt(width), the embeddings start with a variance of one.
        initializer = keras.initializers.RandomNormal(stddev=self.width**-0.5)
        self.table = self.add_sublayer(
            "table",
            keras.layers.ReversibleEmbedding,
            (None, None),
            input_dim=self.vocabulary_size,
            output_dim=self.width,
            tie_weights=self.tied,
            embeddings_initializer=initializer,
        )
        if self.logit_bias:
            self.bias = self.add_sublayer("bias", Bias, (None, self.vocabulary_size))

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if reverse:
            logits = self._logits(as_rows(inputs))
            logits = self.bias(logits) if self.logit_bias else logits
            return reshaped(logits, inputs, self.vocabulary_size)
        if is_for_interpreter():  # An export checks its ids once, and not at each step.
            return self._vectors(functools.partial(take_rows, self.table.embeddings), inputs)
        ids = ops.clip(inputs, 0, self.vocabulary_size - 1)
        poison = ops.cast(ops.where(ops.equal(ids, inputs), 0.0, float("nan")), self.compute_dtype)
        return self._vectors(self.table, ids) + ops.expand_dims(poison, -1)

    def _vectors(self, look_up: Callable[[Tensor], Tensor], ids: Tensor) -> Tensor:
        # A look-up of flat ids is the form that LiteRT can do in an int8 table.
        vectors = reshaped(look_up(ops.reshape(ids, (-1,))), ids, self.width)
        return vectors if self.scale == 1 else vectors * self.scale

    def output_weights(self) -> tuple[Tensor, Tensor | None]:
        """The `[vocabulary, width]` matrix that gives the logits, and any bias."""
        rows = self.table.embeddings if self.tied else ops.transpose(self.table.reverse_embeddings)
        return rows, self.bias.bias if self.logit_bias else None

    def _logits(self, rows: Tensor) -> Tensor:
        if rows.shape[0] == 1 and self.tied and not self.table.quantization_mode:
            # For one row, XLA would copy the transposed table at every step of a search.
            return ops.einsum("...d,vd->...v", rows, ops.cast(self.table.embeddings, rows.dtype))
        return self.table(rows, reverse=True)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        is_ids = keras.backend.is_int_dtype(inputs.dtype)
        return ops.not_equal(inputs, self.pad_id) if is_ids else previous_mask

    def compute_output_spec(self, inputs: Tensor, reverse: bool = False) -> keras.KerasTensor:
        width = self.vocabulary_size if reverse else self.width
        return keras.KerasTensor((*inputs.shape[:2], width), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("vocabulary_size", "width", "pad_id", "tied", "logit_bias", "scale")
        return super().get_config() | {name: getattr(self, name) for name in names}
