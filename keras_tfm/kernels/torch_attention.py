"""torch's fused attention for the CPU, which holds a mask but never the scores."""

from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.backend.devices import Devices
from keras_tfm.kernels.masking import clear_padding
from keras_tfm.kernels.operands import Operands

_LARGEST_SQUARE = 4096**2  # of a mask, which is kept for the backward pass
_CAUSAL_SPAN = 512


def has_torch_kernel(devices: Devices, operands: Operands) -> bool:
    """Where this says no, torch would fall back on the equation, or memory would not be linear."""
    if backend.NAME != "torch" or devices.kind != "cpu":
        return False

    import torch

    query, _, value, mask = operands[:4]
    return (
        torch.__version__ >= (2, 5)  # from when a query with no key gets zeros, and not NaN
        and operands.dropout.key is None
        and query.shape[-1] == value.shape[-1]
        and (mask.is_at_most_padding or query.shape[2] * value.shape[2] <= _LARGEST_SQUARE)
    )


def attend_with_torch(operands: Operands) -> Tensor:
    """Under a causal mask, cuts the queries into spans that skip the keys they cannot see."""
    from torch.nn.functional import scaled_dot_product_attention

    query, key, value = operands.uniform()
    mask, queries, keys = operands.mask, query.shape[2], key.shape[2]
    offset = mask.causal_offset
    span = _CAUSAL_SPAN if isinstance(offset, int) else queries
    outputs = []
    for first in range(0, queries, span):
        rows = ops.arange(first, min(first + span, queries))
        seen = max(first + span + offset, 1) if isinstance(offset, int) else keys
        allowed = mask.for_every_query().dense(queries, keys, rows, seen)
        inputs = query[:, :, first : first + span], key[:, :, :seen], value[:, :, :seen]
        outputs.append(scaled_dot_product_attention(*inputs, allowed, scale=1.0))
    output = ops.concatenate(outputs, axis=2) if queries > span else outputs[0]
    return clear_padding(output, mask.real_queries)
