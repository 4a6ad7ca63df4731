"""Reads the attention weights of a whole model, without leaving them on its layers."""

import contextvars
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Tensor, is_concrete, to_numpy

_maps: contextvars.ContextVar[dict[str, np.ndarray] | None] = contextvars.ContextVar(
    "maps", default=None
)


def is_recording() -> bool:
    return _maps.get() is not None


def record(path: str, weights: Tensor) -> None:
    maps = _maps.get()
    if maps is not None and is_concrete(weights):
        calls = sum(name.partition("#")[0] == path for name in maps)
        maps[f"{path}#{calls + 1}" if calls else path] = to_numpy(ops.cast(weights, "float32"))


def attention_maps(model: keras.layers.Layer, inputs: Any) -> dict[str, np.ndarray]:
    """The weights, `[batch, heads, queries, keys]`, of every attention in one call of any model.

    The keys are the layers' paths, in the order in which they ran. A layer's second call ends
    in "#2".

    >>> model = tfm.Transformer(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> maps = tfm.attention_maps(model, (np.array([[5, 6, 3]]), np.array([[2, 7]])))
    >>> maps["decoder_0/cross_attention"].shape
    (1, 2, 2, 3)
    """
    maps: dict[str, np.ndarray] = {}
    token = _maps.set(maps)
    try:
        model(inputs, training=False)
    finally:
        _maps.reset(token)
    if not maps:
        raise ValueError(f"{model.name} ran no keras_tfm attention layer. See `tfm.convert`.")
    return maps
