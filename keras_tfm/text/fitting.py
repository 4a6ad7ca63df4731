"""Sees that tokenizers fit a model."""

from typing import Any

import keras

from keras_tfm.backend.programs import all_layers
from keras_tfm.decoding.interface import Decodable
from keras_tfm.ids import SpecialIds
from keras_tfm.text.layer_tokenizer import LayerTokenizer
from keras_tfm.text.tokenizer import TextCodec

_NO_SPECIAL_IDS = SpecialIds(-1, -1, -1)


def adopt(
    model: keras.Model, reader: Any, writer: Any
) -> tuple[TextCodec | None, TextCodec | None]:
    """The tokenizers of a model's input and output, checked. Tokenizing layers are wrapped."""
    special = model.special_ids if isinstance(model, Decodable) else _NO_SPECIAL_IDS

    def as_codec(tokenizer: Any) -> TextCodec | None:
        is_ready = tokenizer is None or isinstance(tokenizer, TextCodec)
        return tokenizer if is_ready else LayerTokenizer(tokenizer, special)

    first = as_codec(reader)
    second = first if writer is reader else as_codec(writer)
    if first is not None and isinstance(model, Decodable) and model.takes_padded_ids:
        _check_match("source", first, model.vocabulary_size, special)
    elif first is not None:
        _check_embedded(first, model)
    if second is not None:
        _check_match("target", second, model.target_vocabulary_size, special)
    return first, second


def _check_match(side: str, tokenizer: TextCodec, size: int, special: SpecialIds) -> None:
    if tokenizer.vocabulary_size != size or tokenizer.special_ids != special:
        raise ValueError(
            f"The {side} tokenizer does not match the model: it has a vocabulary of "
            f"{tokenizer.vocabulary_size} with {tokenizer.special_ids}, and the model one of "
            f"{size} with {special}."
        )


def _check_embedded(tokenizer: TextCodec, model: keras.Model) -> None:
    sizes = [x.input_dim for x in all_layers(model) if isinstance(x, keras.layers.Embedding)]
    if sizes and max(sizes) < tokenizer.vocabulary_size:
        raise ValueError(
            f"The input tokenizer does not match the model: it has a vocabulary of "
            f"{tokenizer.vocabulary_size}, and the model's largest embedding one of {max(sizes)}."
        )
