"""A SavedModel for servers: a batch of strings in, a batch of strings out."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor, portable_ops
from keras_tfm.export.graphs import Endpoints, best_hypotheses, generate_endpoint, save_endpoints
from keras_tfm.export.options import ExportOptions
from keras_tfm.export.outcomes import CUT, TOO_LONG, WHOLE
from keras_tfm.export.verification import Outputs
from keras_tfm.text.lines import MAX_LINE_CHARACTERS


def write(
    model: keras.Model, tokenizers: tuple[Any, ...], path: Path, options: ExportOptions
) -> None:
    endpoints, resources = {}, []
    if tokenizers:
        try:
            from tensorflow_text import SentencepieceTokenizer
        except ImportError as error:
            raise ImportError(
                "A SavedModel that takes text needs tensorflow-text, which has no Windows build. "
                "Install it, or export ids alone with `translator.model.export`."
            ) from error
        by_proto = {t.proto: SentencepieceTokenizer(t.proto) for t in tokenizers}
        resources = list(by_proto.values())
        endpoints = _text_endpoint(
            model, by_proto[tokenizers[0].proto], by_proto[tokenizers[1].proto], options
        )
    with portable_ops():
        save_endpoints(model, endpoints | generate_endpoint(model, options), path, *resources)


def _text_endpoint(
    model: keras.Model, source: Any, target: Any, options: ExportOptions
) -> Endpoints:
    special = model.special_ids

    def serve(text: Tensor) -> dict[str, Tensor]:
        too_long = tf.strings.length(text, "UTF8_CHAR") > MAX_LINE_CHARACTERS
        ids = source.tokenize(tf.where(too_long, "", text))
        too_long |= ids.row_lengths() >= options.max_source_length
        rows = tf.where(~too_long & (ids.row_lengths() > 0))
        ids = tf.gather(ids, rows[:, 0])
        ended = tf.concat([ids, tf.fill([ids.nrows(), 1], special.end)], axis=1)
        found, scores, cut = best_hypotheses(
            model, ended.to_tensor(special.pad), options, tf.size(rows) > 0
        )
        words = tf.not_equal(found, special.pad) & tf.not_equal(found, special.end)
        texts = target.detokenize(tf.ragged.boolean_mask(found, words))

        def spread(values: Tensor, elsewhere: Any) -> Tensor:
            return tf.tensor_scatter_nd_update(tf.fill(tf.shape(text), elsewhere), rows, values)

        status = tf.where(too_long, TOO_LONG, spread(tf.where(cut, CUT, WHOLE), WHOLE))
        return {"text": spread(texts, ""), "score": spread(scores, 0.0), "status": status}

    return {"serving_default": (serve, [tf.TensorSpec([None], tf.string, name="text")])}


def try_out(path: Path, ids: np.ndarray, texts: list[str]) -> Outputs:
    loaded = tf.saved_model.load(str(path))
    found = loaded.signatures["generate"](ids=tf.constant(ids))
    outputs = Outputs(found["ids"].numpy().tolist(), found["score"].numpy().tolist(), [], [])
    if texts:
        served = loaded.signatures["serving_default"](text=tf.constant(texts))
        outputs.texts.extend(text.decode() for text in served["text"].numpy())
        outputs.text_scores.extend(served["score"].numpy().tolist())
    return outputs
