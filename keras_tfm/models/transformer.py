"""The Transformer of the paper's Figure 1, as a functional Keras model."""

from typing import Any

import keras
import numpy as np

from keras_tfm.backend import Tensor
from keras_tfm.decoding.prompts import Prompt
from keras_tfm.decoding.search import Hypotheses
from keras_tfm.ids import check_ids
from keras_tfm.layers.cache import Cache
from keras_tfm.models.stack_model import Memory, StackModel, as_int32, options_of, unpack_ids
from keras_tfm.models.stacks import Stack

INPUT_NAMES = (
    "source_ids",
    "decoder_input_ids",
    "source_segment_ids",
    "target_segment_ids",
    "source_positions",
    "target_positions",
)


@keras.saving.register_keras_serializable("keras_tfm")
class Transformer(StackModel, keras.Model):
    """An encoder and a decoder: `(source_ids, decoder_input_ids)` to logits.

    Both inputs are `[batch, length]`, and the logits are `[batch, length, vocabulary]`. Packed
    rows add four inputs: the source's and the target's segment ids, then their positions. The
    inputs may also be a dict, with the keys `source_ids` and `decoder_input_ids`, and for packed
    rows `source_segment_ids`, `target_segment_ids`, `source_positions` and `target_positions`.

    Args:
        vocabulary_size: The number of ids, which both sides share.
        target_vocabulary_size: Gives the target a vocabulary and an embedding of its own.
        hidden_dim: The paper's d_model; 512 by default.
        num_layers: The paper's N: the blocks in the encoder, and in the decoder; 6 by default.
        num_decoder_layers: Gives the decoder another depth.
        tie_embeddings: Uses the target's embedding as the output projection too, as by default.
        logit_bias: Adds a learned bias to the logits.
        scale_embeddings: Multiplies them by sqrt(hidden_dim), as by default.
        positions: "interleaved" is the paper's sinusoids, "halves" has all sines before all
            cosines, and "relative" is a `RelativePositionBias` for each stack.
        relative_buckets, relative_max_distance: For that layer.
        pad_id, start_id, end_id: The special ids. The start token may be the padding.
        normalize_first: Pre-norm, the default, trains better than the paper's post-norm.
        num_heads, dropout: 8 and 0.1 by default. The dropout applies to the embeddings too.
        intermediate_dim, activation, gated, use_bias: As in `TransformerEncoderBlock`.
        normalization, layer_norm_epsilon, attention: Likewise.
        dtype, name, trainable: As for any Keras model.

    >>> model = tfm.Transformer(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> tuple(model((np.array([[5, 6, 3]]), np.array([[2, 7]]))).shape)
    (1, 2, 50)
    """

    def __init__(
        self, vocabulary_size: int, target_vocabulary_size: int | None = None, **keywords: Any
    ) -> None:
        options = options_of(keywords)
        if target_vocabulary_size is None:
            source_table = target_table = options.target_embedding(vocabulary_size)
        else:
            source_table = options.source_embedding(vocabulary_size)
            target_table = options.target_embedding(target_vocabulary_size, "target_")
        encoder, decoder = options.encoder(source_table), options.decoder(target_table)

        # The graph is of padded rows, so that Keras's tools see a model of two inputs.
        inputs = [keras.Input((None,), dtype="int32", name=name) for name in INPUT_NAMES[:2]]
        logits = decoder.logits(_decoded(encoder, decoder, *inputs))
        super().__init__(options, decoder, inputs=inputs, outputs=logits)
        self.vocabulary_size = vocabulary_size
        self._encoder = encoder

    @property
    def stacks(self) -> dict[str, Stack]:
        return {"encoder": self._encoder} | super().stacks

    def unpack_inputs(self, inputs: Any) -> list[Tensor | None]:
        inputs = unpack_ids(inputs, INPUT_NAMES, needed=2)
        check_ids("source_ids", inputs[0], self.vocabulary_size)
        check_ids("decoder_input_ids", inputs[1], self.target_vocabulary_size)
        return inputs

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Tensor:
        ids = as_int32(self.unpack_inputs(inputs))
        return self._predictions(_decoded(self._encoder, self._decoder, *ids, training=training))

    def compute_output_spec(
        self, inputs: Any, training: bool | None = None, mask: Any = None
    ) -> Any:
        target: Tensor = self.unpack_inputs(inputs)[1]
        return keras.KerasTensor((*target.shape, self.target_vocabulary_size), self.compute_dtype)

    def generate(self, source_ids: Any = None, **options: Any) -> Any:  # type: ignore[override]
        """`Generative.generate`, for ids that end with the end token.

        >>> model = tfm.Transformer(50, hidden_dim=16, num_layers=1, num_heads=2)
        >>> model.generate([[5, 6, 3], [7, 3]], beam_size=4, max_length=8).shape
        (2, 8)
        """
        return super().generate(source_ids, **options)

    def hypotheses(self, source_ids: Any = None, **options: Any) -> Hypotheses:  # type: ignore[override]
        """Like `generate`, but returns the whole beam, its scores, and which rows were cut."""
        return super().hypotheses(source_ids, **options)

    def score(self, source_ids: Any, target_ids: Any, **options: Any) -> np.ndarray:  # type: ignore[override]
        """The score, `[batch]`, of targets in the form that `generate` returns.

        >>> model = tfm.Transformer(50, hidden_dim=16, num_layers=1, num_heads=2)
        >>> model.score(np.array([[5, 6, 3]]), np.array([[7, 3, 0]])).shape
        (1,)
        """
        return super().score(source_ids, target_ids, **options)

    def start_unpadded(self, source: Tensor, prompt: Prompt | None, width: int) -> Cache:
        return self._start_from(self._remember(source, padded=False), prompt, width)

    def _remember(self, source: Tensor, padded: bool = True) -> Memory:
        return Memory(self._encoder.normalized(self._encoder(source, padded=padded)))

    def _settings(self) -> dict[str, Any]:
        is_shared = self._encoder.table is self._decoder.table
        size = None if is_shared else self.target_vocabulary_size
        return super()._settings() | {"target_vocabulary_size": size}


def _decoded(
    encoder: Stack,
    decoder: Stack,
    source: Tensor,
    target: Tensor,
    source_segments: Tensor | None = None,
    target_segments: Tensor | None = None,
    source_positions: Tensor | None = None,
    target_positions: Tensor | None = None,
    *,
    training: bool | None = None,
) -> Tensor:
    x = encoder(source, positions=source_positions, training=training, segment_ids=source_segments)
    return decoder(
        target,
        encoder.normalized(x),
        positions=target_positions,
        training=training,
        decoder_segment_ids=target_segments,
        encoder_segment_ids=source_segments,
    )
