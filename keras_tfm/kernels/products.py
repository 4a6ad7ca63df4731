"""Matrix products, in the shapes that each backend runs best."""

import itertools
from collections.abc import Sequence

import keras
from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.kernels.fusion import in_training


def as_rows(x: Tensor) -> Tensor:
    """One row a token. On TensorFlow a product of higher rank traces to a dozen more operations."""
    return ops.reshape(x, (-1, x.shape[-1]))


def reshaped(x: Tensor, like: Tensor, *widths: int) -> Tensor:
    """`x` as `[batch, length, *widths]`, for the batch and length of `like`."""
    return _reshape(x, *ops.shape(like)[:2], *widths)


def _reshape(x: Tensor, *sizes: Tensor) -> Tensor:
    """A constant shape, where one will do, lets LiteRT plan the operations around it as one."""
    known = [size if isinstance(size, int) else -1 for size in sizes]
    return ops.reshape(x, known if known.count(-1) <= 1 else sizes)


def scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1 or backend.NAME != "tensorflow":
        return x if factor == 1 else x * factor
    # A vector, because oneDNN fuses a scalar with a product and a bias, and that kernel makes a
    # loop return empty tensors.
    return x * ops.convert_to_tensor([factor] * x.shape[-1], x.dtype)


def matmul_by_head(x: Tensor, y: Tensor) -> Tensor:
    """`x @ y` for `[batch, heads, ., .]`, where a group of heads of `x` may share one of `y`.

    A group's heads become rows of one product, so `y`, which may be a cache, is not copied.
    """
    heads, groups = x.shape[1], y.shape[1]
    if None in (heads, groups) or heads <= groups:
        if x.shape[2] == 1 and backend.is_for_interpreter():  # whose product would repack `y`
            return ops.sum(_as_column(x) * y, axis=2, keepdims=True)
        return ops.matmul(x, y)
    batch, _, rows, inner = ops.shape(x)
    product = ops.matmul(_reshape(x, batch, groups, heads // groups * rows, inner), y)
    return _reshape(product, ops.shape(product)[0], heads, rows, ops.shape(y)[3])


def _as_column(row: Tensor) -> Tensor:
    """By a reshape if it can be constant. The converter would move a transpose behind a product."""
    batch, heads, _, width = row.shape
    if [batch, heads, width].count(None) > 1:
        return ops.swapaxes(row, 2, 3)
    return _reshape(row, batch, heads, width, 1)


def project(dense: keras.layers.Dense, x: Tensor) -> Tensor:
    """`dense(x)` for `[batch, length, width]`."""
    return reshaped(dense(as_rows(x)), x, dense.units)


def project_each(
    denses: Sequence[keras.layers.Dense], inputs: Sequence[Tensor], is_frozen: bool = False
) -> list[Tensor]:
    """Each layer on its input. In training, neighbours that read one tensor share one product.

    That is much the faster on a GPU, but copies the kernels: no gain for a few tokens, nor for
    kernels that are quantized or spread over devices. A converter joins frozen ones only once.
    """
    is_spread = isinstance(keras.distribution.distribution(), keras.distribution.ModelParallel)
    if not (in_training() or is_frozen) or is_spread or any(x.quantization_mode for x in denses):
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
    are_even = len({dense.units for dense in denses}) == 1  # XNNPACK takes only such a split.
    return list(ops.split(reshaped(rows, x, ends[-1]), len(ends) if are_even else ends[:-1], -1))
