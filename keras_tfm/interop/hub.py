"""The files of a checkpoint in the Hugging Face layout, from a folder or from the hub."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_tfm.files import PathLike

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def _hub() -> Any:
    try:
        import huggingface_hub.errors
        import safetensors  # noqa: F401
    except ImportError as error:
        raise ModuleNotFoundError(
            "Pretrained models need huggingface-hub and safetensors: pip install 'keras-tfm[hub]'"
        ) from error
    return huggingface_hub


class Repository:
    """Downloads each file when it is first needed, so that a wrong model costs little."""

    def __init__(self, name: PathLike) -> None:
        self.name, self._hub = str(name), _hub()
        folder = Path(name).expanduser()
        if folder.is_file():
            raise NotADirectoryError(
                f"{name} is a file, and not a checkpoint's folder. See `tfm.load_translator`."
            )
        if folder.is_absolute() and not folder.exists():
            raise FileNotFoundError(f"{name} does not exist.")
        self._folder = folder if folder.is_dir() else None

    def find(self, file: str) -> Path | None:
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        errors = self._hub.errors
        try:
            return Path(self._hub.hf_hub_download(self.name, file))
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise FileNotFoundError(
                f"{self.name} does not exist as a file or a folder, or as a public model on the "
                "Hugging Face hub. For a private one, set HF_TOKEN."
            ) from error
        except errors.LocalEntryNotFoundError as error:
            raise ConnectionError(
                f"{self.name} does not exist as a file or a folder, and its {file} could not be "
                "downloaded from the Hugging Face hub. Check the name and the network, or name a "
                f"folder that holds the checkpoint. ({error.__cause__ or 'offline'!s:.120})"
            ) from error
        except errors.EntryNotFoundError:
            return None

    def path(self, file: str) -> Path:
        if (found := self.find(file)) is None:
            raise FileNotFoundError(f"{self.name} has no {file}.")
        return found

    def json(self, file: str, required: bool = True) -> dict[str, Any]:
        if (path := self.path(file) if required else self.find(file)) is None:
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.name}: {file} is damaged ({error}).") from error

    def weights(self) -> "Weights":
        import safetensors.numpy

        if self.find(_WEIGHTS):
            files = [_WEIGHTS]
        elif self.find(_INDEX):
            files = sorted({Path(file).name for file in self.json(_INDEX)["weight_map"].values()})
        else:
            raise FileNotFoundError(
                f"{self.name} has no {_WEIGHTS}. Any pickled weights are not read, since they can "
                "run code. If you trust them, convert them once with transformers, and load the "
                f"new folder:\n  for kind in transformers.AutoModelForSeq2SeqLM, "
                f"transformers.AutoTokenizer:\n      kind.from_pretrained({self.name!r})"
                ".save_pretrained('converted')"
            )
        arrays: dict[str, np.ndarray] = {}
        for file in files:
            try:
                arrays |= safetensors.numpy.load_file(self.path(file))
            except safetensors.SafetensorError as error:
                raise ValueError(f"{self.name}: {file} is cut short or damaged.") from error
        return Weights(self.name, arrays)


class Weights:
    """Each is handed out once, so that those that are left over can be named."""

    def __init__(self, owner: str, arrays: dict[str, np.ndarray]) -> None:
        self._owner, self._arrays = owner, arrays

    def take(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise ValueError(f"{self._owner} lacks the weight {name}, which its config calls for.")
        return self._arrays.pop(name).astype("float32", copy=False)

    def take_all(self, *names: str) -> Iterator[np.ndarray]:
        """Those of them that there are."""
        return map(self.take, [name for name in names if name in self._arrays])

    def check_all_used(self) -> None:
        if self._arrays:
            raise ValueError(
                f"{self._owner} has {len(self._arrays)} weights that its architecture has no place "
                f"for, such as {min(self._arrays)}."
            )
