"""Watches a run: progress, validation, checkpoints, signals and divergence."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_tfm.recipes.checkpoint import Checkpoint
from keras_tfm.recipes.recipe import Plan
from keras_tfm.recipes.validation import Validation

log = logging.getLogger(__name__)

_FEWEST_PAIRS_TO_CHOOSE_BY = 50
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 20


class Monitor(keras.callbacks.Callback):
    """Keeps `checkpoint` up to date, and `checkpoint.best_weights` the best so far."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        path: Path,
        validation: Validation,
        save_seconds: float,
        board: keras.callbacks.Callback | None,
    ) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.path = path
        self.validation = validation
        self.save_seconds = save_seconds
        self.board = board
        self.plan = Plan(**checkpoint.recipe)
        self.steps = self.plan.steps
        self.interrupted = False
        self._first_step = checkpoint.step
        self._saved_at = time.monotonic()
        self.step_seconds = 0.0  # without the first step, which compiles
        self._began: float | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Shows progress, and lets Ctrl-C and SIGTERM wait for the step to end and be saved."""
        from tqdm.auto import tqdm  # In a notebook, importing it may warn of missing widgets.

        is_main = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = [
            signal.signal(s, lambda *_: setattr(self, "interrupted", True)) for s in signals
        ]
        shown = log.isEnabledFor(logging.INFO)
        try:
            with tqdm(
                total=self.steps,
                initial=self._first_step,
                unit="step",
                disable=None if shown else True,
            ) as self._bar:
                yield
        finally:
            for number, handler in zip(signals, previous, strict=True):
                signal.signal(number, handler)

    @property
    def finished(self) -> bool:
        patience = self.plan.patience or math.inf
        return self.checkpoint.step >= self.steps or self.checkpoint.stale_validations >= patience

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step_seconds += 0 if self._began is None else time.monotonic() - self._began
        self._after(batch, logs)
        self._began = time.monotonic()

    def _after(self, batch: int, logs: Any) -> None:
        steps_done, within_step = divmod(batch + 1, self.plan.accumulate)
        if within_step:
            return
        before, step = self.checkpoint.step, min(self._first_step + steps_done, self.steps)
        if not math.isfinite(logs["loss"]):
            raise self._divergence(step)
        self.checkpoint.step = step
        self._bar.set_postfix_str(f"loss {logs['loss']:.3f}", refresh=False)
        self._bar.update(step - before)

        interval = max(
            math.ceil(self.steps / (self.plan.validations or 10)), _FEWEST_STEPS_BETWEEN_VALIDATIONS
        )
        validating = step // interval > before // interval or step == self.steps
        due = time.monotonic() - self._saved_at >= self.save_seconds
        if not (validating or due or self.interrupted):
            return
        self.checkpoint.capture(self.model)
        if not all(math.isfinite(array.sum()) for array in self.checkpoint.variables):
            raise self._divergence(step)
        if validating:
            self._validate(step, logs["loss"])
        self.checkpoint.save(self.path)
        self._saved_at = time.monotonic()
        self.model.stop_training = self.interrupted or self.finished

    def _divergence(self, step: int) -> FloatingPointError:
        return FloatingPointError(
            f"The loss is not finite at step {step}. The last good checkpoint is {self.path}. "
            "Start again with a lower learning rate."
        )

    def _validate(self, step: int, loss: float) -> None:
        model, state = self.model, self.checkpoint
        current = model.get_weights()
        model.optimizer.finalize_variable_values(model.trainable_weights)  # any moving average
        weights = model.get_weights()
        model.set_weights(current)
        model.reset_metrics()

        figures = self.validation.figures(weights) if self.validation.pairs else None
        merit = figures.merit if figures else []
        is_best = merit > state.best_merit or not figures
        state.stale_validations = 0 if is_best else state.stale_validations + 1
        # On a handful of pairs an early model can win by chance, so there the last one is kept.
        is_noise = (
            len(self.validation.pairs) < _FEWEST_PAIRS_TO_CHOOSE_BY and not self.plan.patience
        )
        if is_best or is_noise:
            state.best_merit, state.best_step, state.best_weights = merit, step, weights
        log.info(
            "Step %d of %d: loss %.3f%s", step, self.steps, loss, f"; {figures}" * bool(figures)
        )
        if self.board:
            known = figures._asdict().items() if figures else ()
            scalars = {f"val_{name}": value for name, value in known if value is not None}
            self.board.on_epoch_end(step, {"loss": loss} | scalars)
