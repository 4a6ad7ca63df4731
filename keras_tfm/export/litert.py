"""One `.tflite` file of builtin ops: the tokenizers, the model and the search."""

import dataclasses
import re
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from keras_tfm.backend import tracing_for
from keras_tfm.backend.programs import all_layers
from keras_tfm.export import fixed, graphs, static
from keras_tfm.export.answers import answer_endpoint, as_bytes, length_name
from keras_tfm.export.flatbuffer import compact, replace_custom_operations
from keras_tfm.export.splice import splice
from keras_tfm.export.subject import Subject
from keras_tfm.export.verification import Outputs
from keras_tfm.runtime.interpreters import open_interpreter
from keras_tfm.runtime.kit import Kit
from keras_tfm.runtime.outcomes import ONE_ROW, ExportError

# Above this many parameters a call's overhead does not show, and a signature more costs memory.
_SMALL = 16_000_000


def write(subject: Subject, path: Path) -> None:
    key, is_static = subject.sides.signature, subject.options.static
    if subject.generates:
        subject = dataclasses.replace(subject, model=subject.model.frozen())
    with tempfile.TemporaryDirectory() as folder:
        with graphs.tracing(subject), tracing_for("portable" if is_static else "interpreter"):
            functions = _functions(subject)
            graphs.save(functions, folder)
        converted = _convert(folder, list(functions))
    if key:
        splice(converted, f"{key}_fixed", key)
    content, kit = compact(converted, subject.options.quantize), _kit(subject)
    path.write_bytes(kit.attached_to(content) if kit else content)


def _kit(subject: Subject) -> Kit | None:
    """For a translator whose rows can share a batch. One that samples seeds each text apart."""
    sides, search = subject.sides, subject.options.search
    if not (sides.reader and sides.writer and _has_batches(subject) and subject.model.has_source):
        return None
    if search.samples or subject.framing.length or subject.framing.dtype != "int32":
        return None
    return Kit(
        reader=sides.reader,
        writer=sides.writer,
        rules=sides.rules,
        prefix_ids=list(sides.prefix_ids),
        max_source_length=subject.options.max_source_length,
        beam_size=search.beam_size,
        pad_id=subject.model.special_ids.pad,
        end_id=subject.model.special_ids.end,
    )


def _functions(subject: Subject) -> dict[str, Any]:
    if subject.options.static:
        return {name: endpoint.traced() for name, endpoint in static.endpoints(subject).items()}
    functions = {}
    if key := subject.sides.signature:
        answer = answer_endpoint(subject)
        functions[key] = answer.traced()
        outputs = functions[key].get_concrete_function().structured_outputs
        functions[f"{key}_fixed"] = fixed.shell_around(answer, outputs, subject).traced()
    if subject.generates:
        batch = None if _has_batches(subject) else 1
        functions["generate"] = graphs.generate_endpoint(subject, batch).traced()
    if _kit(subject) and subject.model.count_params() < _SMALL:
        functions[ONE_ROW] = graphs.one_row_endpoint(subject).traced()
    return functions


def _has_batches(subject: Subject) -> bool:
    """A recurrent layer converts only for a known number of rows."""
    is_recurrent = any(isinstance(x, keras.layers.RNN) for x in all_layers(subject.model))
    return subject.takes_padded_ids and not is_recurrent


def _convert(folder: str, keys: list[str]) -> schema.ModelT:
    converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=keys)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.allow_custom_ops = True  # so that they can be replaced, or else named
    try:
        converted = schema.ModelT.InitFromPackedBuf(converter.convert(), 0)
    except Exception as error:  # Its class is private, and its message can be megabytes long.
        reasons = dict.fromkeys(re.findall(r"error: (?:loc\(.*?\): )?(.{0,200})", str(error)))
        raise ExportError(f"LiteRT's converter failed: {'; '.join(list(reasons)[:3])}") from None
    if missing := replace_custom_operations(converted):
        raise ExportError(
            f"LiteRT has no builtin operation for {', '.join(missing)}. Replace the layers that "
            "need that, or export a SavedModel."
        )
    return converted


def try_out(subject: Subject, path: Path) -> Outputs:
    interpreter, rows = open_interpreter(path.read_bytes()), subject.sample_rows()
    if subject.options.static:
        return Outputs([static.decode_by_steps(subject, interpreter, row) for row in rows], [])
    generated = graphs.try_generate(
        subject,
        lambda **inputs: interpreter.get_signature_runner("generate")(**inputs),
        _has_batches(subject),
    )
    if ONE_ROW in interpreter.get_signature_list():
        run = interpreter.get_signature_runner(ONE_ROW)
        alone = graphs.try_generate(subject, run, together=False)
        if not any(
            np.array_equal(x["ids"], y["ids"]) for x, y in zip(alone, generated, strict=True)
        ):
            raise ExportError(f"The signatures `generate` and `{ONE_ROW}` differ.")
    examples = [{"text": as_bytes(text)} for text in subject.sample_texts()] or [
        subject.as_batch_of_one(row) for row in rows
    ]
    examples = examples if subject.sides.signature else []
    return Outputs(generated, [_answer(subject, interpreter, inputs) for inputs in examples])


def _answer(subject: Subject, interpreter: Any, inputs: dict[str, np.ndarray]) -> dict[str, Any]:
    key, seed = subject.sides.signature, graphs.sample_seed(subject)
    result = interpreter.get_signature_runner(key)(**inputs, **seed)
    if buffers := fixed.in_buffers(inputs, subject):
        twin = interpreter.get_signature_runner(f"{key}_fixed")(**buffers, **seed)
        for name, x in result.items():
            length = twin.get(length_name(name))
            y = twin[name] if length is None else twin[name][:length]
            if x.shape != y.shape or not np.allclose(x, y, atol=1e-4, equal_nan=True):
                raise ExportError(f"The signatures `{key}` and `{key}_fixed` differ in `{name}`.")
    return result | ({"text": result["text"].tobytes().decode()} if "text" in result else {})
