"""Turns a number of minutes into a number of steps."""

import dataclasses
import logging
import statistics
import time
from typing import Any

import keras

from keras_tfm.backend.processor import operations_a_second
from keras_tfm.recipes.curriculum import VARIED_SHARE, copies_for
from keras_tfm.recipes.recipe import MOST_EPOCHS, Plan, Recipe
from keras_tfm.recipes.trainer import Trainer

log = logging.getLogger(__name__)

_USUAL_PARAMETERS = 2_400_000
# R-Drop's two passes with the whole softmax take three times as long as a sampled step.
_FEWEST_EPOCHS_FOR_R_DROP_ON_A_CPU = 210
_VALIDATION_COST = 6  # in training tokens, for each token of the validation pairs
_VALIDATION_SHARE = 0.02  # of a run


def recipe_until(trainer: Trainer, asked: Recipe, deadline: float) -> Plan:
    """The recipe that ends near `deadline`, found by timing steps of a throwaway model."""
    log.info("Timing a few steps, to see how many fit.")
    most = MOST_EPOCHS * trainer.epoch_tokens
    speed, timed, start_up = _guessed_speed(trainer), None, 0.0
    for _ in range(2):
        seconds = max(deadline - time.monotonic() - start_up, 1)
        guess = _plan_for(trainer, asked, min(seconds * speed, most))
        if timed and (guess.size, bool(guess.r_drop)) == (timed.size, bool(timed.r_drop)):
            break
        if timed and timed.r_drop and not guess.r_drop and guess.size == timed.size:
            break  # The speed includes R-Drop's second pass, which is why the run looks short.
        timed = guess
        speed, start_up = _time(trainer, timed, min(max(seconds / 150, 2), 8))
    assert timed is not None
    costly = ("size", "r_drop", "batch_tokens", "softmax_samples", "optimizer")
    asked = dataclasses.replace(asked, **{name: getattr(timed, name) for name in costly})
    # The run's own start and its first validation compile, for about as long as the trial did.
    seconds = (1 - _VALIDATION_SHARE) * (deadline - time.monotonic() - 2 * start_up)
    seconds -= _encoding_seconds(trainer, _plan_for(trainer, asked, max(seconds, 5) * speed))
    return _plan_for(trainer, asked, min(max(seconds, 5) * speed, most))


def _guessed_speed(trainer: Trainer) -> float:
    """Tokens a second: good enough to pick the batch size, and often the rest."""
    given = trainer.circumstances
    operations = operations_a_second() if given.on_cpu else 7e12
    return operations / (6 * (given.parent_parameters or _USUAL_PARAMETERS))


def _plan_for(trainer: Trainer, asked: Recipe, tokens: float) -> Plan:
    """Where time is the limit, R-Drop and validation must be worth theirs."""
    plan = trainer.recipe_for(dataclasses.replace(asked, r_drop=asked.r_drop or 0.0), tokens)
    epochs = tokens / trainer.epoch_tokens
    if not plan.softmax_samples or epochs >= _FEWEST_EPOCHS_FOR_R_DROP_ON_A_CPU:
        plan = trainer.recipe_for(asked, tokens)
    if asked.validations or asked.patience:
        return plan
    validation_tokens = trainer.epoch_tokens * max(len(trainer.text.validation), 1) / trainer.pairs
    affordable = int(_VALIDATION_SHARE * tokens / (_VALIDATION_COST * validation_tokens))
    return dataclasses.replace(plan, validations=min(max(affordable, 1), plan.validations))


def _encoding_seconds(trainer: Trainer, plan: Plan) -> float:
    if not (plan.sampled_share or trainer.lessons.varies):
        return 0.0
    epochs = plan.steps * plan.accumulate * plan.batch_tokens / trainer.epoch_tokens
    copies = copies_for(plan, epochs * (plan.sampled_share or VARIED_SHARE), trainer.pairs)
    return copies * trainer.encoding_seconds * (2 if plan.sampled_share else 1)


def _time(trainer: Trainer, recipe: Plan, seconds: float) -> tuple[float, float]:
    """Tokens a second, and the seconds before the first step."""
    began, clock = time.monotonic(), _Clock(seconds)
    trial = dataclasses.replace(recipe, steps=2000, sampled_share=0.0)
    batches = trainer.curriculum(trial, varies=False)
    trainer.fit_batches(trainer.compiled(trial).model, batches, trial, clock)
    tokens = min(recipe.batch_tokens, trainer.epoch_tokens)  # A tiny corpus fills no batch.
    return tokens / statistics.median(clock.batch_seconds[1:]), clock.first - began


class _Clock(keras.callbacks.Callback):
    """Times batches for a few seconds after the first, which compiles."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self.batch_seconds: list[float] = []
        self.first = self._last = 0.0
        self._batch = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        if self.first:
            self.batch_seconds.append((now - self._last) / max(batch - self._batch, 1))
        self.first, self._last, self._batch = self.first or now, now, batch
        if len(self.batch_seconds) >= 4 and now - self.first > self._seconds:
            self.model.stop_training = True
