"""The one place that asks which backend is running."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = Sequence[int | None]

NAME: str = keras.backend.backend()
FUSES_LAYER_NORM = NAME == "torch"


def is_concrete(x: Tensor) -> bool:
    """Whether the values of `x` can be read now, unlike those of a traced tensor."""
    if not ops.is_tensor(x):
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
    return ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)


def compile_inference(
    function: Callable[..., Any], variables: Sequence[keras.Variable]
) -> Callable[..., Any]:
    """Compiles a function of arrays that reads the current values of `variables`."""
    if NAME == "jax":
        import jax

        @jax.jit
        def stateless(values: list[Tensor], *args: Tensor) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*args)

        return lambda *args: stateless([v.value for v in variables], *args)
    if NAME == "torch":
        import torch

        return torch.no_grad()(lambda *args: function(*map(ops.convert_to_tensor, args)))

    import tensorflow as tf

    return tf.function(function, jit_compile=True, autograph=False)


def prefers_xla(model: keras.Model) -> bool:
    """Whether to train with XLA, which Keras leaves off for TensorFlow on a CPU."""
    if NAME != "tensorflow":
        return False

    import tensorflow as tf

    with strategy_scope(model):
        return not tf.distribute.has_strategy() and not has_accelerator()


def _accelerators() -> int:
    if NAME == "jax":
        import jax

        return sum(device.platform != "cpu" for device in jax.local_devices())
    if NAME == "torch":
        import torch

        return torch.cuda.device_count()

    import tensorflow as tf

    return len(tf.config.list_logical_devices("GPU"))


def has_accelerator() -> bool:
    return _accelerators() > 0


def has_flash_attention(query: Tensor, value: Tensor) -> bool:
    """Whether cuDNN's fused kernel applies. Keras's TPU kernel gives all rows the first's mask."""
    width = query.shape[-1]
    fits = ops.dtype(query) in ("bfloat16", "float16") and width == value.shape[-1] in (32, 64, 128)
    if NAME != "jax" or not fits:
        return False

    import jax

    return jax.default_backend() == "gpu"


def all_local_devices() -> contextlib.AbstractContextManager[Any]:
    """A scope in which models train data-parallel on this machine's devices, if it has several."""
    if NAME == "jax" and keras.distribution.distribution() is None:
        devices = keras.distribution.list_devices()
        if len(devices) > 1:
            return keras.distribution.DataParallel(devices=devices).scope()
    if NAME == "tensorflow" and _accelerators() > 1:
        import tensorflow as tf

        if not tf.distribute.has_strategy():
            return tf.distribute.MirroredStrategy().scope()
    return contextlib.nullcontext()


def device_count() -> int:
    """How many devices the current scope trains on. A batch's rows must be a multiple of it."""
    if NAME == "tensorflow":
        import tensorflow as tf

        return tf.distribute.get_strategy().num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return 1 if distribution is None else distribution.device_mesh.devices.size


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


def replica_count() -> int:
    """How many `tf.distribute` replicas share the running step."""
    context = _replica_context()
    return 1 if context is None else context.num_replicas_in_sync


_portable = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable_ops() -> Iterator[None]:
    """A scope for tracing graphs that will run without XLA's in-place update."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def write_slots(cache: Tensor, slot: Tensor, new: Tensor) -> Tensor:
    """`cache`, `[batch, heads, slots, width]`, with `new` in its empty slots from `slot` on."""
    if _portable.get():
        slots = ops.expand_dims(ops.arange(ops.shape(cache)[2], dtype="int32"), 1)
        placement = ops.equal(slots, ops.arange(new.shape[2], dtype="int32") + slot)
        placement = ops.cast(placement, new.dtype)
        return cache + (placement * new if new.shape[2] == 1 else ops.matmul(placement, new))
    if NAME == "torch":
        slot = int(slot)  # Keras slices for plain integers, and scatters otherwise
    return ops.slice_update(cache, [0, 0, slot, 0], new)
