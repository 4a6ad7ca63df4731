"""`train`: sentence pairs in, a saved translator out."""

import dataclasses
import hashlib
import importlib.util
import logging
import math
import time
from collections.abc import Iterable
from pathlib import Path

from keras_tfm.backend.devices import all_devices
from keras_tfm.backend.processor import keeping_memory
from keras_tfm.files import PathLike
from keras_tfm.interop.pretrained import open_model
from keras_tfm.models.translator import Translator
from keras_tfm.recipes.checkpoint import Checkpoint
from keras_tfm.recipes.data import TrainingText
from keras_tfm.recipes.destination import claim, digest_of
from keras_tfm.recipes.recipe import MOST_EPOCHS, Plan, Recipe
from keras_tfm.recipes.timing import recipe_until
from keras_tfm.recipes.trainer import Trainer
from keras_tfm.text.corpus import Pair
from keras_tfm.text.tokenizer import Tokenizer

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
    prefix: str | None = None,
    overwrite: bool = False,
    logs: PathLike | None = None,
    save_seconds: float = 60,
) -> Translator:
    """Trains a translator on all local accelerators, and saves the best one on validation.

    The same call resumes an interrupted run from `<out>.checkpoint`, and is refused while
    another run has that `out`. Progress goes to the `keras_tfm` logger at level INFO.

    Args:
        pairs: `(source, target)` strings: a list, or what `read_aligned` or `read_table` gives.
        out: The `.keras` file to write.
        minutes: About how long the whole run may take; 20 by default.
        epochs: How many times to go through the pairs, in place of `minutes`.
        validation: Pairs to judge by. None holds out about 500, or 5% if that is fewer.
        recipe: Any settings that should not follow from the data.
        tokenizer: Used in place of one that is learned from the pairs.
        start_from: A saved translator, or what `load_pretrained` takes, to fine-tune.
        teacher: The same, to distil. The student takes over its tokenizer.
        prefix: For either of those, as in `load_pretrained`.
        overwrite: Starts again, whatever checkpoint there is, and replaces `out` at the end.
        logs: A folder for TensorBoard's logs.
        save_seconds: The time between checkpoints.

    >>> pairs = [("one", "eins"), ("two", "zwei")]
    >>> tfm.train(pairs, "numbers.keras", recipe=tfm.Recipe(steps=40, dropout=0)).translate("two")
    'zwei'
    """
    started, recipe = time.monotonic(), recipe or Recipe()
    _check_length({"minutes": minutes, "epochs": epochs, "steps": recipe.steps})
    if logs and not importlib.util.find_spec("tensorboard"):
        raise ModuleNotFoundError("Logs need TensorBoard: pip install tensorboard")
    if sum(map(bool, (start_from, teacher, tokenizer, recipe.vocabulary_size))) > 1:
        raise ValueError("Give only one of start_from, teacher, tokenizer and vocabulary_size.")
    if prefix is not None and not (start_from or teacher):
        raise ValueError("A prefix is for a model to start from, or for a teacher.")

    with claim(Path(out), overwrite) as destination:
        parent, tutor = (
            open_model(name, prefix) if name else None for name in (start_from, teacher)
        )
        text = TrainingText(pairs, validation)
        request = recipe.given() | {"minutes": minutes, "epochs": epochs, "data": text.digest}
        request |= {"start_from": _identity(start_from), "teacher": _identity(teacher)}
        request["prefix"] = prefix
        request["tokenizer"] = tokenizer and hashlib.sha256(tokenizer.proto).hexdigest()
        checkpoint = destination.resumable(request)
        if checkpoint and checkpoint.tokenizer:
            tokenizer = Tokenizer.from_config(checkpoint.tokenizer)

        with all_devices() as devices, keeping_memory():
            trainer = Trainer(text, recipe, tokenizer, parent, tutor, devices)
            if checkpoint is None:
                deadline = started + 60 * (minutes or DEFAULT_MINUTES)
                full = dataclasses.asdict(_planned(trainer, recipe, epochs, deadline))
                learned = None if parent or tutor else trainer.tokenizers[0].get_config()
                checkpoint = Checkpoint(request, full, learned, destination.replaces)
            translator = trainer.fit(checkpoint, destination.checkpoint_path, save_seconds, logs)
        destination.finish(translator)
    log.info("Saved the model of step %d as %s.", checkpoint.best_step, out)
    return translator


def _identity(model: PathLike | None) -> str | None:
    return digest_of(model) if model is None or Path(model).is_file() else str(model)


def _planned(trainer: Trainer, asked: Recipe, epochs: float | None, deadline: float) -> Plan:
    if epochs or asked.steps:
        return trainer.recipe_for(asked, (epochs or MOST_EPOCHS) * trainer.epoch_tokens)
    return recipe_until(trainer, asked, deadline)


def _check_length(lengths: dict[str, float | None]) -> None:
    given = {name: value for name, value in lengths.items() if value is not None}
    if len(given) > 1 or not all(0 < value < math.inf for value in given.values()):
        raise ValueError(f"Give one of minutes, epochs and steps, above zero; got {given}.")
