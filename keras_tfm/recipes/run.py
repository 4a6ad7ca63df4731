"""`train`: sentence pairs in, a saved translator out."""

import dataclasses
import hashlib
import importlib.util
import itertools
import logging
import math
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from keras_tfm import backend
from keras_tfm.files import PathLike, check_writable, remove_drafts
from keras_tfm.model import PRESETS, Transformer
from keras_tfm.recipes.checkpoint import Checkpoint
from keras_tfm.recipes.curriculum import Curriculum
from keras_tfm.recipes.data import MAX_TOKENS, TrainingText
from keras_tfm.recipes.monitor import Monitor
from keras_tfm.recipes.recipe import MOST_EPOCHS, Recipe, Triangle, complete, vocabulary_size_for
from keras_tfm.text.corpus import Pair
from keras_tfm.text.tokenizer import Tokenizer
from keras_tfm.training.accumulation import Accumulated
from keras_tfm.training.loss import DistillationLoss, RDropLoss, TokenLoss
from keras_tfm.translator import Translator, load_translator

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 20


def train(
    pairs: Iterable[Pair],
    out: PathLike,
    *,
    minutes: float | None = None,
    epochs: float | None = None,
    validation: Iterable[Pair] | None = None,
    recipe: Recipe | None = None,
    tokenizer: Tokenizer | None = None,
    start_from: PathLike | None = None,
    teacher: PathLike | None = None,
    overwrite: bool = False,
    logs: PathLike | None = None,
    save_seconds: float = 60,
) -> Translator:
    """Trains a translator on all local accelerators, and saves the best one by validation BLEU.

    The same call resumes an interrupted run from `<out>.checkpoint`. Progress goes to the
    `keras_tfm` logger at level INFO.

    Args:
        pairs: `(source, target)` strings: a list, or what `read_aligned` or `read_table` gives.
        out: The `.keras` file to write.
        minutes: About how long the whole run may take; 20 by default.
        epochs: How many times to go through the pairs, in place of `minutes`.
        validation: Pairs to judge by. None holds out about 500, or 5% if that is fewer.
        recipe: Any settings that should not follow from the data.
        tokenizer: Used in place of one that is learned from the pairs.
        start_from: A saved translator to fine-tune.
        teacher: A saved translator to distil. The student takes over its tokenizer.
        overwrite: Replaces `out`, and a checkpoint of other data or settings.
        logs: A folder for TensorBoard's logs.
        save_seconds: The time between checkpoints.

    >>> pairs = [("one", "eins"), ("two", "zwei")]
    >>> tfm.train(pairs, "numbers.keras", epochs=50).translate("two")  # doctest: +SKIP
    'zwei'
    """
    started, out, recipe = time.monotonic(), Path(out), recipe or Recipe()
    path = out.with_name(f"{out.name}.checkpoint")
    _check_request(
        out, path, {"minutes": minutes, "epochs": epochs, "steps": recipe.steps}, overwrite
    )
    if logs and not importlib.util.find_spec("tensorboard"):
        raise ModuleNotFoundError("Logs need TensorBoard: pip install tensorboard")
    if sum(map(bool, (start_from, teacher, tokenizer, recipe.vocabulary_size))) > 1:
        raise ValueError("Give only one of start_from, teacher, tokenizer and vocabulary_size.")
    parent, tutor = (load_translator(file) if file else None for file in (start_from, teacher))
    text = TrainingText(pairs, validation)
    request = recipe.given() | {"minutes": minutes, "epochs": epochs, "data": text.digest}
    for name, file in (("start_from", start_from), ("teacher", teacher)):
        request[name] = file and hashlib.sha256(Path(file).read_bytes()).hexdigest()
    request["tokenizer"] = tokenizer and hashlib.sha256(tokenizer.proto).hexdigest()
    checkpoint = _resumable(path, request, overwrite)
    if checkpoint and checkpoint.tokenizer:
        tokenizer = Tokenizer.from_config(checkpoint.tokenizer)

    with backend.all_local_devices():
        run = _Run(text, recipe, tokenizer, parent, tutor)
        if checkpoint is None:
            if epochs or recipe.steps:
                full = run.recipe_for(recipe, (epochs or MOST_EPOCHS) * run.epoch_tokens)
            else:
                full = run.recipe_until(recipe, started + 60 * (minutes or DEFAULT_MINUTES))
            learned = None if parent or tutor else run.tokenizers[0].get_config()
            checkpoint = Checkpoint(request, dataclasses.asdict(full), learned)
        translator = run.fit(checkpoint, path, save_seconds, logs)
    translator.save(out)
    path.unlink()
    log.info("Saved the model of step %d as %s.", checkpoint.best_step, out)
    return translator


def _check_request(
    out: Path, path: Path, lengths: dict[str, float | None], overwrite: bool
) -> None:
    given = {name: value for name, value in lengths.items() if value is not None}
    if len(given) > 1 or not all(0 < value < math.inf for value in given.values()):
        raise ValueError(f"Give one of minutes, epochs and steps, above zero; got {given}.")
    if out.suffix != ".keras":
        raise ValueError(f"The model's file name must end in .keras; got {out}.")
    check_writable(out)
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} already exists. Choose another name, or pass --overwrite.")
    remove_drafts(out)
    remove_drafts(path)


def _resumable(path: Path, request: dict[str, Any], overwrite: bool) -> Checkpoint | None:
    if not path.exists():
        return None
    checkpoint = Checkpoint.load(path)
    names = checkpoint.request | request
    changed = [name for name in names if checkpoint.request.get(name) != request.get(name)]
    if changed and not overwrite:
        raise ValueError(
            f"{path} is from a run with different {', '.join(changed)}. Repeat that run's "
            "command to resume it, or pass --overwrite to start again."
        )
    return None if changed else checkpoint


class _Run:
    """The encoded corpus, and the models that are made for it."""

    def __init__(
        self,
        text: TrainingText,
        asked: Recipe,
        tokenizer: Tokenizer | None,
        parent: Translator | None,
        teacher: Translator | None,
    ) -> None:
        self.text, self.parent, self.teacher = text, parent, teacher
        if parent and asked.size:
            raise ValueError("A model that is fine-tuned keeps its size.")
        if teacher and (asked.r_drop or asked.two_way_share):
            raise ValueError("A teacher takes the place of R-Drop and of two-way training.")
        if given := parent or teacher:
            self.tokenizers = given.tokenizer, given.target_tokenizer
            if not isinstance(given.tokenizer, Tokenizer):
                raise ValueError("This needs a translator with a tfm.Tokenizer; use `fit` instead.")
        elif tokenizer:
            self.tokenizers = tokenizer, tokenizer
        else:
            size = asked.vocabulary_size or vocabulary_size_for(text.bytes, text.characters)
            self.tokenizers = (Tokenizer.train(itertools.chain.from_iterable(text), size),) * 2
        source, target = self.tokenizers
        self.sides, too_long = text.encode(source.encode, target.encode, (MAX_TOKENS, MAX_TOKENS))
        if too_long:
            log.warning("Left out %d pairs that are longer than %d tokens.", too_long, MAX_TOKENS)
        self.pairs = len(self.sides[0])
        if not self.pairs:
            raise ValueError(
                f"Every pair is longer than {MAX_TOKENS} tokens. Split them into sentences."
            )
        self.epoch_tokens = max(len(side.ids) for side in self.sides) + self.pairs
        log.info(
            "Training on %d pairs and validating on %d, with %d subwords. "
            "The first pair is %.80r, %.80r.",
            *(self.pairs, len(text.validation), target.vocabulary_size, *next(iter(text))),
        )

    def recipe_for(self, asked: Recipe, tokens: float) -> Any:
        if self.parent:  # The rates follow the nearest preset's.
            width = self.parent.model.get_config()["hidden_dim"]
            size = min(PRESETS, key=lambda name: abs(PRESETS[name]["hidden_dim"] - width))
            asked = dataclasses.replace(asked, size=size)
        if self.teacher:
            asked = dataclasses.replace(asked, r_drop=0.0, two_way_share=0.0)
        return complete(asked, self.pairs, self.epoch_tokens, tokens, bool(self.parent))

    def recipe_until(self, asked: Recipe, deadline: float) -> Any:
        """The recipe that ends near `deadline`, found by timing steps of a throwaway model."""
        log.info("Timing a few steps, to see how many fit.")
        most = MOST_EPOCHS * self.epoch_tokens
        # A first guess at the speed, good enough to pick the batch size and often the rest.
        speed = 500_000.0 if backend.has_accelerator() else 12_000.0
        timed, start_up = None, 0.0
        for _ in range(2):
            seconds = max(deadline - time.monotonic() - start_up, 1)
            guess = self.recipe_for(asked, min(seconds * speed, most))
            if timed and (guess.size, bool(guess.r_drop)) == (timed.size, bool(timed.r_drop)):
                break
            if timed and timed.r_drop and not guess.r_drop and guess.size == timed.size:
                break  # The speed includes R-Drop's second pass, which is why the run looks short.
            timed = guess
            speed, start_up = self._time(timed)
        assert timed is not None
        seconds = 0.95 * (deadline - time.monotonic() - start_up)  # validation takes the rest
        costly = {name: getattr(timed, name) for name in ("size", "r_drop", "batch_tokens")}
        return self.recipe_for(
            dataclasses.replace(asked, **costly), min(max(seconds, 5) * speed, most)
        )

    def _time(self, recipe: Any) -> tuple[float, float]:
        """Tokens a second, and the seconds before the first step."""
        began, clock = time.monotonic(), _Clock()
        trial = dataclasses.replace(recipe, steps=2000, sampled_share=0.0, two_way_share=0.0)
        translator = self._compiled(trial)
        self._fit(
            translator.model, Curriculum(self.text, self.sides, translator, trial), trial, [clock]
        )
        return recipe.batch_tokens / statistics.median(clock.batch_seconds[1:]), clock.first - began

    def _compiled(self, recipe: Any) -> Translator:
        keras.utils.set_random_seed(recipe.seed)
        dtype = "mixed_bfloat16" if backend.has_accelerator() else "float32"
        if self.parent:
            model = self.parent.model.copy(dtype=dtype, dropout=recipe.dropout)
        else:
            source, target = self.tokenizers
            sizes = {"target_vocabulary_size": None if target is source else target.vocabulary_size}
            model = Transformer.from_preset(
                recipe.size,
                source.vocabulary_size,
                **sizes,
                dropout=recipe.dropout,
                normalize_first=True,
                dtype=dtype,
            )
        optimizer = keras.optimizers.AdamW(
            Triangle(recipe.learning_rate, recipe.steps),
            weight_decay=recipe.weight_decay,
            beta_2=0.98,
            epsilon=1e-8,
            use_ema=bool(recipe.average),
            ema_momentum=recipe.average,
            gradient_accumulation_steps=recipe.accumulate if recipe.accumulate > 1 else None,
        )
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        options = {"label_smoothing": recipe.label_smoothing, "pad_id": model.special_ids.pad}
        loss = RDropLoss(weight=recipe.r_drop, **options) if recipe.r_drop else TokenLoss(**options)
        if self.teacher:
            loss = DistillationLoss(self.teacher.model.copy(dtype=dtype), **options)
        # Reading the loss makes the host wait for the device, so an accelerator reports less often.
        together = recipe.accumulate * 16 if backend.has_accelerator() else 1
        model.compile(optimizer, loss, steps_per_execution=together)
        optimizer.build(model.trainable_variables)
        return Translator(model, *self.tokenizers)

    def _fit(self, model: Transformer, batches: Any, recipe: Any, callbacks: list[Any]) -> None:
        if recipe.accumulate > 1:
            batches = Accumulated(batches, recipe.accumulate, pad_id=model.special_ids.pad)
        model.fit(batches, shuffle=False, verbose=0, callbacks=callbacks)

    def fit(
        self, checkpoint: Checkpoint, path: Path, save_seconds: float, logs: PathLike | None
    ) -> Translator:
        recipe: Any = Recipe(**checkpoint.recipe)
        translator = self._compiled(recipe)
        model, judge = translator.model, translator.copy(dtype="float32")
        batches = Curriculum(self.text, self.sides, translator, recipe)
        if checkpoint.variables:
            log.info("Resuming at step %d.", checkpoint.step)
            checkpoint.restore(model)
        else:
            checkpoint.capture(model)
            checkpoint.save(path)
        batches.start = checkpoint.step * recipe.accumulate
        flags = " ".join(
            f"--{name.replace('_', '-')} {value}" for name, value in recipe.given().items()
        )
        log.info("Settings: %s", flags)
        log.info(
            "%s parameters, %.1f epochs, batches %.1f%% full.",
            *(f"{model.count_params():,}", batches.total / len(batches.plain), 100 * batches.fill),
        )

        board = keras.callbacks.TensorBoard(str(logs), write_graph=False) if logs else None
        if board:
            board.set_model(model)
        monitor = Monitor(checkpoint, path, judge, self.text.validation, save_seconds, board)
        with monitor.watching():
            if not monitor.finished:
                self._fit(model, batches, recipe, [monitor])
        if board:
            board.on_train_end()
        if not monitor.finished:
            raise KeyboardInterrupt(
                f"Saved step {checkpoint.step} in {path}. The same command resumes."
            )
        judge.model.set_weights(checkpoint.best_weights)
        return judge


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
