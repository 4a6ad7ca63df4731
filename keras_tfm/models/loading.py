"""Opens our `.keras` files in safe mode, with plain errors for any other file."""

import importlib.util
import json
import re
import zipfile
import zlib
from pathlib import Path

import keras

from keras_tfm.files import PathLike, check_format_version
from keras_tfm.models.translator import Translator


def load_translator(path: PathLike) -> Translator:
    """`keras.models.load_model` in safe mode, with plain errors for a file that is not ours.

    >>> translator = tfm.load_translator("saved_models/g2p.keras")
    """
    return load(path, Translator)


def load(path: PathLike, *kinds: type) -> keras.Model:
    """A model of one of the given classes."""
    if Path(path).suffix == ".tflite":
        raise ValueError(f"{path} is not a .keras file. `tfm.LiteTranslator` runs a .tflite file.")
    if not Path(path).is_file():
        hint = " `tfm.load_pretrained` reads a checkpoint's folder." * Path(path).is_dir()
        raise FileNotFoundError(f"{path} does not exist, or is not a file.{hint}")
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a .keras file, or is cut short or damaged.") from error
    if config.get("registered_name") not in map(keras.saving.get_registered_name, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{path} holds a {config.get('class_name')}, not a keras-tfm {names}.")
    check_format_version(config["config"]["format_version"])
    if '"keras_hub.' in json.dumps(config) and not importlib.util.find_spec("keras_hub"):
        raise ModuleNotFoundError(f"{path} has a keras-nlp tokenizer: install the `nlp` extra.")
    try:
        return keras.models.load_model(path, compile=False, safe_mode=True)
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, OSError) as error:
        if own := re.search(r"Could not locate \w+ '(.*?)'", str(error)):
            raise ValueError(
                f"{path} needs your own `{own[1]}`. Open it from Python, with "
                "`keras.models.load_model` and that among its `custom_objects`."
            ) from error
        raise ValueError(f"{path} is damaged: {error!s:.200}") from error
