"""A model's search, in stages. Live models and exports both run it.

A step reads the whole cache, so that starts small. Where a stage has filled it before every row
has ended, the next stage grows it and goes on. The result does not depend on the stages.
"""

from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.loops import Loop, while_loop
from keras_tfm.decoding.draws import uniform_draws
from keras_tfm.decoding.interface import Decodable
from keras_tfm.decoding.options import SearchOptions
from keras_tfm.decoding.prompts import split_ids
from keras_tfm.decoding.search import Hypotheses, Progress, Strategy, begin, proceed
from keras_tfm.decoding.strategies import Forced, strategy_for


@dataclass(frozen=True)
class Driver:
    model: Decodable
    strategy: Strategy
    max_length: int

    @classmethod
    def of(cls, model: Decodable, options: SearchOptions, seed: Tensor, rows: Tensor) -> "Driver":
        """The seed and the rows' numbers are read only by a search that samples."""
        draws = uniform_draws(seed, rows, options.max_length) if options.samples else None
        return cls(model, strategy_for(options, draws), options.max_length)

    def begin(self, source: Any, prompt_ids: Tensor | None, padded: bool = True) -> Progress:
        """Without a prompt, the first step's input is the start token."""
        special = self.model.special_ids
        prompt, last = (None, None) if prompt_ids is None else split_ids(prompt_ids, special)
        start = self.model.start if padded else self.model.start_unpadded
        state = start(source, prompt, self.strategy.width)
        progress = begin(
            state, self.strategy, batch_size(source, prompt_ids), self.max_length, special
        )
        if last is None:
            return progress
        tokens = ops.zeros_like(progress.frontier.tokens) + last
        return progress._replace(frontier=progress.frontier._replace(tokens=tokens))

    def stage(self, progress: Progress, room: Tensor, loop: Loop = while_loop) -> Progress:
        """Goes on until every row has ended, or `room` steps have been taken in all."""
        progress = progress._replace(state=self.model.with_room(progress.state, room))
        return proceed(self.model.step, progress, self.strategy, room, self.model.special_ids, loop)

    def result(self, progress: Progress) -> Hypotheses:
        return self.strategy.result(progress.frontier, progress.notes)


def batch_size(*inputs: Any) -> Tensor:
    return ops.shape(next(x for x in keras.tree.flatten(inputs) if x is not None))[0]


def log_probability_by_steps(
    model: Decodable, source: Any, prompt_ids: Tensor | None, target_ids: Tensor
) -> Tensor:
    driver = Driver(model, Forced(ids=target_ids), target_ids.shape[1])
    end = driver.stage(driver.begin(source, prompt_ids), driver.max_length)
    return end.frontier.log_probs[:, 0]
