"""The one place that picks an attention kernel: a backend's, blocks of queries, or the equation."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.devices import visible_devices
from keras_tfm.kernels.blockwise import attend_blockwise
from keras_tfm.kernels.flash import attend_flash, has_flash_kernel, needs_square
from keras_tfm.kernels.fusion import either
from keras_tfm.kernels.operands import Operands
from keras_tfm.kernels.torch_attention import attend_with_torch, has_torch_kernel

_FLASH_FROM = 512**2
_TORCH_KERNEL_FROM = 128**2
# A CPU gains as soon as the scores outgrow its cache; an accelerator only saves memory.
_BLOCKWISE_FROM = {"cpu": 1024**2, "accelerator": 4096**2}

_known_to_be_short = contextvars.ContextVar("known_to_be_short", default=False)


@contextlib.contextmanager
def short_inputs() -> Iterator[None]:
    """A scope for tracing graphs on sentences, which need no branch for long inputs."""
    token = _known_to_be_short.set(True)
    try:
        yield
    finally:
        _known_to_be_short.reset(token)


def compute(
    equation: Callable[..., tuple[Tensor, Tensor]], operands: Operands, needs_weights: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`equation(*operands)`, or its output alone from a kernel that never holds all the scores."""
    if needs_weights or operands.bias is not None or _known_to_be_short.get():
        return equation(*operands)
    queries, keys = ops.shape(operands.query)[2], ops.shape(operands.key)[2]
    devices = visible_devices()
    huge = _BLOCKWISE_FROM["cpu" if devices.kind == "cpu" else "accelerator"]
    if not (isinstance(queries, int) and isinstance(keys, int)):
        is_huge = ops.cast(queries, "float32") * ops.cast(keys, "float32") >= huge
        return either(is_huge, attend_blockwise, lambda x: equation(*x)[0], operands), None

    if queries * keys >= _TORCH_KERNEL_FROM and has_torch_kernel(devices, operands):
        return attend_with_torch(operands), None
    is_huge = queries * keys >= huge
    may_flash = queries * keys >= _FLASH_FROM and not (is_huge and needs_square(operands))
    if may_flash and has_flash_kernel(devices, operands):
        return attend_flash(operands), None
    return (attend_blockwise(operands), None) if is_huge else equation(*operands)
