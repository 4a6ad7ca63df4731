"""Subwords from sentencepiece, with settings that can also run inside a `.tflite` file."""

import base64
import io
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np
import sentencepiece

from keras_tfm.backend import to_numpy
from keras_tfm.checks import check_count
from keras_tfm.ids import DEFAULT_IDS, UNKNOWN_ID, SpecialIds, check_ids
from keras_tfm.text import string_tensors
from keras_tfm.text.lines import sample_of, text_list
from keras_tfm.text.normalization import ESCAPED_MARK, SPACE_MARK, as_table, normalization_rules
from keras_tfm.text.subwords import Subwords

_MOST_TRAINING_TEXTS = 200_000
_MOST_TRAINING_BYTES = 4096  # of one text
_ASCII = "".join(map(chr, range(33, 127)))


@runtime_checkable
class TextCodec(Protocol):
    """All that a `TextModel` knows of a tokenizer."""

    @property
    def vocabulary_size(self) -> int: ...

    @property
    def special_ids(self) -> SpecialIds: ...

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Without any special id."""

    def decode(self, ids: Any) -> Any:
        """The text of a row, which may hold the end token and padding, or a matrix's texts."""

    def pieces(self, ids: Iterable[int]) -> list[str]: ...


@keras.saving.register_keras_serializable("keras_tfm")
class Tokenizer(Subwords):
    """Turns text into subword ids and back. Make one with `Tokenizer.train`.

    Decoding gives back any text, up to composed accents and tidied white space: a character
    that is not in the vocabulary becomes its UTF-8 bytes. A pretrained vocabulary may have an
    unknown token instead.

    Args:
        proto: The bytes of a sentencepiece model.
        special_ids: The model's, where they are not padding 0, start 2 and end 3.
        vocabulary_size: The model's, if it is smaller. A piece past it becomes the unknown token.
        strips: Drops any spaces from the end of a decoded text, as Marian does.

    >>> tokenizer = tfm.Tokenizer.train(["A dog runs.", "Ein Hund rennt."], vocabulary_size=300)
    >>> tokenizer.decode(tokenizer.encode(["A  dog, 一只狗。"]))
    ['A dog, 一只狗。']
    """

    def __init__(
        self,
        proto: bytes,
        special_ids: SpecialIds | None = None,
        vocabulary_size: int | None = None,
        strips: bool = False,
    ) -> None:
        if not isinstance(proto, bytes):
            raise TypeError(
                f"`proto` must be the bytes of a sentencepiece model; got {proto!r:.60}. To learn "
                "a vocabulary, use `Tokenizer.train`."
            )
        super().__init__(proto, vocabulary_size, strips)
        processor = self.processor
        own = SpecialIds(processor.pad_id(), processor.bos_id(), processor.eos_id())
        if special_ids is None and own != DEFAULT_IDS:
            raise ValueError(
                f"This sentencepiece model has {own}, where -1 is none, but a tfm.Tokenizer needs "
                f"{DEFAULT_IDS} unless it is given `special_ids`."
            )
        self.special_ids = SpecialIds(*special_ids or DEFAULT_IDS)
        if vocabulary_size is not None:
            check_count("vocabulary_size", vocabulary_size, len(processor))
        if not all(
            0 <= x < self.vocabulary_size and processor.is_control(x) for x in self.special_ids
        ):
            raise ValueError(f"{self.special_ids} must be control pieces of the vocabulary.")

    @classmethod
    def train(cls, texts: Iterable[str], vocabulary_size: int = 8000) -> "Tokenizer":
        """Learns a unigram vocabulary from the texts, or from a sample of 200,000 of them.

        `vocabulary_size` counts 4 special ids and 256 bytes. It is an upper limit: little text
        gives fewer pieces.
        """
        check_count("vocabulary_size", vocabulary_size)
        if isinstance(texts, str):
            raise TypeError(
                "`texts` must be a list or another iterable of strings; got one string."
            )
        sample = [
            text.encode()[:_MOST_TRAINING_BYTES].decode(errors="ignore")
            for text in text_list("texts", sample_of(texts, _MOST_TRAINING_TEXTS))
            if text.strip()
        ]
        if not sample:
            raise ValueError("There is no text to learn a vocabulary from.")
        for coverage in (1.0, 0.9995, 0.995, 0.98):  # Rare characters can be spelled in bytes.
            try:
                return cls(_train(sample, vocabulary_size, coverage))
            except RuntimeError as error:
                needed = re.search(r"smaller than required_chars. \d+ vs (\d+)", str(error))
                if not needed:
                    raise ValueError(f"No vocabulary could be learned: {error}") from error
        raise ValueError(
            f"`vocabulary_size` must be at least {needed and needed[1]} for this text, to hold "
            f"4 special ids, 256 bytes and its common characters; got {vocabulary_size}."
        )

    def differences(self) -> str:
        """What the model does that only sentencepiece can run, and not an export."""
        from sentencepiece import sentencepiece_model_pb2

        model = sentencepiece_model_pb2.ModelProto.FromString(self.proto)
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        spacing = normalizer.add_dummy_prefix, normalizer.remove_extra_whitespaces
        needs = {
            "is not a unigram model": trainer.model_type == trainer.UNIGRAM,
            "has user-defined symbols": not trainer.user_defined_symbols,
            "has longer pieces": trainer.max_sentencepiece_length <= 16,
            "treats spaces differently": all(spacing)
            and trainer.split_by_whitespace
            and not trainer.treat_whitespace_as_suffix,
            "rewrites its output": not model.denormalizer_spec.precompiled_charsmap
            or self.processor.decode(self.processor.encode(SPACE_MARK)) == SPACE_MARK,
            "changes plain ASCII": self.processor.normalize(_ASCII) == SPACE_MARK + _ASCII,
        }
        return ", and ".join(fault for fault, is_met in needs.items() if not is_met)

    def encode(self, texts: str | Iterable[str]) -> Any:
        """A list of ids for each text, or one list for one string, without start or end.

        A TensorFlow string tensor, as in `dataset.map`, gives int32 ids: a vector for one string,
        and a `tf.RaggedTensor` for a batch.
        """
        if string_tensors.is_tensorflow(texts):
            return string_tensors.encode(self._encode_bytes, texts)
        if isinstance(texts, str):
            return super().encode([texts])[0]
        return super().encode(text_list("texts", texts))

    def decode(self, ids: Any) -> Any:
        """A text for each list of ids, or one text for one list. Each stops at its end token.

        A traced or ragged TensorFlow tensor gives a string tensor.
        """
        if string_tensors.is_tensorflow(ids) and not string_tensors.is_readable(ids):
            return string_tensors.decode(self.decode, ids, self.special_ids.end)
        rows = ids if isinstance(ids, list | tuple) else to_numpy(ids)
        is_batch = np.ndim(rows[0]) > 0 if len(rows) else np.ndim(rows) > 1
        if is_batch and not (isinstance(rows, np.ndarray) and rows.ndim == 2):
            return [self.decode(row) for row in rows]
        matrix = np.atleast_2d(rows)
        check_ids("ids", matrix, self.vocabulary_size)
        texts = self.texts_of(matrix, self.special_ids.end)
        return texts if is_batch else texts[0]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The subword that each id stands for."""
        return [self.processor.id_to_piece(int(id_)) for id_ in ids]

    def get_config(self) -> dict[str, Any]:
        return {
            "proto": base64.b64encode(self.proto).decode(),
            "special_ids": list(self.special_ids),
            "vocabulary_size": self.vocabulary_size,
            "strips": self.strips,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Tokenizer":
        settings = {name: value for name, value in config.items() if name != "proto"}
        return cls(base64.b64decode(config["proto"]), **settings)


def _train(texts: list[str], vocabulary_size: int, coverage: float) -> bytes:
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        forward, backward = Path(folder, "forward.tsv"), Path(folder, "backward.tsv")
        forward.write_text(as_table(normalization_rules()))
        backward.write_text(as_table({ESCAPED_MARK: SPACE_MARK}))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="unigram",
            vocab_size=vocabulary_size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=coverage,
            normalization_rule_tsv=str(forward),
            denormalization_rule_tsv=str(backward),
            pad_id=DEFAULT_IDS.pad,
            unk_id=UNKNOWN_ID,
            bos_id=DEFAULT_IDS.start,
            eos_id=DEFAULT_IDS.end,
            minloglevel=2,
        )
    return _without_paths(model.getvalue())


def _without_paths(proto: bytes) -> bytes:
    """Drops the names of the temporary rule files, which would differ on every run."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(proto)
    for spec in (model.normalizer_spec, model.denormalizer_spec):
        spec.ClearField("normalization_rule_tsv")
    return model.SerializeToString()
