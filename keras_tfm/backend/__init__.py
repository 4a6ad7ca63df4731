"""Which backend is running, and the few operations that differ by backend."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = Sequence[int | None]

NAME: str = keras.backend.backend()
COMPILES = NAME != "torch"
FUSES_LAYER_NORM = NAME == "torch"


def is_concrete(x: Tensor) -> bool:
    """Whether the values of `x` can be read now, unlike those of a traced tensor."""
    if isinstance(x, np.ndarray) or not ops.is_tensor(x):
        return isinstance(x, np.ndarray)
    if NAME == "jax":
        import jax

        return not isinstance(x, jax.core.Tracer)
    if NAME == "torch":
        import torch

        return not (x.is_meta or torch.compiler.is_compiling())
    return hasattr(x, "numpy")


def to_numpy(x: Tensor) -> np.ndarray:
    """Reads a tensor, an array or nested lists."""
    is_plain = isinstance(x, np.ndarray | list) or not ops.is_tensor(x)  # which is slow to ask
    return np.asarray(x) if is_plain else ops.convert_to_numpy(x)


def dense(gradient: Tensor) -> Tensor:
    """TensorFlow gives an embedding's gradient as rows, in which an id may come many times."""
    if NAME != "tensorflow":
        return gradient

    import tensorflow as tf

    return tf.convert_to_tensor(gradient)


def strategy_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """The scope in which variables that belong with `model` must be made."""
    return model.distribute_strategy.scope() if NAME == "tensorflow" else contextlib.nullcontext()


def _replica_context() -> Any:
    """JAX needs none: its replicas compute on one global batch."""
    if NAME != "tensorflow":
        return None

    import tensorflow as tf

    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None


def replica_id() -> Tensor:
    """The number of the `tf.distribute` replica that is running, or else 0."""
    context = _replica_context()
    return 0 if context is None else context.replica_id_in_sync_group


def sum_over_replicas(x: Tensor) -> Tensor:
    """The sum of `x` over the `tf.distribute` replicas, or else `x`."""
    context = _replica_context()
    return x if context is None else context.all_reduce("sum", x)


Runtime = Literal["live", "portable", "interpreter"]
_runtime: contextvars.ContextVar[Runtime] = contextvars.ContextVar("runtime", default="live")


@contextlib.contextmanager
def tracing_for(target: Runtime) -> Iterator[None]:
    """A "portable" graph lacks XLA's in-place update. LiteRT's "interpreter" pays for each op."""
    token = _runtime.set(target)
    try:
        yield
    finally:
        _runtime.reset(token)


def runtime() -> Runtime:
    return _runtime.get()


def is_for_interpreter() -> bool:
    return runtime() == "interpreter"


def take_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]` on TensorFlow, for ids in range: `ops.take` would first wrap negative ones."""
    import tensorflow as tf

    return tf.gather(table, ids)


def take_in_rows(x: Tensor, choices: Tensor) -> Tensor:
    """`x[b, choices[b, j]]`, for choices that are not negative."""
    if NAME == "tensorflow":
        import tensorflow as tf

        return tf.gather(x, choices, batch_dims=1)  # one operation in LiteRT, and not five
    batch, count, *rest = ops.shape(x)
    # One flat gather: take_along_axis would broadcast the indices to the size of the result.
    offsets = ops.expand_dims(ops.arange(batch, dtype="int32") * count, 1)
    return ops.take(ops.reshape(x, (batch * count, *rest)), offsets + choices, axis=0)
