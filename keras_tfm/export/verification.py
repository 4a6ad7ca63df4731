"""Compares what an exported file gives with the live model. Converters can fail silently."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_tfm.export.options import ExportOptions
from keras_tfm.export.outcomes import ExportError
from keras_tfm.training.sequences import with_end

# The mean error that each precision may make in a token's log-probability.
_TOLERANCES = {"int8": 0.15, "float16": 0.02}
_FLOAT32_TOLERANCE = 0.002
_SAMPLE_LENGTHS = (1, 3, 6, 10)


class Outputs(NamedTuple):
    """What a file gives for the samples. The last two are empty without a text signature."""

    ids: list[list[int]]
    scores: list[float]
    texts: list[str]
    text_scores: list[float]


def sample_inputs(
    model: keras.Model, tokenizers: tuple[Any, ...], options: ExportOptions
) -> tuple[np.ndarray, list[str]]:
    """A padded batch of ids, and with a tokenizer the texts that they encode."""
    ordinary = np.setdiff1d(np.arange(model.vocabulary_size), model.special_ids)
    if tokenizers:  # the commonest subwords
        is_byte = tokenizers[0].processor.is_byte
        ordinary = np.array([id_ for id_ in ordinary[1:1000].tolist() if not is_byte(id_)][:200])
    random = np.random.default_rng(0)
    rows = [random.choice(ordinary, length).tolist() for length in _SAMPLE_LENGTHS]
    limit = options.max_source_length - 1
    if not tokenizers:
        return with_end([row[:limit] for row in rows], model.special_ids), []
    texts = [*tokenizers[0].decode(rows), " Cafe\u0301,\t中 🙂"]
    texts = [text for text in texts if 0 < len(tokenizers[0].encode(text)) <= limit]
    if not texts:
        raise ValueError(f"`max_source_length` = {limit + 1} leaves no room for any text.")
    return with_end(tokenizers[0].encode(texts), model.special_ids), texts


def compare(
    model: keras.Model, tokenizers: tuple[Any, ...], options: ExportOptions, got: Outputs
) -> None:
    """Scores the file's own outputs with the live model, so that a near-tie is no mismatch."""
    sources, _ = sample_inputs(model, tokenizers, options)
    ids = np.array(got.ids)
    lengths = np.maximum((ids != model.special_ids.pad).sum(axis=1), 1)
    live = model.score(sources, ids, length_penalty=options.length_penalty)
    scores = np.array(got.scores)

    # The text signature must agree with the id signature, which ties in its tokenizer.
    if got.texts:
        same = np.equal(got.texts, tokenizers[1].decode(ids))
        if not same.any():
            raise ExportError(f"The exported text signature gives {got.texts}, unlike its ids.")
        scores = np.stack([scores, np.where(same, got.text_scores, scores)])
    error = np.max(
        np.mean(np.abs(scores - live) * lengths ** (options.length_penalty - 1), axis=-1)
    )
    tolerance = _TOLERANCES.get(options.quantize or "", _FLOAT32_TOLERANCE)
    if not error <= tolerance:
        raise ExportError(
            f"The exported model does not match the live one: its log-probabilities are off by "
            f"{error:.3g} a token, where {tolerance} is allowed. Nothing was written."
        )
