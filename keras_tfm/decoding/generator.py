"""Runs a live model's search and scoring on any number of rows."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import COMPILES, Tensor, to_numpy
from keras_tfm.backend.loops import Loop, ReplayedLoop, while_loop
from keras_tfm.backend.programs import Programs
from keras_tfm.decoding.batching import IdRows, Rows, batches, bucket, run_all
from keras_tfm.decoding.driver import Driver
from keras_tfm.decoding.interface import Decodable
from keras_tfm.decoding.options import SearchOptions, as_seed
from keras_tfm.decoding.search import Hypotheses, Progress
from keras_tfm.layers.cache import Cache

_GROWTH = 8  # Each size of the cache is compiled, so there are few.
_ROOM_PAST_A_SOURCE = 16
_ROOM_AFTER_A_PROMPT = 256


@dataclasses.dataclass(frozen=True)
class Generator:
    """A model, and the sources and prompts that it is given. Either may be absent."""

    model: Decodable
    programs: Programs
    sources: Rows | None
    prompts: IdRows | None

    def search(self, options: SearchOptions) -> Hypotheses:
        """The hypotheses of every row, as NumPy arrays."""
        lengths, width = _lengths(self.sources, self.prompts), options.beam_size
        found = Hypotheses(
            np.zeros((len(lengths), width, options.max_length), "int32"),
            np.zeros((len(lengths), width), "float32"),
            *np.zeros((2, len(lengths)), bool),
        )
        seed = as_seed(options.seed) if options.samples else None
        options = dataclasses.replace(options, seed=None)  # It is an input of the programs.

        def first_room(source_length: int) -> int:
            room = source_length + _ROOM_PAST_A_SOURCE if self.sources else _ROOM_AFTER_A_PROMPT
            return min(room, options.max_length)

        def run_stage(rows: np.ndarray, room: int, inputs: Any) -> None:
            loop = ReplayedLoop() if self.model.steps_purely and not COMPILES else while_loop
            stage = _Stage(self.model, options, room, isinstance(inputs[0], Progress), loop)
            numbers = rows.astype("int32") if options.samples else None
            part, progress = self.programs.run(stage.name, stage, seed, numbers, *inputs)
            for whole, values in zip(found, part, strict=True):
                whole[rows] = to_numpy(values)
            if room == options.max_length or found.stopped[rows].all():
                return
            room = min(room * _GROWTH, options.max_length)
            if not isinstance(progress.state, Cache):  # Its layout is unknown, so all rows go on.
                run_stage(rows, room, (progress, None))
                return
            places = np.unique(rows, return_index=True)[1]
            places = places[~found.stopped[rows[places]]].astype("int32")
            for kept in batches(lengths[rows[places]], lambda n: n + room * width):
                run_stage(rows[places[kept]], room, (progress, places[kept]))

        def search_batch(rows: np.ndarray) -> None:
            length = _bucket_of(rows, self.sources)
            run_stage(rows, first_room(length), self._take(rows, length))

        run_all(search_batch, list(batches(lengths, lambda n: n + first_room(n) * width)))
        return found

    def log_probabilities(self, targets: IdRows) -> np.ndarray:
        lengths = _lengths(self.sources, self.prompts, targets)
        totals = np.zeros(len(lengths), "float32")
        # Logits for every position take far more room than a cache does.
        for rows in batches(lengths, lambda n: 16 * n):
            length = _bucket_of(rows, self.sources, targets)
            inputs = *self._take(rows, length), targets.take(rows, length)
            totals[rows] = to_numpy(self.programs.run("score", self.model.log_probability, *inputs))
        return totals

    def _take(self, rows: np.ndarray, source_length: int) -> tuple[Any, np.ndarray | None]:
        return (
            self.sources.take(rows, source_length) if self.sources else None,
            self.prompts.take(rows, _bucket_of(rows, self.prompts)) if self.prompts else None,
        )


@dataclasses.dataclass(frozen=True)
class _Stage:
    """What is compiled. It begins on a source and a prompt, or resumes some rows of a search.

    A program has one set of shapes, and keeps the stage that it was made from, with its `loop`.
    """

    model: Decodable
    options: SearchOptions
    room: int
    resumes: bool
    loop: Loop

    @property
    def name(self) -> tuple[SearchOptions, int, bool]:
        return self.options, self.room, self.resumes

    def __call__(self, seed: Tensor, rows: Tensor, *inputs: Any) -> tuple[Hypotheses, Any]:
        driver = Driver.of(self.model, self.options, seed, rows)
        start = _rows_of(*inputs) if self.resumes else driver.begin(*inputs)
        end = driver.stage(start, self.room, self.loop)
        return driver.result(end), end if self.room < self.options.max_length else ()


def _rows_of(progress: Progress, places: Tensor | None) -> Progress:
    if places is None:
        return progress
    kept = keras.tree.map_structure(lambda x: ops.take(x, places, axis=0), progress[1:])
    return Progress(progress.steps, *kept)


def _lengths(*sides: Rows | None) -> np.ndarray:
    """The longest of each row's sides."""
    given = [side.lengths for side in sides if side]
    if len(set(map(len, given))) > 1:
        counts = " and ".join(str(len(lengths)) for lengths in given)
        raise ValueError(f"The inputs must have the same number of rows; got {counts}.")
    return np.max(given, axis=0)


def _bucket_of(rows: np.ndarray, *sides: Rows | None) -> int:
    return bucket(max((side.lengths[rows].max() for side in sides if side), default=0))
