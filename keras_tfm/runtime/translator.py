"""Runs an exported `.tflite` file from Python, with one interpreter for each core."""

import functools
import queue
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from keras_tfm.cores import usable_cores
from keras_tfm.decoding.options import as_seed
from keras_tfm.files import PathLike
from keras_tfm.runtime.outcomes import CUT, MOVED, TOO_LONG, UNREAD
from keras_tfm.text.lines import text_list
from keras_tfm.text.translation import TextTooLongError, Translates, Translation


def open_interpreter(content: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=content, num_threads=1)


class LiteTranslator(Translates):
    """A `.tflite` export behind the interface of `Translator`; with int8, the fastest on a CPU.

    Args:
        path: An export that takes text and gives text. Its search settings are fixed.
        workers: How many sentences to translate at once. None is one for each core.

    >>> tfm.LiteTranslator("saved_models/g2p.tflite").translate(["dog"])
    ['D AO G']
    """

    def __init__(self, path: PathLike, workers: int | None = None) -> None:
        self._content = Path(path).read_bytes()
        self._workers = workers or usable_cores()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            interpreter = open_interpreter(self._content)
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                f"{path} is not a .tflite file, or is cut short or damaged."
            ) from error
        signatures = interpreter.get_signature_list()
        self._key = "translate" if "translate" in signatures else "run"
        ends = signatures.get(self._key, {"inputs": [], "outputs": []})
        if "text" not in ends["inputs"] or "text" not in ends["outputs"]:
            raise ValueError(
                f"{path} has no signature from text to text among {list(signatures)}. "
                "Export a Translator, without `static`."
            )
        self._samples = "seed" in ends["inputs"]
        self._idle.put(interpreter.get_signature_runner(self._key))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_idle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _idle=queue.SimpleQueue())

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
        translate = functools.partial(self._translate, seed)
        if min(len(texts), self._workers) <= 1:
            return list(map(translate, range(len(texts)), texts))
        with ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(translate, range(len(texts)), texts))

    def _translate(self, seed: int | None, index: int, text: str) -> list[Translation]:
        try:
            run = self._idle.get_nowait()
        except queue.Empty:
            run = open_interpreter(self._content).get_signature_runner(self._key)
        seeding = {} if seed is None else {"seed": as_seed(seed + index)}
        result = run(text=np.frombuffer(text.encode(), np.uint8), **seeding)
        self._idle.put(run)
        status = int(result["status"])
        if status == TOO_LONG:
            raise TextTooLongError(index, "it, or a sentence of it, is over the exported limit.")
        text = result["text"].tobytes().decode()
        flaws = (status == flaw for flaw in (CUT, MOVED, UNREAD))
        return [Translation(text, float(result["score"]), *flaws)]
