"""Turns a number of minutes into a number of steps."""

import dataclasses
import logging
import statistics
import time
from typing import Any

import keras

from keras_tfm.recipes.recipe import MOST_EPOCHS, Plan, Recipe
from keras_tfm.recipes.trainer import Trainer

log = logging.getLogger(__name__)


def recipe_until(trainer: Trainer, asked: Recipe, deadline: float) -> Plan:
    """The recipe that ends near `deadline`, found by timing steps of a throwaway model."""
    log.info("Timing a few steps, to see how many fit.")
    most = MOST_EPOCHS * trainer.epoch_tokens
    # A first guess at the speed, good enough to pick the batch size and often the rest.
    speed = 12_000.0 if trainer.devices.kind == "cpu" else 500_000.0
    timed, start_up = None, 0.0
    for _ in range(2):
        seconds = max(deadline - time.monotonic() - start_up, 1)
        guess = trainer.recipe_for(asked, min(seconds * speed, most))
        if timed and (guess.size, bool(guess.r_drop)) == (timed.size, bool(timed.r_drop)):
            break
        if timed and timed.r_drop and not guess.r_drop and guess.size == timed.size:
            break  # The speed includes R-Drop's second pass, which is why the run looks short.
        timed = guess
        speed, start_up = _time(trainer, timed)
    assert timed is not None
    seconds = 0.95 * (deadline - time.monotonic() - start_up)  # validation takes the rest
    costly = {name: getattr(timed, name) for name in ("size", "r_drop", "batch_tokens")}
    return trainer.recipe_for(
        dataclasses.replace(asked, **costly), min(max(seconds, 5) * speed, most)
    )


def _time(trainer: Trainer, recipe: Plan) -> tuple[float, float]:
    """Tokens a second, and the seconds before the first step."""
    began, clock = time.monotonic(), _Clock()
    trial = dataclasses.replace(recipe, steps=2000, sampled_share=0.0, two_way_share=0.0)
    trainer.fit_batches(
        trainer.compiled(trial).model, trainer.curriculum(trial, varies=False), trial, clock
    )
    tokens = min(recipe.batch_tokens, trainer.epoch_tokens)  # A tiny corpus fills no batch.
    return tokens / statistics.median(clock.batch_seconds[1:]), clock.first - began


class _Clock(keras.callbacks.Callback):
    """Times batches for a few seconds after the first, which compiles."""

    def __init__(self) -> None:
        super().__init__()
        self.batch_seconds: list[float] = []
        self.first = self._last = 0.0
        self._batch = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        if self.first:
            self.batch_seconds.append((now - self._last) / max(batch - self._batch, 1))
        self.first, self._last, self._batch = self.first or now, now, batch
        if len(self.batch_seconds) >= 4 and now - self.first > 3:
            self.model.stop_training = True
