"""How the composite layers make and call their `keras.layers.Dense` projections."""

import itertools
import zlib
from collections.abc import Sequence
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


def reshaped(x: Tensor, like: Tensor, *widths: int) -> Tensor:
    """`x` as `[batch, length, *widths]`, for the batch and length of `like`.

    A constant shape, where one will do, lets LiteRT plan the operations around it as one.
    """
    sizes = tuple(like.shape[:2])
    if sizes.count(None) == 1:
        return ops.reshape(x, (*(-1 if size is None else size for size in sizes), *widths))
    return ops.reshape(x, (*ops.shape(like)[:2], *widths))


def project(dense: keras.layers.Dense, x: Tensor) -> Tensor:
    """`dense(x)` for `[batch, length, width]`."""
    return reshaped(dense(as_rows(x)), x, dense.units)


def project_each(
    denses: Sequence[keras.layers.Dense], inputs: Sequence[Tensor], training: bool | None
) -> list[Tensor]:
    """Each layer on its input. In training, neighbours that read one tensor share one product.

    That is much the faster on a GPU, but copies the kernels: no gain for a few tokens, nor for
    kernels that are quantized or spread over devices.
    """
    is_spread = isinstance(keras.distribution.distribution(), keras.distribution.ModelParallel)
    if not training or is_spread or any(dense.quantization_mode for dense in denses):
        return list(map(project, denses, inputs))
    outputs = []
    for _, group in itertools.groupby(zip(denses, inputs, strict=True), lambda pair: id(pair[1])):
        sharing, (x, *others) = zip(*group, strict=True)
        outputs += _project_jointly(sharing, x) if others else [project(sharing[0], x)]
    return outputs


def _project_jointly(denses: Sequence[keras.layers.Dense], x: Tensor) -> list[Tensor]:
    def joined(weights: list[Tensor]) -> Tensor:
        return ops.cast(ops.concatenate(weights, axis=-1), x.dtype)

    rows = ops.matmul(as_rows(x), joined([dense.kernel for dense in denses]))
    if denses[0].use_bias:
        rows = ops.add(rows, joined([dense.bias for dense in denses]))
    ends = list(itertools.accumulate(dense.units for dense in denses))
    return list(ops.split(reshaped(rows, x, ends[-1]), ends[:-1], axis=-1))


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
