"""Marian, T5 and Flan-T5 checkpoints as ordinary translators."""

import logging
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_tfm.files import PathLike
from keras_tfm.interop.families import FAMILIES, Config, Family
from keras_tfm.interop.generation import search_of
from keras_tfm.interop.hub import Repository, Weights
from keras_tfm.models.loading import load
from keras_tfm.models.transformer import Transformer
from keras_tfm.models.translator import Translator
from keras_tfm.text.typed.pretrained import TAG, rules_of_vocabularies

log = logging.getLogger(__name__)

_LONGEST_SOURCE = 512
_OUR_SUFFIXES = ".keras", ".tflite", ".h5"


def load_pretrained(name_or_folder: PathLike, prefix: str = "") -> Translator:
    """A Marian (OPUS-MT), T5 or Flan-T5 checkpoint, from the Hugging Face hub or from a folder.

    It needs the `hub` extra, and reads safetensors alone. The result follows the checkpoint's
    generation settings, and saves, trains and exports as any `Translator` does.

    Args:
        prefix: T5's task, or the tag of a Marian model's target language, such as ">>fra<<".
            For a translator it goes before each sentence, and otherwise before the whole text.

    >>> def german(texts):
    ...     t5 = tfm.load_pretrained("google-t5/t5-small", prefix="translate English to German: ")
    ...     return t5.translate(texts)
    """
    if not isinstance(prefix, str):
        raise TypeError(f"`prefix` must be a string; got {prefix!r:.60}.")
    files = Repository(name_or_folder)
    config = Config(files.name, files.json("config.json"))
    if config.get("model_type", None) not in FAMILIES:
        raise ValueError(
            f"{files.name} has the architecture {config.get('model_type', None)!r}, and keras-tfm "
            f"reads {' and '.join(FAMILIES)}. `tfm.Generative` takes any that you build yourself."
        )
    family = FAMILIES[config["model_type"]](config)
    config.require(architectures=[family.architecture], quantization_config=None)
    search = search_of(config, files.json("generation_config.json", required=False), prefix)
    options = family.options()  # which may refuse the config, before the weights are downloaded
    if note := family.doubt_about(prefix):
        log.warning("%s %s", files.name, note)
    model = _model_of(family, options, files.weights())

    source, target = family.tokenizers(files, (model.vocabulary_size, model.target_vocabulary_size))
    if TAG.fullmatch(prefix.strip()) and len(source.encode(prefix)) > 1:
        tags = TAG.findall(" ".join(source.pieces(range(source.vocabulary_size))))
        raise ValueError(f"{files.name} has no tag {prefix}. It has {' '.join(tags) or 'none'}.")
    return Translator(
        model,
        source,
        target,
        rules=rules_of_vocabularies(source, target) if family.translates(prefix) else None,
        prefix=prefix,
        search=search,
        max_source_length=min(
            config.get("max_position_embeddings", _LONGEST_SOURCE), _LONGEST_SOURCE
        ),
    )


def open_model(name: PathLike, prefix: str | None = None, *kinds: type) -> keras.Model:
    """What a command takes: one of our files, or a checkpoint's name or folder."""
    if not (Path(name).is_file() or Path(name).suffix in _OUR_SUFFIXES):
        return load_pretrained(name, prefix or "")
    model = load(name, Translator, *kinds)
    if prefix not in (None, getattr(model, "prefix", None)):
        raise ValueError(f"The prefix of {name} was fixed when it was saved; drop --prefix.")
    return model


def _model_of(family: Family, options: dict[str, Any], weights: Weights) -> Transformer:
    source, target, output = _tables(family, weights)
    is_shared, is_tied = np.array_equal(source, target), np.array_equal(target, output)
    pad, start, end = family.config.special_ids
    model = Transformer(
        len(source),
        None if is_shared else len(target),
        tie_embeddings=is_tied,
        pad_id=pad,
        start_id=start,
        end_id=end,
        **options,
    )
    stacks = model.stacks
    _assign(stacks["decoder"].table.table, [target] if is_tied else [target, output.T], "embedding")
    if not is_shared:
        _assign(stacks["encoder"].table.table, [source], "embedding")
    for side, stack in stacks.items():
        for layer, name in family.layers(side, stack):
            names = ("weight", "bias")[: len(layer.weights)]
            _assign(layer, [weights.take(f"{name}.{x}").T for x in names], name)
    family.load_the_rest(weights, stacks)
    weights.check_all_used()
    return model


def _tables(family: Family, weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A checkpoint stores tied embeddings once, under any of their names."""
    shared, source, target, output = (
        next(weights.take_all(f"{name}.weight"), None) for name in family.tables
    )

    def first_of(name: str, *tables: np.ndarray | None) -> np.ndarray:
        found = next((table for table in tables if table is not None), None)
        return weights.take(f"{name}.weight") if found is None else found

    is_tied = family.config.get("tie_word_embeddings", True)
    target = first_of(family.tables[0], target, shared, output if is_tied else None, source)
    source = first_of(family.tables[0], source, shared, target)
    return source, target, first_of(family.tables[3], output, target if is_tied else None)


def _assign(layer: keras.layers.Layer, values: list[np.ndarray], name: str) -> None:
    wanted, found = ([tuple(x.shape) for x in arrays] for arrays in (layer.weights, values))
    if wanted != found:
        raise ValueError(
            f"The checkpoint's {name} has the shapes {found}; its config says {wanted}."
        )
    layer.set_weights(values)
