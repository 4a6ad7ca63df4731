"""Any model with a tokenizer on either side of it, or on both."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_tfm.backend.checks import ChecksTensors, check_keras_3
from keras_tfm.backend.programs import all_layers
from keras_tfm.backend.rebuilding import rebuilt
from keras_tfm.checks import check_count
from keras_tfm.decoding.options import MAX_LENGTH, SearchOptions
from keras_tfm.decoding.search import Hypotheses
from keras_tfm.export.exporter import export
from keras_tfm.export.subject import TextSides
from keras_tfm.files import (
    FORMAT_VERSION,
    UNZIPPED_MODEL,
    PathLike,
    check_format_version,
    check_not_h5,
    replacing,
)
from keras_tfm.models.generative import Generative
from keras_tfm.models.stack_model import StackModel
from keras_tfm.text.fitting import adopt
from keras_tfm.text.framing import Framing, Role, continuation
from keras_tfm.text.limits import encode_within
from keras_tfm.text.lines import text_list
from keras_tfm.text.predicting import Predictor
from keras_tfm.text.tokenizer import TextCodec, Tokenizer
from keras_tfm.text.translation import Translation, best_texts
from keras_tfm.training.objectives import check_objectives

DEFAULT_SOURCE_LENGTH = 1024


@keras.saving.register_keras_serializable("keras_tfm")
class TextModel(ChecksTensors, keras.Model):
    """A model and its tokenizers, which run, save and export as one.

    Args:
        model: Any Keras model. To write text it must generate, as our three models and any
            `tfm.Generative` do.
        input_tokenizer: Makes the input text. A model that does not generate gets its ids as they
            are, a source gets the end token, and a language model's prompt the start token.
        output_tokenizer: Makes the output text.
        max_source_length: Longer texts are refused; in tokens. None is the length that the
            model's input is fixed to, or else 1,024.

    A tokenizer is a `Tokenizer`, one of keras-nlp's, or `TextVectorization`. Only the first can
    run inside an export.

    >>> tokenizer = tfm.Tokenizer.train(["A fine film.", "A dull film."], vocabulary_size=300)
    >>> layers = keras.layers
    >>> classifier = keras.Sequential(
    ...     [
    ...         keras.Input((None,), dtype="int32"),
    ...         layers.Embedding(tokenizer.vocabulary_size, 8, mask_zero=True),
    ...         tfm.TransformerEncoderBlock(num_heads=2),
    ...         layers.GlobalAveragePooling1D(),
    ...         layers.Dense(2, "softmax"),
    ...     ]
    ... )
    >>> tfm.TextModel(classifier, input_tokenizer=tokenizer).run(["A fine film."]).shape
    (1, 2)
    """

    _signature = "run"

    def __init__(
        self,
        model: keras.Model,
        input_tokenizer: TextCodec | keras.layers.Layer | None = None,
        output_tokenizer: TextCodec | keras.layers.Layer | None = None,
        *,
        max_source_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        _check_parts(model, input_tokenizer is not None, output_tokenizer is not None)
        self._framing = None if input_tokenizer is None else Framing.of(model)
        self.model = model
        self.input_tokenizer, self.output_tokenizer = adopt(
            model, input_tokenizer, output_tokenizer
        )
        fixed = self._framing and self._framing.length
        if max_source_length is None:
            max_source_length = fixed or DEFAULT_SOURCE_LENGTH
        most = fixed or MAX_LENGTH if self._framing else None
        check_count("max_source_length", max_source_length, most)
        self.max_source_length = max_source_length
        self.built = True

    def __dir__(self) -> list[str]:
        # Keras saves a layer under the first name that it finds, and format 1 has `layers` there.
        return [name for name in super().__dir__() if name != "input_tokenizer"]

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """The model's outputs for its own inputs."""
        return self.model(inputs, training=training)

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, with the checks of the model's own."""
        if isinstance(self.model, StackModel):
            metrics = kwargs.get("metrics"), kwargs.get("weighted_metrics")
            check_objectives(self.model.special_ids.pad, loss, metrics)
        super().compile(optimizer, loss, **kwargs)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, on the model's own inputs."""
        _check_not_text(x)
        return super().fit(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, on the model's own inputs."""
        _check_not_text(x)
        return super().predict(x, *args, **kwargs)

    def run(self, inputs: Any, **options: Any) -> Any:
        """A result for each input, or one for one string.

        That is a text if there is an output tokenizer. Otherwise it is a row of the model's
        outputs, or of the ids that it generates. A language model's text is what follows the
        prompt, with any space between them.

        The options are those of `Generative.generate`, but `beam_size` is 4 unless sampling.
        Warns if a text, other than a language model's, reached `max_length`.
        """
        is_one = isinstance(inputs, str)
        if self.output_tokenizer is not None:
            found = self.candidates(inputs, n_best=1, **options)
            return best_texts(found, is_one, warn=self.model.has_source)
        if isinstance(self.model, Generative):
            ids = self._search(self.encode(inputs), self._search_options(options)).ids[:, 0]
            return ids[0] if is_one else ids
        if options:
            raise ValueError(
                f"{self.model.name} does not generate, so {list(options)} do not apply."
            )
        outputs = self._predictor(self._rows(self.encode(inputs)))
        return keras.tree.map_structure(lambda x: x[0], outputs) if is_one else outputs

    def candidates(
        self, texts: Any, *, n_best: int | None = None, **options: Any
    ) -> list[list[Translation]]:
        """For each input, its `n_best` texts (by default the whole beam), best first.

        The options are those of `Generative.generate`, but `beam_size` is 4 unless sampling.
        """
        tokenizer, search = self._writer(), self._search_options(options)
        if n_best is not None:
            check_count("n_best", n_best, search.beam_size)
        unread: set[int] = set()
        if self._framing is None:
            found = self.model.hypotheses(texts, **vars(search))
        else:
            texts = text_list("texts", texts)
            encoded = self.encode(texts)
            found = self._search(encoded, search)
            if isinstance(reader := self.input_tokenizer, Tokenizer):
                unread = {row for row, ids in enumerate(encoded) if reader.unknown_id in ids}
        if not (is_finite := np.isfinite(found.scores[:, 0])).all():
            raise ValueError(
                f"The model gives NaN for input {is_finite.argmin()}. Unless that input holds NaN, "
                "its training must have diverged."
            )

        kept = found.scores[:, :n_best] > -np.inf
        rows, ids = np.nonzero(kept)[0].tolist(), found.ids[:, :n_best][kept]
        if self._framing and self._framing.role is Role.PROMPT:
            prompts = [(texts[row], encoded[row]) for row in rows]
            written = [continuation(tokenizer, *x, y) for x, y in zip(prompts, ids, strict=True)]
        else:
            written = tokenizer.decode(ids)
        results: list[list[Translation]] = [[] for _ in kept]
        for row, text, score in zip(rows, written, found.scores[:, :n_best][kept], strict=True):
            results[row].append(
                Translation(text, float(score), bool(found.cut[row]), unread=row in unread)
            )
        return results

    def score(self, sources: Any, targets: Iterable[str], **options: Any) -> np.ndarray:
        """The model's score for each input and its given text: higher is likelier.

        `length_penalty` is as in `generate`.
        """
        encoded = encode_within(self._writer().encode, targets, MAX_LENGTH, added=1)
        target_ids = [[*ids, self.model.special_ids.end] for ids in encoded]
        inputs = sources if self._framing is None else self._rows(self.encode(sources))
        return self.model.score(inputs, target_ids, **options)

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of input texts, none of which may be longer than `max_source_length`."""
        if self.input_tokenizer is None or self._framing is None:
            raise ValueError("This model has no `input_tokenizer`.")
        limit, added = self.max_source_length, self._framing.added
        return encode_within(self.input_tokenizer.encode, texts, limit, added)

    def _search_options(self, options: dict[str, Any]) -> SearchOptions:
        return SearchOptions.for_text(**options)

    def _rows(self, encoded: list[list[int]]) -> list[list[int]]:
        assert self._framing is not None
        return list(map(self._framing.row, encoded))

    def _writer(self) -> TextCodec:
        if self.output_tokenizer is None:
            raise ValueError("This model has no `output_tokenizer`.")
        return self.output_tokenizer

    def _search(self, encoded: list[list[int]], search: SearchOptions) -> Hypotheses:
        """A blank source gets one empty hypothesis, without the model."""
        asked = [row for row, ids in enumerate(encoded) if ids or not self.model.has_source]
        part = self.model.hypotheses(self._rows([encoded[row] for row in asked]), **vars(search))
        if len(asked) == len(encoded):
            return part
        scores = [0, *[-np.inf] * (search.beam_size - 1)]
        blank = self.model.special_ids.pad, scores, False, True
        found = [np.empty((len(encoded), *x.shape[1:]), x.dtype) for x in part]
        for whole, values, default in zip(found, part, blank, strict=True):
            whole[:], whole[asked] = default, values
        return Hypotheses(*found)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        assert self._framing is not None
        return Predictor(self.model, self._framing.dtype)

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Writes one `.keras` file, without the optimizer. A failure leaves an older file whole."""
        check_not_h5(filepath)
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and `overwrite` is False.")
        is_compiled = any(getattr(layer, "compiled", False) for layer in all_layers(self))
        bare = self.copy() if is_compiled else self
        with replacing(filepath, UNZIPPED_MODEL) as draft:
            keras.saving.save_model(bare, draft, **kwargs)

    def export(self, filepath: PathLike, format: str | None = None, **options: Any) -> None:
        """Writes one file, or folder, with the tokenizers inside, and checks it.

        Takes the options of `Generative.export`, but `beam_size` is 4 unless sampling.
        """
        export(self.model, filepath, format, self._sides(), self.max_source_length, **options)

    def _sides(self) -> TextSides:
        return TextSides.of(self._signature, self.input_tokenizer, self.output_tokenizer)

    def copy(self, **changes: Any) -> Self:
        """The same tokenizers around `model.copy(**changes)`. Any model takes a `dtype`."""
        is_ours = isinstance(self.model, StackModel)
        model = self.model.copy(**changes) if is_ours else rebuilt(self.model, **changes)
        return type(self)(model, self.input_tokenizer, self.output_tokenizer, **self._settings())

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("max_source_length", "name", "trainable")}

    def _parts(self) -> dict[str, Any]:
        """A tokenizer that serves both sides is saved once."""
        is_shared = self.output_tokenizer is self.input_tokenizer
        second = "input_tokenizer" if is_shared else self.output_tokenizer
        return {"input_tokenizer": self.input_tokenizer, "output_tokenizer": second}

    def get_config(self) -> dict[str, Any]:
        config = {"model": self.model} | self._parts() | self._settings()
        return keras.saving.serialize_keras_object(config) | {"format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        check_format_version(config.pop("format_version"))
        parts = {
            name: keras.saving.deserialize_keras_object(part, custom_objects)
            for name, part in config.items()
            if isinstance(part, dict)
        }
        if config.get("output_tokenizer") == "input_tokenizer":
            parts["output_tokenizer"] = parts["input_tokenizer"]
        return cls(**config | parts)


def _check_parts(model: object, reads_text: bool, writes_text: bool) -> None:
    check_keras_3(model)
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model; got {type(model).__name__}.")
    if not (reads_text or writes_text):
        raise ValueError("Give an `input_tokenizer`, an `output_tokenizer`, or both.")
    if writes_text and not isinstance(model, Generative):
        raise TypeError(
            f"{model.name} does not generate, so it has no use for an `output_tokenizer`. See "
            "`tfm.EncoderDecoder`, or `tfm.Generative` for an architecture of your own."
        )


def _check_not_text(x: Any) -> None:
    first = x[0] if isinstance(x, list | tuple | np.ndarray) and len(x) else x
    if isinstance(first, str):
        raise TypeError("Texts go to `run`. To train, fit `.model` on the ids of `encode`.")
