"""The part of a tokenizer that needs no Keras: a sentencepiece model, as a network sees it."""

import numpy as np
import sentencepiece

from keras_tfm.cores import usable_cores


class Subwords:
    """`vocabulary_size` and `strips` are as in `Tokenizer`."""

    def __init__(self, proto: bytes, vocabulary_size: int | None, strips: bool) -> None:
        self.proto, self.strips = proto, strips
        self.processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.load_from_serialized_proto(proto)
        except RuntimeError as error:
            raise ValueError("`proto` is not a sentencepiece model, or is damaged.") from error
        self.vocabulary_size: int = vocabulary_size or len(processor)
        spells_bytes = processor.is_byte(processor.piece_to_id("<0x00>"))
        self.unknown_id: int | None = None if spells_bytes else processor.unk_id()

    def encode(self, texts: list[str]) -> list[list[int]]:
        return self._encode_bytes([text.encode() for text in texts])

    def _encode_bytes(self, texts: list[bytes]) -> list[list[int]]:
        if len(texts) < 256:  # Starting a thread takes longer than encoding a few texts.
            rows = list(map(self.processor.encode, texts))
        else:
            rows = self.processor.encode(texts, num_threads=usable_cores())
        if (size := self.vocabulary_size) == len(self.processor):
            return rows
        return [[id_ if id_ < size else self.processor.unk_id() for id_ in row] for row in rows]

    def texts_of(self, ids: np.ndarray, end_id: int) -> list[str]:
        """Each row's, up to its end token."""
        lengths = (np.cumsum(ids == end_id, axis=1) == 0).sum(axis=1)
        texts = [
            self.processor.decode(row[:length].tolist()) or ""
            for row, length in zip(ids.astype(int), lengths, strict=True)
        ]
        return [text.rstrip(" ") for text in texts] if self.strips else texts
