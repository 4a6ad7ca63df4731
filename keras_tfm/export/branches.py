"""A branch that costs next to nothing while it is not taken."""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from keras_tfm.backend import Tensor

Result = TypeVar("Result")


def seldom(
    is_needed: Tensor, work: Callable[[Tensor], Result], x: Tensor, otherwise: Callable[[], Result]
) -> Result:
    """`work(x)` for a vector, if it is needed.

    LiteRT plans the memory of both branches on each call, but only as far as an operation whose
    size depends on values. So the work stands in a second branch, behind such an operation.
    """

    def shielded() -> Result:
        whole = x[tf.cast(~is_needed, tf.int32) :]
        return tf.cond(tf.size(whole) > 0, lambda: work(whole), otherwise)

    return tf.cond(is_needed, shielded, otherwise)
