"""The devices that the backend sees, and what they can do."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import logging
import os
from collections.abc import Iterator
from typing import Any

import keras

from keras_tfm import backend
from keras_tfm.backend import machine, processor

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Devices:
    """Devices of one kind: "cpu", "gpu" or "tpu"."""

    kind: str = "cpu"
    count: int = 1
    name: str = ""
    capability: tuple[int, ...] = ()  # NVIDIA's compute capability, of the oldest card

    @property
    def is_ampere_or_later(self) -> bool:
        """Older cards have no flash attention, and only emulate bfloat16."""
        return self.capability >= (8, 0)

    @property
    def precision(self) -> str:
        """The fastest dtype policy that the hardware has."""
        if self.kind == "tpu" or self.is_ampere_or_later:
            return "mixed_bfloat16"
        if self.kind == "cpu":
            return "mixed_bfloat16" if processor.gains_from_bfloat16() else "float32"
        return "mixed_float16" if self.capability >= (7, 0) else "float32"  # with tensor cores

    def __str__(self) -> str:
        kind = self.kind.upper()
        devices = f"the {kind}" if self.count == 1 else f"{self.count} {kind}s"
        return f"{devices} ({self.name})" if self.name else devices


def visible_devices() -> Devices:
    if backend.NAME == "jax":
        return _of_jax()
    if backend.NAME == "torch":
        return _of_torch()
    return _of_tensorflow() if backend.NAME == "tensorflow" else Devices()


def has_accelerator() -> bool:
    return visible_devices().kind != "cpu"


def _of_jax() -> Devices:
    import jax

    found = jax.local_devices()
    if jax.default_backend() == "cpu":
        return Devices(count=len(found))
    versions = (str(getattr(device, "compute_capability", "")) for device in found)
    # AMD's cards give a name there, such as gfx942.
    capability = min(tuple(int(n) for n in v.split(".") if n.isdigit()) for v in versions)
    kind = "tpu" if jax.default_backend() == "tpu" else "gpu"
    return Devices(kind, len(found), found[0].device_kind, capability)


@functools.cache
def _of_torch() -> Devices:
    import torch

    if torch.cuda.is_available():
        capability = () if torch.version.hip else torch.cuda.get_device_capability()
        return Devices("gpu", 1, torch.cuda.get_device_name(), capability)
    return Devices("gpu", 1, "Apple") if torch.backends.mps.is_available() else Devices()


def _of_tensorflow() -> Devices:
    import tensorflow as tf

    if tpus := tf.config.list_logical_devices("TPU"):
        return Devices("tpu", len(tpus))
    if not (gpus := tf.config.list_logical_devices("GPU")):
        return Devices()
    details = list(
        map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    )
    capability = min(tuple(card.get("compute_capability", ())) for card in details)
    return Devices("gpu", len(gpus), details[0].get("device_name", ""), capability)


@contextlib.contextmanager
def all_devices() -> Iterator[Devices]:
    """A scope in which models train data-parallel on this machine's TPU, GPUs or CPU.

    It gives their `kind`, `count` and best `precision`, and logs a warning, with what to install,
    if the machine has an accelerator that the backend cannot see. A strategy or distribution that
    is already in force is kept. On torch, Keras uses one device.

    >>> with tfm.all_devices() as devices:
    ...     model = tfm.Transformer.from_preset("tiny", 8000, dtype=devices.precision)
    """
    with _scope():
        devices = dataclasses.replace(visible_devices(), count=device_count())
        if devices.kind == "cpu" and (advice := machine.unused_accelerator(backend.NAME)):
            log.warning("WARNING: %s", advice)
        yield devices


def _scope() -> contextlib.AbstractContextManager[Any]:
    if backend.NAME == "jax" and keras.distribution.distribution() is None:
        found = keras.distribution.list_devices()
        if len(found) > 1:
            return keras.distribution.DataParallel(devices=found).scope()
    if backend.NAME == "tensorflow":
        import tensorflow as tf

        if tf.distribute.has_strategy():
            return contextlib.nullcontext()
        if machine.has_tpu() and _has_tpu_kernels():
            return _tpu_strategy().scope()
        if visible_devices().count > 1:
            return tf.distribute.MirroredStrategy().scope()
    return contextlib.nullcontext()


def _has_tpu_kernels() -> bool:
    return any(importlib.metadata.distributions(name="tensorflow-tpu"))


@functools.cache  # Connecting again would clear the TPU's memory.
def _tpu_strategy() -> Any:
    import tensorflow as tf

    name = os.environ.get("TPU_NAME") or "local"
    return tf.distribute.TPUStrategy(
        tf.distribute.cluster_resolver.TPUClusterResolver.connect(name)
    )


def device_count() -> int:
    """How many devices the current scope trains on. A batch's rows must be a multiple of it."""
    if backend.NAME == "tensorflow":
        import tensorflow as tf

        return tf.distribute.get_strategy().num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return 1 if distribution is None else distribution.device_mesh.devices.size
