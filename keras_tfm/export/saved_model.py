"""A SavedModel for servers, whose texts are batches of strings."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor, tracing_for
from keras_tfm.export import graphs
from keras_tfm.export.answers import (
    Row,
    answer,
    length_name,
    longest_outputs,
    padded_to,
    read_row,
    status_of,
)
from keras_tfm.export.subject import Subject
from keras_tfm.export.text_graph import detokenize
from keras_tfm.export.typed_graph import as_string, many_texts
from keras_tfm.export.verification import Outputs
from keras_tfm.runtime.outcomes import CUT, WHOLE

_KEY = "serving_default"


def write(subject: Subject, path: Path) -> None:
    endpoints = {_KEY: _serving_endpoint(subject)} if subject.sides.signature else {}
    if subject.generates:
        endpoints["generate"] = graphs.generate_endpoint(subject, batch=None)
    with graphs.tracing(subject), tracing_for("portable"):
        graphs.save({name: endpoint.traced() for name, endpoint in endpoints.items()}, path)


def _serving_endpoint(subject: Subject) -> graphs.Endpoint:
    def of_tensors(seed: Tensor | None = None, **inputs: Tensor) -> dict[str, Tensor]:
        found = graphs.search(subject, list(inputs.values()), seed)
        return _written(subject, found, tf.zeros_like(found.cut))

    def of_texts(text: Tensor, seed: Tensor | None = None) -> dict[str, Tensor]:
        def of_sentences(sentences: Tensor) -> dict[str, Tensor]:
            serve = _together if subject.takes_padded_ids else _one_by_one
            return serve(subject, *_read(subject, sentences), seed)

        rules = subject.sides.rules
        return many_texts(text, rules, of_sentences) if rules else of_sentences(text)

    seed = graphs.seed_spec(subject)
    if subject.sides.reader is None:
        return graphs.Endpoint(of_tensors, graphs.tensor_specs(subject, batch=None) | seed)
    return graphs.Endpoint(of_texts, {"text": tf.TensorSpec([None], tf.string)} | seed)


def _read(subject: Subject, texts: Tensor) -> tuple[Row, Tensor]:
    """Each text's row, padded to one width, and its length."""
    width = subject.framing.length or subject.options.max_source_length

    def read(text: Tensor) -> tuple[Row, Tensor]:
        row = read_row(subject, tf.io.decode_raw(text, tf.uint8))
        ids = padded_to(row.ids, width, subject.framing.special_ids.pad)
        return row._replace(ids=ids), tf.size(row.ids)

    flags = [tf.TensorSpec([], tf.bool)] * 3
    specs = Row(tf.TensorSpec([width], tf.int32), *flags), tf.TensorSpec([], tf.int32)
    return tf.map_fn(read, texts, fn_output_signature=specs)


def _together(subject: Subject, rows: Row, lengths: Tensor, seed: Tensor) -> dict[str, Tensor]:
    ids = rows.ids[:, : tf.maximum(tf.reduce_max(lengths), 1)]
    found = graphs.search(subject, [ids], seed, rows.wanted, numbers=_numbers(rows))
    outputs = _written(subject, found, rows.joins)
    return outputs | {"status": status_of(subject, rows, outputs["status"])}


def _one_by_one(subject: Subject, rows: Row, lengths: Tensor, seed: Tensor) -> dict[str, Tensor]:
    """For a model that padding may change. An output for each token is padded, and has a length."""
    rooms = longest_outputs(subject)

    @tf.function(autograph=False)
    def one(row: Row, length: Tensor, number: Tensor) -> dict[str, Tensor]:
        ids = row.ids if subject.framing.length else row.ids[:length]
        outputs = answer(subject, row._replace(ids=ids), seed, number)
        for name, room in rooms.items():
            outputs[length_name(name)] = tf.shape(outputs[name])[0]
            outputs[name] = padded_to(outputs[name], room)
        return outputs | ({"text": as_string(outputs["text"])} if "text" in outputs else {})

    columns = rows, lengths, _numbers(rows)
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), columns)
    one = one.get_concrete_function(*specs)
    results = tf.nest.map_structure(tf.TensorSpec.from_tensor, one.structured_outputs)
    outputs = tf.map_fn(lambda row: one(*row), columns, fn_output_signature=results)
    return outputs | {
        name: outputs[name][:, : tf.reduce_max(outputs[length_name(name)])] for name in rooms
    }


def _numbers(rows: Row) -> Tensor:
    """A live model does not count the rows that it never sees."""
    return tf.cumsum(tf.cast(rows.wanted, tf.int32), exclusive=True)


def _written(subject: Subject, found: graphs.Found, joins: Tensor) -> dict[str, Tensor]:
    outputs = {"score": found.score, "status": tf.where(found.cut, CUT, WHOLE)}
    if (writer := subject.sides.writer) is None:
        return outputs | {"output": found.ids}
    texts = tf.map_fn(
        lambda row: as_string(detokenize(row[0], writer, row[1])),
        (found.ids, joins),
        fn_output_signature=tf.TensorSpec([], tf.string),
    )
    return outputs | {"text": texts}


def try_out(subject: Subject, path: Path) -> Outputs:
    loaded = tf.saved_model.load(str(path))

    def call(key: str, **inputs: Any) -> dict[str, np.ndarray]:
        outputs = loaded.signatures[key](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    generated = graphs.try_generate(
        subject, lambda **inputs: call("generate", **inputs), subject.takes_padded_ids
    )
    if not subject.sides.signature:
        return Outputs(generated, [])
    batches: list[dict[str, Any]] = [{"text": subject.sample_texts()}]
    if subject.sides.reader is None:
        batches = list(map(subject.as_batch_of_one, subject.sample_rows()))
    results = (call(_KEY, **batch, **graphs.sample_seed(subject)) for batch in batches)
    return Outputs(generated, [_row(x, n) for x in results for n in range(len(x["status"]))])


def _row(batch: dict[str, np.ndarray], number: int) -> dict[str, Any]:
    row = {name: x[number] for name, x in batch.items()}
    row |= {
        name: x[: row[length_name(name)]] for name, x in row.items() if length_name(name) in row
    }
    return row | ({"text": row["text"].decode()} if "text" in row else {})
