"""How to export, checked before any work is done."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_tfm.checks import check_count
from keras_tfm.decoding.options import SearchOptions

_STATIC_LENGTH = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions:
    format: str
    max_source_length: int
    search: SearchOptions
    quantize: str | None = None
    static: bool = False

    @classmethod
    def of(
        cls, path: Path, format: str | None, limit: int, for_text: bool, settings: dict[str, Any]
    ) -> "ExportOptions":
        """From a user's keywords. `limit` is the model's own longest source."""
        if settings.get("static"):
            limit, for_text = _STATIC_LENGTH, False
            settings = {"max_length": _STATIC_LENGTH} | settings
        search = search_settings(settings)
        others = {name: value for name, value in settings.items() if name not in search}
        others.setdefault("max_source_length", limit)
        return cls(
            format=format or ("litert" if path.suffix == ".tflite" else "tf_saved_model"),
            search=SearchOptions.for_text(**search) if for_text else SearchOptions(**search),
            **others,
        )

    def __post_init__(self) -> None:
        if self.format not in ("litert", "tf_saved_model"):
            raise ValueError(f"`format` must be 'litert' or 'tf_saved_model'; got {self.format!r}.")
        if self.quantize not in (None, "float32", "float16", "int8"):
            raise ValueError(
                f"`quantize` must be None, 'float16' or 'int8'; got {self.quantize!r}."
            )
        if self.format != "litert" and (self.static or self.quantize not in (None, "float32")):
            raise ValueError("`quantize` and `static` are for the 'litert' format, a .tflite file.")
        if self.static and self.search.steers:
            raise ValueError(
                "A static file holds one decoding step and no search; drop `beam_size` and the "
                "other options of one."
            )
        if self.search.seed is not None:
            raise ValueError("A file that samples takes `seed` as an input of each call; drop it.")
        check_count("max_source_length", self.max_source_length)


def search_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in SearchOptions.names()}
