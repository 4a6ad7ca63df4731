"""What is exported: a model, any tokenizers around it, and the examples that check the file."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_tfm.backend.specs import UNDECLARED, by_name, columns_of, spec_of
from keras_tfm.checks import check_count
from keras_tfm.decoding.interface import SOURCE_IDS, Decodable
from keras_tfm.decoding.options import MAX_LENGTH
from keras_tfm.export.options import ExportOptions
from keras_tfm.ids import id_matrix
from keras_tfm.text.framing import Framing, input_spec_of
from keras_tfm.text.lines import text_list
from keras_tfm.text.tokenizer import TextCodec, Tokenizer
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.strings import Sentences

_SAMPLE_LENGTHS = (1, 3, 6, 10)


class TextSides(NamedTuple):
    """The name of the signature that has tokenizers, those, and what a translator adds."""

    signature: str = ""
    reader: Tokenizer | None = None
    writer: Tokenizer | None = None
    rules: Profile | None = None
    prefix_ids: tuple[int, ...] = ()

    @classmethod
    def of(cls, signature: str, reader: TextCodec | None, writer: TextCodec | None) -> "TextSides":
        return cls(signature, _for_a_graph(reader), _for_a_graph(writer))


def _for_a_graph(tokenizer: TextCodec | None) -> Tokenizer | None:
    if tokenizer is None:
        return None
    way_out = "The model alone exports on ids, as in `translator.model.export`."
    if not isinstance(tokenizer, Tokenizer):
        raise ValueError(f"Only a tfm.Tokenizer can run inside an export. {way_out}")
    if differences := tokenizer.differences():
        raise ValueError(
            f"An export cannot hold this sentencepiece model, which {differences}. {way_out}"
        )
    return tokenizer


@dataclass(frozen=True)
class Subject:
    model: keras.Model
    sides: TextSides
    options: ExportOptions
    given_samples: Any = None  # texts if it reads text, and otherwise the model's inputs

    def __post_init__(self) -> None:
        if self.options.static and not (self.generates and self.model.has_source):
            raise ValueError("`static` is for a model that generates from a source.")
        if self.reads_ids:
            most = self.framing.length or MAX_LENGTH
            check_count("max_source_length", self.options.max_source_length, most)

    @property
    def generates(self) -> bool:
        return isinstance(self.model, Decodable)

    @property
    def takes_padded_ids(self) -> bool:
        return self.generates and self.model.takes_padded_ids

    @property
    def reads_ids(self) -> bool:
        return self.sides.reader is not None or self.takes_padded_ids

    @functools.cached_property
    def framing(self) -> Framing:
        return Framing.of(self.model)

    @property
    def spec(self) -> Any:
        spec = input_spec_of(self.model)
        if spec is not UNDECLARED:
            return spec
        if self.reads_ids:
            return SOURCE_IDS
        if self.given_samples is None:
            raise ValueError(
                "A subclassed encoder does not declare its inputs, so pass a few as `samples=`. An "
                "axis in which they differ is left open."
            )
        return spec_of(self.given_samples)

    @property
    def inputs(self) -> dict[str, keras.KerasTensor]:
        """The model's, under names that a signature can have."""
        return {re.sub(r"\W", "_", name): x for name, x in by_name(self.spec).items()}

    def sample_texts(self) -> list[str]:
        if (reader := self.sides.reader) is None:
            return []
        if self.given_samples is None:  # the commonest subwords
            ids = range(min(reader.vocabulary_size, 1000))
            common = [
                x for x in ids if not reader.processor.is_byte(x) and reader.decode([x]).isalpha()
            ]
            common = common[:200] or list(ids)[-200:]
            texts = [*reader.decode(_drawn(common)), " Cafe\u0301,\t中 🙂"]
            texts += [f"{texts[1]} 42! {texts[2]}\n- a.org"] if self.sides.rules else []
        else:
            texts = text_list("samples", self.given_samples)
        limit = self.options.max_source_length - len(self.sides.prefix_ids)

        def fits(text: str) -> bool:
            parts = Sentences([text], self.sides.rules).sources if self.sides.rules else [text]
            return 0 < max(map(len, reader.encode(parts)), default=0) <= limit - self.framing.added

        texts = list(filter(fits, texts))
        if not texts:
            raise ValueError("`max_source_length` leaves no room for any text.")
        return texts

    def sample_sentences(self) -> Sentences:
        assert self.sides.rules is not None
        return Sentences(self.sample_texts(), self.sides.rules)

    def sample_rows(self) -> list[list[np.ndarray]]:
        """For each example, the model's inputs without a batch axis."""
        if not self.reads_ids:
            if self.given_samples is not None:
                return list(map(list, zip(*columns_of(self.spec, self.given_samples), strict=True)))
            random, limit = np.random.default_rng(0), self.options.max_source_length
            lengths = [limit if self.options.static else max(limit // n, 1) for n in (2, 3, 4)]
            return [[_noise(x, n, random) for x in self.inputs.values()] for n in lengths]
        framing, limit = self.framing, self.options.max_source_length
        if self.sides.reader is not None:
            texts = self.sample_sentences().sources if self.sides.rules else self.sample_texts()
            encoded = self.sides.reader.encode(texts)
            rows = [framing.row([*self.sides.prefix_ids, *ids]) for ids in encoded]
        elif self.given_samples is not None:
            pad, size = framing.special_ids.pad, self.model.vocabulary_size
            rows = [
                x[x != pad][:limit] for x in id_matrix("samples", self.given_samples, size, pad)
            ]
        else:
            ordinary = np.setdiff1d(np.arange(self.model.vocabulary_size), framing.special_ids)
            rows = [framing.row(row[: limit - 1]) for row in _drawn(ordinary)]
        return [[np.array(row, framing.dtype)] for row in rows]

    def as_batch_of_one(self, row: list[np.ndarray]) -> dict[str, np.ndarray]:
        return {name: x[None] for name, x in zip(self.inputs, row, strict=True)}

    def as_live_inputs(self, rows: list[list[np.ndarray]]) -> Any:
        columns = list(map(list, zip(*rows, strict=True)))
        if isinstance(self.spec, Mapping):
            return dict(zip(by_name(self.spec), columns, strict=True))
        return tuple(columns) if len(columns) > 1 else columns[0]


def _drawn(ids: Any) -> list[list[int]]:
    random = np.random.default_rng(0)
    return [random.choice(ids, length).tolist() for length in _SAMPLE_LENGTHS]


def _noise(spec: keras.KerasTensor, length: int, random: np.random.Generator) -> np.ndarray:
    """From 0 to 1; or else 1 and 2, which are ids that any embedding has and does not mask."""
    values = random.random([size or length for size in spec.shape[1:]])
    is_float = keras.backend.is_float_dtype(spec.dtype)
    return (values if is_float else 1 + 2 * values).astype(spec.dtype)
