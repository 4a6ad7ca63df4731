"""Compares what an exported file gives with the live model. Converters can fail silently."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_tfm.export.subject import Subject
from keras_tfm.runtime.outcomes import ExportError
from keras_tfm.text.framing import Role, continuation
from keras_tfm.text.predicting import Predictor

# The mean error that each precision may make: in a token's log-probability, or in the outputs of a
# model that does not generate, as a share of their size.
_TOLERANCES = {"int8": 0.15, "float16": 0.02}
_FLOAT32_TOLERANCE = 0.002


class Outputs(NamedTuple):
    """What a file gives for each sample."""

    generated: list[dict[str, Any]]  # by the `generate` signature
    answers: list[dict[str, Any]]  # by the signature that has tokenizers, with `text` as a string


def named_outputs(outputs: Any) -> dict[str, Any]:
    """`output`, or where a model has several, `output_` and each one's key or number."""
    found = keras.tree.flatten_with_path(outputs)
    if len(found) == 1:
        return {"output": found[0][1]}
    return {"_".join(map(str, ("output", *path))): x for path, x in found}


def compare(subject: Subject, got: Outputs) -> None:
    error = (_error_of_scores if subject.generates else _error_of_outputs)(subject, got)
    tolerance = _TOLERANCES.get(subject.options.quantize or "", _FLOAT32_TOLERANCE)
    if not error <= tolerance:
        what = "log-probabilities" if subject.generates else "outputs"
        unit = "a token" if subject.generates else "of their size"
        raise ExportError(
            f"The exported model does not match the live one: its {what} are off by {error:.3g} "
            f"{unit}, where {tolerance} is allowed. Nothing was written."
        )


def _error_of_outputs(subject: Subject, got: Outputs) -> float:
    predict = Predictor(subject.model, subject.framing.dtype)
    live = [named_outputs(predict([ids.tolist()])) for (ids,) in subject.sample_rows()]
    errors = []
    for name in live[0]:
        wanted, found = (
            np.concatenate([np.ravel(row[name]) for row in rows], dtype="float64")
            for rows in (live, got.answers)
        )
        if wanted.shape != found.shape:
            raise ExportError(f"The exported model's `{name}` has another shape than the live one.")
        errors.append(np.abs(found - wanted).mean() / max(np.abs(wanted).mean(), 1e-3))
    return float(np.max(errors))


def _error_of_scores(subject: Subject, got: Outputs) -> float:
    """Scores the file's own outputs with the live model, so that a near-tie is no mismatch."""
    model, penalty = subject.model, subject.options.search.length_penalty
    ids, scores = (np.array([row[name] for row in got.generated]) for name in ("ids", "score"))
    lengths = np.maximum((ids != model.special_ids.pad).sum(axis=1), 1)
    live = model.score(subject.as_live_inputs(subject.sample_rows()), ids, length_penalty=penalty)

    # The other signature must agree with `generate`, which ties in the tokenizers.
    if got.answers and subject.sides.rules:
        scores = np.stack([scores, scores + _offsets_in_whole_texts(subject, ids, scores, got)])
    elif got.answers:
        name = "text" if subject.sides.writer else "output"
        answers = [row[name] for row in got.answers]
        same = list(map(np.array_equal, answers, _written(subject, ids)))
        if not any(same):
            raise ExportError(f"The exported text signature gives {answers}, unlike its ids.")
        scores = np.stack([scores, np.where(same, [row["score"] for row in got.answers], scores)])
    return float(np.max(np.mean(np.abs(scores - live) * lengths ** (penalty - 1), axis=-1)))


def _offsets_in_whole_texts(
    subject: Subject, ids: np.ndarray, scores: np.ndarray, got: Outputs
) -> np.ndarray:
    """For each of the samples' sentences, how far its text's score is from the mean of theirs.

    A near-tie may change some texts, whose scores then say nothing.
    """
    sentences, answers = subject.sample_sentences(), [row["text"] for row in got.answers]
    joined, owners = sentences.joined(_written(subject, ids)), np.array(sentences.owners)
    same = [text == answer for (text, _), answer in zip(joined, answers, strict=True)]
    if not any(same):
        raise ExportError(f"The exported text signature gives {answers}, unlike its ids.")
    return np.array(
        [got.answers[n]["score"] - scores[owners == n].mean() if same[n] else 0 for n in owners]
    )


def _written(subject: Subject, ids: np.ndarray) -> Any:
    reader, writer = subject.sides.reader, subject.sides.writer
    if writer is None:
        return ids
    if reader is None or subject.framing.role is not Role.PROMPT:
        return writer.decode(ids)
    rows = zip(subject.sample_texts(), ids, strict=True)
    return [continuation(writer, text, reader.encode(text), row) for text, row in rows]
