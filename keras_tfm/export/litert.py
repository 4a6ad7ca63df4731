"""One `.tflite` file of builtin ops: the tokenizer, the encoder, the search and the detokenizer."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor, portable_ops
from keras_tfm.export import graphs
from keras_tfm.export.flatbuffer import compact
from keras_tfm.export.options import ExportOptions
from keras_tfm.export.outcomes import CUT, TOO_LONG, WHOLE
from keras_tfm.export.runtime import open_interpreter
from keras_tfm.export.text_graph import detokenize, tokenize
from keras_tfm.export.verification import Outputs
from keras_tfm.ids import SpecialIds

_MOST_BYTES_A_TOKEN = 32  # Longer input is refused unread.


def write(
    model: keras.Model, tokenizers: tuple[Any, ...], path: Path, options: ExportOptions
) -> None:
    if options.static:
        endpoints = graphs.static_endpoints(model, options)
    else:
        endpoints = _text_endpoint(model, tokenizers, options) if tokenizers else {}
        endpoints |= graphs.generate_endpoint(model, options)
    with tempfile.TemporaryDirectory() as folder:
        with portable_ops() if options.static else contextlib.nullcontext():
            graphs.save_endpoints(model, endpoints, folder)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=list(endpoints))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        path.write_bytes(compact(converter.convert(), options.quantize))


def _text_endpoint(
    model: keras.Model, tokenizers: tuple[Any, ...], options: ExportOptions
) -> graphs.Endpoints:
    limit = options.max_source_length

    def translate(text: Tensor) -> dict[str, Tensor]:
        too_many_bytes = tf.size(text) > _MOST_BYTES_A_TOKEN * limit
        # A space changes nothing, and spares every op after it an empty tensor.
        spaced = tf.concat([tf.constant([32], tf.uint8), text], axis=0)
        spaced = spaced[: tf.where(too_many_bytes, 1, tf.size(spaced))]
        ids = tokenize(tf.cast(spaced, tf.int32), tokenizers[0].proto, limit)
        too_long = too_many_bytes | (tf.size(ids) > limit)
        wanted = ~too_long & (tf.size(ids) > 1)
        found, scores, cut = graphs.best_hypotheses(model, ids[None], options, wanted, padded=False)
        return {
            "text": detokenize(found[0], tokenizers[1].proto),
            "status": tf.where(too_long, TOO_LONG, tf.where(cut[0], CUT, WHOLE)),
            "score": scores[0],
        }

    return {"translate": (translate, [tf.TensorSpec([None], tf.uint8, name="text")])}


def try_out(
    path: Path, ids: np.ndarray, texts: list[str], options: ExportOptions, special: SpecialIds
) -> Outputs:
    interpreter = open_interpreter(path.read_bytes())
    if options.static:
        rows, scores = zip(
            *(_decode_by_steps(interpreter, row, options, special) for row in ids), strict=True
        )
        return Outputs(list(rows), list(scores), [], [])
    found = interpreter.get_signature_runner("generate")(ids=ids)
    outputs = Outputs(found["ids"].tolist(), found["score"].tolist(), [], [])
    for text in texts:
        result = interpreter.get_signature_runner("translate")(
            text=np.frombuffer(text.encode(), np.uint8)
        )
        outputs.texts.append(result["text"].tobytes().decode())
        outputs.text_scores.append(float(result["score"]))
    return outputs


def _decode_by_steps(
    interpreter: Any, ids: np.ndarray, options: ExportOptions, special: SpecialIds
) -> tuple[list[int], float]:
    """Drives a static file for a few greedy steps, as an app would."""
    source = np.pad(ids, (0, options.max_source_length - len(ids)), constant_values=special.pad)
    state = interpreter.get_signature_runner("encode")(ids=source[None])
    decode = interpreter.get_signature_runner("decode")
    for name in ("keys", "values"):
        state[name] = np.zeros(decode.get_input_details()[name]["shape"], "float32")
    tokens, total = [special.start], 0.0
    for index in range(min(options.max_length, 8)):
        state |= decode(
            token=np.array([tokens[-1:]], "int32"), index=np.array([index], "int32"), **state
        )
        logits = state.pop("logits")[0]
        tokens.append(
            int(np.where(np.arange(len(logits)) == special.pad, -np.inf, logits).argmax())
        )
        total += float(logits[tokens[-1]] - np.logaddexp.reduce(logits))
    return tokens[1:], total / (len(tokens) - 1) ** options.length_penalty
