"""`generate`, `score` and `export`, for any model that can start and step."""

import functools
import inspect
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Tensor, to_numpy
from keras_tfm.backend.programs import Programs
from keras_tfm.checks import check_count
from keras_tfm.decoding.batching import IdRows, Rows, TensorRows
from keras_tfm.decoding.driver import log_probability_by_steps
from keras_tfm.decoding.generator import Generator
from keras_tfm.decoding.interface import Decodable
from keras_tfm.decoding.options import SearchOptions
from keras_tfm.decoding.search import Hypotheses
from keras_tfm.decoding.strategies import normalized
from keras_tfm.export.exporter import export
from keras_tfm.files import PathLike
from keras_tfm.ids import id_matrix


class Generative(Decodable):
    """Gives a Keras model of your own `generate`, `score` and `export`, and a place in `TextModel`.

    Put it before `keras.Model` among the bases, set `vocabulary_size`, and define two methods:

    - `start(source, prompt, width)` returns the state of `width` hypotheses for each row: nested
      tensors. `prompt` is None, or has `inputs` and `mask`, both `[batch, length]`: all of the
      prompt but its last id, padded on the left.
    - `step(tokens, parents, index, state)` returns `(logits, state)`, as for `tfm.search`. The
      first `tokens` are the prompt's last id, or else the start token.

    Unless you define `get_config`, it is saved by its constructor's arguments.

    Attributes:
        vocabulary_size: The number of ids. `target_vocabulary_size` gives the output another.
        special_ids: A `tfm.SpecialIds`.
        source_spec: By default, the source is ids that are padded with the padding id. None makes
            a language model, and a `keras.Input`, or a list or dict of them, any other source.

    >>> class Bigrams(tfm.Generative, keras.Model):
    ...     vocabulary_size, source_spec = 50, None
    ...
    ...     def __init__(self, **kwargs):
    ...         super().__init__(**kwargs)
    ...         self.table = keras.layers.Embedding(50, 50)
    ...         self.table.build()
    ...
    ...     def start(self, source, prompt, width):
    ...         return ()
    ...
    ...     def step(self, tokens, parents, index, state):
    ...         return self.table(tokens), state
    >>> Bigrams().generate([[2, 7], [2]], beam_size=3, max_length=8).shape
    (2, 8)
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if keras.Model in cls.__mro__[: cls.__mro__.index(Generative)]:
            raise TypeError(
                f"Write `class {cls.__name__}(tfm.Generative, keras.Model)`, in that order, or "
                "Keras's `export` would hide ours."
            )

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Keras notes a layer's arguments, but not a model's.
        model = super().__new__(cls)
        bind = inspect.signature(cls.__init__).bind
        vars(model)["_bound_arguments"] = functools.partial(bind, None, *args, **kwargs)
        return model

    def get_config(self) -> dict[str, Any]:
        if type(self).get_config is not Generative.get_config:
            return super().get_config()  # type: ignore[misc]
        bound = vars(self)["_bound_arguments"]()
        names = list(bound.signature.parameters)[1 : len(bound.args)]
        return dict(zip(names, bound.args[1:], strict=True)) | bound.kwargs

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        def revived(value: Any) -> Any:
            is_nested = isinstance(value, dict | list)
            return (
                keras.saving.deserialize_keras_object(value, custom_objects) if is_nested else value
            )

        return cls(**{name: revived(value) for name, value in config.items()})

    def generate(
        self,
        inputs: Any = None,
        *,
        n_best: int | None = None,
        return_scores: bool = False,
        **options: Any,
    ) -> Any:
        """Decodes a batch into `[batch, max_length]`: the new tokens, the end token, then padding.

        Args:
            inputs: The sources, or a language model's prompts. Ids are taken as they are: an
                array that is padded on either side, or lists of any lengths.
            prompt_ids: Beside sources, the decoder's first inputs, from the start token on.
            beam_size: 1, the default, is greedy.
            max_length: The longest output, counting the end token; 256 by default.
            min_length: The shortest, counted likewise.
            no_repeat_ngram_size: No so many tokens in a row come twice in an output.
            length_penalty: A score is the log-probability divided by length to this power.
            temperature, top_k, top_p: Any of these turns on sampling. Temperature 0 is greedy.
            seed: Seeds the sampling, alike on every backend and in exports.
            n_best: Returns `[batch, n_best, max_length]`, best first. At most `beam_size`.
            return_scores: Returns `(ids, scores)`.
        """
        if n_best is not None:
            check_count("n_best", n_best, options.get("beam_size", SearchOptions.beam_size))
        found = self.hypotheses(inputs, **options)
        kept = 0 if n_best is None else slice(n_best)
        return (found.ids[:, kept], found.scores[:, kept]) if return_scores else found.ids[:, kept]

    def hypotheses(
        self, inputs: Any = None, *, prompt_ids: Any = None, **options: Any
    ) -> Hypotheses:
        """Like `generate`, but returns the whole beam, its scores, and which rows were cut."""
        checked = SearchOptions.of(**options)
        return self._generator(inputs, prompt_ids).search(checked)

    def score(
        self,
        inputs: Any,
        target_ids: Any,
        *,
        prompt_ids: Any = None,
        length_penalty: float = SearchOptions.length_penalty,
    ) -> np.ndarray:
        """The score, `[batch]`, of targets in the form that `generate` returns."""
        pad_id = self.special_ids.pad
        targets = id_matrix("target_ids", target_ids, self.target_vocabulary_size, pad_id)
        totals = self._generator(inputs, prompt_ids).log_probabilities(IdRows(targets, pad_id))
        counts = np.maximum((targets != pad_id).sum(axis=1), 1)
        return to_numpy(normalized(ops.convert_to_tensor(totals), counts, length_penalty))

    def export(self, filepath: PathLike, format: str | None = None, **options: Any) -> None:
        """Writes the search as the signature `generate`, runs it, and raises if it differs.

        Args:
            format: "litert" or "tf_saved_model". None follows the name: `.tflite` or a folder.
            beam_size, max_length and the other options of `generate`: They are fixed in the file.
                One that samples takes a `seed`.
            quantize: "int8" or "float16" weights, for LiteRT.
            static: Writes `encode` and one `decode` step with fixed shapes, for delegates.
            max_source_length: The longest input of a text, fixed-size or static signature.
            samples: A few real inputs to check the file on, in place of random ones.
        """
        export(self, filepath, format, **options)

    def log_probability(self, source: Any, prompt_ids: Tensor | None, target_ids: Tensor) -> Tensor:
        return log_probability_by_steps(self, source, prompt_ids, target_ids)

    @functools.cached_property
    def _programs(self) -> Programs:
        return Programs(self)

    def _generator(self, inputs: Any, prompt_ids: Any) -> Generator:
        if not self.has_source:
            if (inputs is None) == (prompt_ids is None):
                raise ValueError("A language model takes one batch of prompts, and no source.")
            inputs, prompt_ids = None, prompt_ids if inputs is None else inputs
        sources, prompts = self._source_rows(inputs) if self.has_source else None, None
        if prompt_ids is not None:
            prompts = self._id_rows("prompt_ids", prompt_ids, self.target_vocabulary_size)
        return Generator(self, self._programs, sources, prompts)

    def _source_rows(self, inputs: Any) -> Rows:
        if self.takes_padded_ids:
            return self._id_rows("source_ids", inputs, self.vocabulary_size)
        return TensorRows(self.source_spec, inputs)

    def _id_rows(self, name: str, ids: Any, vocabulary_size: int) -> IdRows:
        pad_id = self.special_ids.pad
        rows = IdRows(id_matrix(name, ids, vocabulary_size, pad_id), pad_id)
        if name == "prompt_ids" and self.special_ids.start == pad_id:
            rows.lengths = np.maximum(rows.lengths, 1)
        if not rows.lengths.all():
            hint = " A prompt begins with the start token." if name == "prompt_ids" else ""
            raise ValueError(f"Row {rows.lengths.argmin()} of `{name}` is all padding.{hint}")
        return rows
