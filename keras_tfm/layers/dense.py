"""How the composite layers make and call their `keras.layers.Dense` projections."""

import zlib
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Tensor

_MODULES = {
    f"{weight}_{kind}": module
    for weight in ("kernel", "bias")
    for kind, module in (
        ("initializer", keras.initializers),
        ("regularizer", keras.regularizers),
        ("constraint", keras.constraints),
    )
}


def as_rows(x: Tensor) -> Tensor:
    """One row a token. On TensorFlow a product of higher rank traces to a dozen more operations."""
    return ops.reshape(x, (-1, x.shape[-1]))


class DenseOptions:
    """Holds the options in serialized form, so that no two kernels share an initializer.

    One initializer instance gives the same values every time, even without a seed.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config

    @classmethod
    def pop_from(cls, kwargs: dict[str, Any]) -> "DenseOptions":
        """Takes the options out of a constructor's keyword arguments."""
        config = {"use_bias": kwargs.pop("use_bias", True)}
        for name, module in _MODULES.items():
            if (value := kwargs.pop(name, None)) is not None:
                config[name] = module.serialize(module.get(value))
        return cls(config)

    def for_layer(self, name: str) -> dict[str, Any]:
        """The options for one sublayer, with any seed made particular to it."""
        options = self.get_config()
        for option, value in self._config.items():
            settings = value.get("config") if isinstance(value, dict) else None
            if isinstance(settings, dict) and isinstance(settings.get("seed"), int):
                seed = zlib.crc32(f"{settings['seed']} {name}".encode()) >> 1
                options[option] = value | {"config": settings | {"seed": seed}}
        return options

    def get_config(self) -> dict[str, Any]:
        return dict(self._config)
