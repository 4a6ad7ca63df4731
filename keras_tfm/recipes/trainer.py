"""The encoded corpus of a run, and the model that is built and fitted for it."""

import dataclasses
import itertools
import logging
import time
from pathlib import Path

import keras

from keras_tfm import backend
from keras_tfm.backend.devices import Devices
from keras_tfm.files import PathLike
from keras_tfm.models.transformer import Transformer
from keras_tfm.models.translator import Translator
from keras_tfm.presets import PRESETS
from keras_tfm.recipes.checkpoint import Checkpoint
from keras_tfm.recipes.curriculum import Curriculum
from keras_tfm.recipes.data import MAX_TOKENS, TrainingText, after, encode_pairs
from keras_tfm.recipes.monitor import Monitor
from keras_tfm.recipes.objective import loss_for, optimizer_for
from keras_tfm.recipes.recipe import Circumstances, Plan, Recipe, complete, vocabulary_size_for
from keras_tfm.recipes.validation import Validation
from keras_tfm.text.tokenizer import Tokenizer
from keras_tfm.text.typed.rules import COPYING_RULES, TextRules
from keras_tfm.training.accumulation import Accumulated

log = logging.getLogger(__name__)


class Trainer:
    """The encoded corpus, and the models that are made for it."""

    def __init__(
        self,
        text: TrainingText,
        asked: Recipe,
        tokenizer: Tokenizer | None,
        parent: Translator | None,
        teacher: Translator | None,
        devices: Devices,
    ) -> None:
        self.text, self.parent, self.teacher, self.devices = text, parent, teacher, devices
        if parent and asked.size:
            raise ValueError("A model that is fine-tuned keeps its size.")
        if teacher and (asked.r_drop or asked.two_way_share or asked.softmax_samples):
            raise ValueError(
                "A teacher takes the place of R-Drop and of two-way training, and needs the whole "
                "softmax."
            )
        self.forebear = given = parent or teacher  # whose tokenizers and settings are kept
        if given:
            first, second = given.tokenizer, given.target_tokenizer
            if not (isinstance(first, Tokenizer) and isinstance(second, Tokenizer)):
                raise ValueError("This needs a translator with a tfm.Tokenizer; use `fit` instead.")
            self.tokenizers = first, second
        elif tokenizer:
            self.tokenizers = tokenizer, tokenizer
        else:
            size = asked.vocabulary_size or vocabulary_size_for(text.bytes, text.characters)
            self.tokenizers = (Tokenizer.train(itertools.chain.from_iterable(text), size),) * 2
        source, target = self.tokenizers
        self.rules = self._rules(asked.rules)
        self.lessons = self.rules.lessons(text)
        self.prefix_ids = source.encode(given.prefix) if given else []
        encoders = after(self.prefix_ids, source.encode), target.encode
        began, pairs = time.monotonic(), self.lessons.of(text, asked.seed)
        self.sides, too_long = encode_pairs(pairs, encoders, (MAX_TOKENS, MAX_TOKENS))
        self.encoding_seconds = time.monotonic() - began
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
            *(
                max(text.count - too_long, 1),
                len(text.validation),
                target.vocabulary_size,
                *next(iter(text)),
            ),
        )
        log.info("Rules for typed text: %s. To choose others, pass --rules.", self.rules)
        self.precision = asked.precision or devices.precision
        log.info("Using %s in %s, with %s.", devices, self.precision, backend.NAME)

    def _rules(self, asked: str | None) -> TextRules:
        """A parent's or a teacher's, if it has any, since its model was trained under them."""
        rules = (self.forebear and self.forebear.rules) or TextRules.learn(self.text)
        if asked is not None:
            return rules.applying(asked)
        is_taught = not self.teacher or self.teacher.rules
        can_copy = is_taught and rules.can_copy_with(*self.tokenizers)
        return rules if can_copy else rules.without(*COPYING_RULES)

    def recipe_for(self, asked: Recipe, tokens: float) -> Plan:
        asked = dataclasses.replace(asked, rules=str(self.rules))
        if self.parent:  # The rates follow the nearest preset's.
            width = self.parent.model.get_config()["hidden_dim"]
            size = min(PRESETS, key=lambda name: abs(PRESETS[name]["hidden_dim"] - width))
            asked = dataclasses.replace(asked, size=size)
        if self.teacher:
            asked = dataclasses.replace(asked, r_drop=0.0, two_way_share=0.0, softmax_samples=0)
        lacks_bytes = any(tokenizer.unknown_id is not None for tokenizer in self.tokenizers)
        differences = self.tokenizers[0].differences() or self.tokenizers[1].differences()
        if differences := differences or "has no bytes for unknown characters" * lacks_bytes:
            if asked.sampled_share:
                raise ValueError(f"No subwords can be sampled from a model that {differences}.")
            asked = dataclasses.replace(asked, sampled_share=0.0)
        if self.devices.kind == "cpu":  # It was measured, and another measure might differ.
            asked = dataclasses.replace(asked, precision=self.precision)
        return complete(asked, tokens, self.circumstances)

    @property
    def circumstances(self) -> Circumstances:
        parameters = self.parent.model.count_params() if self.parent else 0
        size, on_cpu = self.tokenizers[1].vocabulary_size, self.devices.kind == "cpu"
        return Circumstances(self.pairs, self.epoch_tokens, size, parameters, on_cpu)

    def compiled(self, recipe: Plan) -> Translator:
        keras.utils.set_random_seed(recipe.seed)
        dtype = recipe.precision or self.precision
        if self.parent:
            model = self.parent.model.copy(dtype=dtype, dropout=recipe.dropout)
        else:
            source, target = self.tokenizers
            sizes = {"target_vocabulary_size": None if target is source else target.vocabulary_size}
            model = Transformer.from_preset(
                recipe.size,
                source.vocabulary_size,
                **sizes,
                **{f"{name}_id": id_ for name, id_ in source.special_ids._asdict().items()},
                dropout=recipe.dropout,
                normalize_first=True,
                dtype=dtype,
            )
        teacher = self.teacher and self.teacher.model.copy(dtype=dtype)
        optimizer, loss = optimizer_for(recipe), loss_for(recipe, model.special_ids.pad, teacher)
        # Reading the loss makes the host wait for the device, so an accelerator reports less often.
        # Keras's loop of several steps runs neither on torch nor under a tf.distribute strategy.
        loops = backend.NAME == "jax" or (backend.NAME == "tensorflow" and self.devices.count == 1)
        together = recipe.accumulate * 16 if loops and self.devices.kind != "cpu" else 1
        model.compile(optimizer, loss, steps_per_execution=together)
        model.optimizer.build(model.trainable_variables)
        kept = ("prefix", "search", "max_source_length") if self.forebear else ()
        inherited = {name: getattr(self.forebear, name) for name in kept}
        return Translator(model, *self.tokenizers, rules=self.rules, **inherited)

    def curriculum(self, recipe: Plan, varies: bool = True) -> Curriculum:
        lessons = self.lessons if varies else None
        return Curriculum(self.text, lessons, self.sides, self.tokenizers, self.prefix_ids, recipe)

    def fit_batches(
        self,
        model: Transformer,
        batches: Curriculum,
        recipe: Plan,
        callback: keras.callbacks.Callback,
    ) -> None:
        accumulated = Accumulated(batches, recipe.accumulate, pad_id=model.special_ids.pad)
        data = accumulated if recipe.accumulate > 1 else batches
        model.fit(data, shuffle=False, verbose=0, callbacks=[callback])

    def fit(
        self, checkpoint: Checkpoint, path: Path, save_seconds: float, logs: PathLike | None
    ) -> Translator:
        recipe = Plan(**checkpoint.recipe)
        translator = self.compiled(recipe)
        model, judge = translator.model, translator.copy(dtype="float32")
        batches = self.curriculum(recipe)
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
        validation = Validation(judge, self.text.validation, self.lessons)
        monitor = Monitor(checkpoint, path, validation, save_seconds, board)
        with monitor.watching():
            if not monitor.finished:
                self.fit_batches(model, batches, recipe, monitor)
        if board:
            board.on_train_end()
        if not monitor.finished:
            raise KeyboardInterrupt(
                f"Saved step {checkpoint.step} in {path}. The same command, without --overwrite, "
                "resumes."
            )
        log.info("The steps took %.0f seconds.", monitor.step_seconds)
        judge.model.set_weights(checkpoint.best_weights)
        return judge
