"""The decoder alone."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_tfm.backend import Tensor
from keras_tfm.ids import check_ids
from keras_tfm.models.stack_model import StackModel, as_int32, options_of, unpack_ids

INPUT_NAMES = "ids", "segment_ids", "positions"


@keras.saving.register_keras_serializable("keras_tfm")
class LanguageModel(StackModel, keras.Model):
    """A decoder-only model: `[batch, length]` ids to the logits of each next token.

    Packed rows, from `tfm.PackedTexts`, are `(ids, segment_ids, positions)`, or a dict with those
    keys. It takes the keyword arguments of `Transformer`.

    `generate` continues prompts, and returns the continuation alone. It takes ids as they are, so
    begin each prompt with the start token, as `PackedTexts` and `pad_targets` begin each text.

    >>> model = tfm.LanguageModel(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> model.compile("adam", tfm.TokenLoss())
    >>> _ = model.fit(tfm.PackedTexts([[5, 6, 7], [8, 9]]), verbose=0)
    >>> model.generate([[2, 5, 6], [2, 8]], top_p=0.9, seed=1, max_length=8).shape
    (2, 8)
    """

    source_spec = None

    def __init__(self, vocabulary_size: int, **keywords: Any) -> None:
        options = options_of(keywords)
        decoder = options.decoder(options.target_embedding(vocabulary_size))
        ids = keras.Input((None,), dtype="int32", name=INPUT_NAMES[0])
        super().__init__(options, decoder, inputs=ids, outputs=decoder.logits(decoder(ids)))

    def unpack_inputs(self, inputs: Any) -> list[Tensor | None]:
        is_several = isinstance(inputs, list | tuple) and inputs and _rank(inputs[0]) == 2
        several = inputs if is_several or isinstance(inputs, Mapping) else [inputs]
        inputs = unpack_ids(several, INPUT_NAMES, needed=1)
        check_ids("ids", inputs[0], self.vocabulary_size)
        return inputs

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Tensor:
        ids, segments, positions = as_int32(self.unpack_inputs(inputs))
        x = self._decoder(ids, positions=positions, training=training, decoder_segment_ids=segments)
        return self._predictions(x)

    def compute_output_spec(
        self, inputs: Any, training: bool | None = None, mask: Any = None
    ) -> Any:
        ids: Tensor = self.unpack_inputs(inputs)[0]
        return keras.KerasTensor((*ids.shape, self.vocabulary_size), self.compute_dtype)


def _rank(x: Any) -> int:
    return len(x.shape) if hasattr(x, "shape") else np.ndim(x)
