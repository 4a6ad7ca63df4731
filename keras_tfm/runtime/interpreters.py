"""A file's interpreters: one for each thread that is using it."""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

Job = TypeVar("Job")
Result = TypeVar("Result")


def open_interpreter(content: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=content, num_threads=1)


class Interpreters:
    """A step's operations are too small to share between cores, so each core takes a job."""

    def __init__(self, content: bytes, workers: int) -> None:
        self.content, self.workers = content, workers
        first = open_interpreter(content)
        self.signatures: dict[str, Any] = first.get_signature_list()
        self._idle: queue.SimpleQueue[Callable[[str], Any]] = queue.SimpleQueue()
        self._idle.put(functools.cache(first.get_signature_runner))

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreters, (self.content, self.workers)

    def run(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        try:
            runner_of = self._idle.get_nowait()
        except queue.Empty:
            runner_of = functools.cache(open_interpreter(self.content).get_signature_runner)
        outputs = runner_of(signature)(**inputs)
        self._idle.put(runner_of)
        return outputs

    def map(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        if min(len(jobs), self.workers) <= 1:
            return list(map(work, jobs))
        with ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(work, jobs))
