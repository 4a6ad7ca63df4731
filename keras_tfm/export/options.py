"""What to export, checked before any work is done."""

from dataclasses import dataclass

from keras_tfm.checks import check_count
from keras_tfm.decoding.generation import MAX_LENGTH, check_limits
from keras_tfm.decoding.strategies import Beam, Greedy, best_first


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    format: str
    beam_size: int
    max_source_length: int
    max_length: int = 256
    length_penalty: float = 1.0
    quantize: str | None = None
    static: bool = False

    def __post_init__(self) -> None:
        if self.format not in ("litert", "tf_saved_model"):
            raise ValueError(f"`format` must be 'litert' or 'tf_saved_model'; got {self.format!r}.")
        if self.quantize not in (None, "float32", "float16", "int8"):
            raise ValueError(
                f"`quantize` must be None, 'float16' or 'int8'; got {self.quantize!r}."
            )
        if self.format != "litert" and (self.static or self.quantize not in (None, "float32")):
            raise ValueError("`quantize` and `static` are for the 'litert' format, a .tflite file.")
        if self.static and self.beam_size != 1:
            raise ValueError(
                "A static file holds one decoding step and no search; drop `beam_size`."
            )
        check_count("max_source_length", self.max_source_length, MAX_LENGTH)
        check_limits(self.strategy.width, self.max_length)

    @property
    def strategy(self) -> Greedy | Beam:
        return best_first(self.beam_size, self.length_penalty)
