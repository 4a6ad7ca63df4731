"""Runs an exported `.tflite` file from Python, with one interpreter for each core."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_tfm.cores import usable_cores
from keras_tfm.decoding.options import as_seed
from keras_tfm.files import PathLike
from keras_tfm.runtime.interpreters import Interpreters
from keras_tfm.runtime.outcomes import CUT, MOVED, ONE_ROW, TOO_LONG, UNREAD
from keras_tfm.text.lines import text_list
from keras_tfm.text.translation import TextTooLongError, Translates, Translation

_LONGEST_SENTENCE = 200  # characters; a longer text may have several, which can share a batch


class LiteTranslator(Translates):
    """A `.tflite` export behind the interface of `Translator`; with int8, the fastest on a CPU.

    Args:
        path: An export that takes text and gives text. Its search settings are fixed.
        workers: How many threads translate. None is one for each core.

    >>> tfm.LiteTranslator("saved_models/g2p.tflite").translate(["dog"])
    ['D AO G']
    """

    def __init__(self, path: PathLike, workers: int | None = None) -> None:
        content = Path(path).read_bytes()
        try:
            self._interpreters = Interpreters(content, workers or usable_cores())
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"{path} is not a .tflite file, or is cut short or damaged."
            ) from error
        signatures = self._interpreters.signatures
        self._key = "translate" if "translate" in signatures else "run"
        ends = signatures.get(self._key, {"inputs": [], "outputs": []})
        if "text" not in ends["inputs"] or "text" not in ends["outputs"]:
            raise ValueError(
                f"{path} has no signature from text to text among {list(signatures)}. "
                "Export a Translator, without `static`."
            )
        self._samples = "seed" in ends["inputs"]
        self._is_warm = False

    @functools.cached_property
    def _batched(self) -> Callable[[list[str]], list[list[Translation]]] | None:
        from keras_tfm.runtime.batched import Batched, Kit

        kit = Kit.found_in(self._interpreters.content)
        return Batched(self._interpreters, kit) if kit else None

    def candidates(
        self, texts: Iterable[str], *, n_best: int | None = 1, **options: Any
    ) -> list[list[Translation]]:
        """The one best translation of each text. A file that samples gives text i `seed + i`."""
        seed = int(as_seed(options.pop("seed", None))) if self._samples else None
        if n_best not in (None, 1) or options:
            raise ValueError(
                f"A .tflite file's search is fixed when it is exported; got {options or n_best}."
            )
        texts = text_list("texts", texts)
        is_lone = len(texts) == 1 and len(texts[0]) <= _LONGEST_SENTENCE
        # The graph needs no set-up, so it is the sooner done with a first sentence.
        prefers_graph = is_lone and not (self._is_warm and ONE_ROW in self._interpreters.signatures)
        self._is_warm = True
        if not prefers_graph and self._batched:
            return self._batched(texts)
        return self._interpreters.map(
            lambda n: self._in_graph(texts[n], n, seed), range(len(texts))
        )

    def _in_graph(self, text: str, index: int, seed: int | None) -> list[Translation]:
        seeding = {} if seed is None else {"seed": as_seed(seed + index)}
        source = np.frombuffer(text.encode(), np.uint8)
        result = self._interpreters.run(self._key, text=source, **seeding)
        status = int(result["status"])
        if status == TOO_LONG:
            raise TextTooLongError(index, "it, or a sentence of it, is over the exported limit.")
        text = result["text"].tobytes().decode()
        flaws = (status == flaw for flaw in (CUT, MOVED, UNREAD))
        return [Translation(text, float(result["score"]), *flaws)]
