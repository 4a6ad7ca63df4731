"""What every attention kernel takes."""

from typing import NamedTuple, Protocol

import numpy as np
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.kernels.dropout import Dropout
from keras_tfm.kernels.products import scaled


class Mask(Protocol):
    """A mask that can give some of its rows without making the whole square."""

    @property
    def causal_offset(self) -> Tensor | None: ...

    @property
    def is_at_most_causal(self) -> bool: ...

    @property
    def is_at_most_padding(self) -> bool: ...

    @property
    def real_queries(self) -> Tensor | None: ...

    def for_every_query(self) -> "Mask": ...

    def dense(
        self, queries: Tensor, keys: Tensor, rows: Tensor | None = None, columns: int | None = None
    ) -> Tensor | None: ...


class Operands(NamedTuple):
    """The arguments of equation 1. The tensors are `[batch, heads, length, width]`."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Mask
    scale: float
    bias: Tensor | None = None
    dropout: Dropout = Dropout()

    def uniform(self) -> tuple[Tensor, ...]:
        """The scaled Q, then K and V, all with one number of rows and of heads."""
        query = scaled(self.query, self.scale)
        tensors = query, *(_for_each_head(x, query.shape[1]) for x in (self.key, self.value))
        leading = {tuple(x.shape[:2]) for x in tensors}
        if len(leading) == 1 and None not in leading.pop():
            return tensors
        zeros = sum(ops.zeros_like(x[:, :, :1, :1]) for x in tensors)
        return tuple(x + zeros for x in tensors)


def _for_each_head(shared: Tensor, heads: int | None) -> Tensor:
    groups = shared.shape[1]
    if heads is None or groups is None or heads <= groups:
        return shared
    return ops.take(shared, np.arange(heads, dtype="int32") // (heads // groups), axis=1)
