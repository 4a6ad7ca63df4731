"""Translates with a file's kit and its signatures for ids, several sentences at a time."""

import math
from collections.abc import Iterator

import numpy as np

from keras_tfm.runtime.interpreters import Interpreters
from keras_tfm.runtime.kit import Kit
from keras_tfm.runtime.outcomes import CUT, ONE_ROW
from keras_tfm.text.limits import checked_texts, encode_after
from keras_tfm.text.translation import Translation
from keras_tfm.text.typed.translating import Candidates, by_sentence

_HYPOTHESES_IN_A_BATCH = 32
_ROWS_OF_A_SMALL_MODEL = 8
_TOKENS_IN_A_BATCH = 2048


class Batched:
    def __init__(self, interpreters: Interpreters, kit: Kit) -> None:
        self._interpreters, self._kit = interpreters, kit
        self._is_small = ONE_ROW in interpreters.signatures

    def __call__(self, texts: list[str]) -> Candidates:
        if rules := self._kit.rules:
            return by_sentence(checked_texts(texts), rules, self._translate)
        return self._translate(texts)

    def _translate(self, sentences: list[str]) -> Candidates:
        kit = self._kit
        sources = encode_after(kit.prefix_ids, kit.reader.encode, sentences, kit.max_source_length)
        results: Candidates = [[Translation("", 0.0, False)] for _ in sources]

        def translate(rows: list[int]) -> None:
            ids = np.full((len(rows), len(sources[rows[0]]) + 1), kit.pad_id, "int32")
            for padded, row in zip(ids, rows, strict=True):
                padded[: len(sources[row]) + 1] = *sources[row], kit.end_id
            is_alone = self._is_small and len(rows) == 1
            found = self._interpreters.run(ONE_ROW if is_alone else "generate", ids=ids)
            texts = kit.writer.texts_of(found["ids"], kit.end_id)
            for row, text, score, status in zip(
                rows, texts, found["score"].tolist(), found["status"].tolist(), strict=True
            ):
                unread = kit.reader.unknown_id in sources[row]
                results[row] = [Translation(text, score, status == CUT, unread=unread)]

        self._interpreters.map(translate, list(self._batches(list(map(len, sources)))))
        return results

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """The rows that are not blank, longest first.

        A large model waits for its weights, so it gains from any batch. A small one gains only
        without a beam and without padding, which also leaves each result just as it is alone.
        """
        rows = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda n: -lengths[n])
        most = _HYPOTHESES_IN_A_BATCH // self._kit.beam_size
        if self._is_small:
            most = _ROWS_OF_A_SMALL_MODEL if self._kit.beam_size == 1 else 1
        most = min(most, math.ceil(len(rows) / self._interpreters.workers))
        batch: list[int] = []
        for row in rows:
            longest = lengths[batch[0]] if batch else 0
            is_full = len(batch) >= most or (len(batch) + 1) * longest > _TOKENS_IN_A_BATCH
            if batch and (is_full or (self._is_small and lengths[row] < longest)):
                yield batch
                batch = []
            batch.append(row)
        if batch:
            yield batch
