"""Any Keras encoder in front of the decoder."""

from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Shape, Tensor, to_numpy
from keras_tfm.backend.checks import check_keras_3, check_tensors
from keras_tfm.backend.rebuilding import rebuilt
from keras_tfm.backend.specs import UNDECLARED, declared_inputs, shortest_input
from keras_tfm.decoding.batching import TensorRows, bucket
from keras_tfm.ids import check_ids
from keras_tfm.kernels.masking import clear_padding
from keras_tfm.kernels.products import project
from keras_tfm.layers.composite import Composite
from keras_tfm.layers.masks import keras_mask_of, padding_of
from keras_tfm.layers.positions import SinusoidalPositionEmbedding
from keras_tfm.models.stack_model import Memory, StackModel, options_of, unpack_ids


class Bridge(Composite):
    """Gives an encoder's output the decoder's width, and the positions that a CNN lacks."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.supports_masking = True
        self.autocast = False  # Keras 3.13 drops the mask of what it casts.

    def build(self, shape: Shape) -> None:
        self.encoder_width = shape[-1]
        self.dense = self.add_sublayer("dense", keras.layers.Dense, shape, units=self.width)
        self.position = self.add_sublayer("position", SinusoidalPositionEmbedding, shape)

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        real = padding_of(x, **{"the encoder's mask": mask})
        return self.position(project(self.dense, clear_padding(x, real)), mask=real)


@keras.saving.register_keras_serializable("keras_tfm")
class EncoderDecoder(StackModel, keras.Model):
    """An encoder of yours and our decoder: `(source, decoder_input_ids)` to logits.

    `generate` and `score` take a batch of sources, or a list of sources of any lengths, each of
    which is encoded as it would be alone.

    Args:
        encoder: Any Keras model that gives `[batch, positions, width]`, with a Keras mask if there
            is padding. Its output is projected to `hidden_dim`, and given sinusoidal positions.
        vocabulary_size: The number of ids that the decoder writes.
        encoder_width: Builds the model at once around a subclassed encoder that is built.
        **keywords: Those of `Transformer`, for the decoder.

    >>> encoder = keras.Sequential([keras.Input((None, 40)), keras.layers.Conv1D(32, 3, 2)])
    >>> model = tfm.EncoderDecoder(encoder, 50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> decoder_input_ids, labels = tfm.pad_targets([[5, 6], [7]])
    >>> model.compile("adam", tfm.TokenLoss())
    >>> _ = model.fit((np.ones((2, 30, 40)), decoder_input_ids), labels, verbose=0)
    >>> model.generate([np.ones((30, 40)), np.ones((45, 40))], beam_size=2, max_length=8).shape
    (2, 8)
    """

    def __init__(
        self,
        encoder: keras.Model,
        vocabulary_size: int,
        *,
        encoder_width: int | None = None,
        **keywords: Any,
    ) -> None:
        check_keras_3(encoder)
        if not isinstance(encoder, keras.Model):
            raise TypeError(
                f"`encoder` must be a Keras model; got {type(encoder).__name__}. Put a layer in a "
                "`keras.Sequential`."
            )
        options = options_of(keywords)
        decoder = options.decoder(options.target_embedding(vocabulary_size))
        super().__init__(options, decoder)
        self.autocast = False  # The encoder has a dtype of its own.
        self.encoder = encoder
        self.bridge = Bridge(options.hidden_dim, name="bridge", dtype=options.dtype)
        self.decoder_layers = decoder.layers
        self._shortest = _shortest_source(encoder)

        memory = keras.Input((None, options.hidden_dim))
        decoder.logits(decoder(keras.Input((None,), dtype="int32"), memory))
        if self.source_spec is not UNDECLARED:
            encoder_width = _checked(encoder.compute_output_spec(self.source_spec)).shape[-1]
        if encoder_width:
            self.bridge(keras.Input((None, encoder_width)))
            self.built = True
        if not options.trainable:
            for layer in self._own_layers():
                layer.trainable = False

    def build(self, input_shape: Any) -> None:
        """The first call builds what is left, since shapes alone do not give the source's dtype."""

    @property
    def source_spec(self) -> Any:
        return declared_inputs(self.encoder)

    @property
    def takes_padded_ids(self) -> bool:
        return False  # An encoder need not mask them.

    def unpack_inputs(self, inputs: Any) -> list[Any]:
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            raise ValueError(
                f"Expected the inputs (source, decoder_input_ids); got {type(inputs).__name__}"
                + (f" of {len(inputs)}." if isinstance(inputs, list | tuple) else ".")
            )
        check_tensors(inputs[0])
        (ids,) = unpack_ids(inputs[1:], ("decoder_input_ids",), needed=1)
        check_ids("decoder_input_ids", ids, self.vocabulary_size)
        return [inputs[0], ids]

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        source, ids = self.unpack_inputs(inputs)
        memory = self._remember(source, training).sequence
        return self._predictions(self._decoder(ops.cast(ids, "int32"), memory, training=training))

    def _remember(self, source: Any, training: bool | None = False) -> Memory:
        if isinstance(source, Memory):
            return source
        source = _padded_to(source, self._shortest)
        return Memory(self.bridge(_checked(self.encoder(source, training=training))))

    def _source_rows(self, inputs: Any) -> "_EncodedRows":
        examples = TensorRows(self.source_spec, inputs)
        if not self.bridge.built and len(examples.lengths):
            self._remember(examples.take(np.zeros(1, int)))

        def encode(source: Any) -> Memory:
            sequence = self._remember(source).sequence
            return Memory(ops.cast(sequence, "float32"), keras_mask_of(sequence))

        # Without XLA: it cannot compile every encoder, and would compile each length anew.
        return _EncodedRows(examples, lambda x: self._programs.run("encode", encode, x, xla=False))

    def _own_layers(self) -> list[keras.layers.Layer]:
        return [self.bridge, *self.decoder_layers]

    def _settings(self) -> dict[str, Any]:
        width = self.bridge.encoder_width if self.bridge.built else None
        return super()._settings() | {"encoder_width": width}

    def copy(self, **changes: Any) -> Self:
        """An uncompiled copy. Another `dtype` is the encoder's too."""
        dtype = changes.get("dtype") and keras.dtype_policies.get(changes["dtype"]).name
        return super().copy(encoder=rebuilt(self.encoder, dtype), **changes)

    def frozen(self, **shared: Any) -> Self:
        return super().frozen(encoder=self.encoder)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"encoder": keras.saving.serialize_keras_object(self.encoder)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        encoder = config["encoder"]
        if isinstance(encoder, dict):
            encoder = keras.saving.deserialize_keras_object(encoder, custom_objects)
        return super().from_config(config | {"encoder": encoder})


def _shortest_source(encoder: keras.Model) -> int:
    """For an encoder of one sequence of any length; otherwise 1."""
    spec = declared_inputs(encoder)
    if not isinstance(spec, keras.KerasTensor) or spec.shape[1:2] != (None,):
        return 1

    def gives_a_position(length: int) -> bool:
        source = keras.KerasTensor((None, length, *spec.shape[2:]), spec.dtype)
        return encoder.compute_output_spec(source).shape[1] != 0

    return shortest_input(encoder, gives_a_position)


def _padded_to(source: Tensor, length: int) -> Tensor:
    if length == 1 or (source.shape[1] or 0) >= length:
        return source
    batch, given, *rest = ops.shape(source)
    more = length - given if isinstance(given, int) else ops.maximum(length - given, 0)
    return ops.concatenate([source, ops.zeros((batch, more, *rest), source.dtype)], axis=1)


def _checked(output: Any) -> Tensor:
    shapes = [tuple(x.shape) for x in keras.tree.flatten(output)]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][-1] is None:
        raise ValueError(
            f"The encoder must give one tensor of [batch, positions, width]; got {shapes}. For "
            "images, end it with `keras.layers.Reshape((-1, channels))`."
        )
    return keras.tree.flatten(output)[0]


class _EncodedRows:
    """Encodes each batch before its search, so that the search sees few lengths."""

    def __init__(self, examples: TensorRows, encode: Callable[[Any], Memory]) -> None:
        self._examples, self._encode = examples, encode
        self.lengths = examples.lengths

    def take(self, rows: np.ndarray, length: int) -> Memory:
        groups = self._examples.by_shape(rows)
        parts = [self._encode(self._examples.take(rows[places])) for places in groups]
        shapes = [ops.shape(part.sequence) for part in parts]
        size = len(rows), bucket(max(shape[1] for shape in shapes))
        sequence, mask = np.zeros((*size, shapes[0][2]), "float32"), np.zeros(size, bool)
        for places, part, (_, positions, _) in zip(groups, parts, shapes, strict=True):
            sequence[places, :positions] = to_numpy(part.sequence)
            mask[places, :positions] = True if part.mask is None else to_numpy(part.mask)
        return Memory(sequence, mask)
