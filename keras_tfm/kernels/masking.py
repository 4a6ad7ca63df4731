"""A softmax and a sequence from which masked positions are wholly gone."""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.kernels.fusion import fused_in_training

# Its exponential is exactly zero. Unlike -inf, it leaves a fully masked row finite.
MASKED_SCORE = -1e30


_is_finite = contextvars.ContextVar("is_finite", default=False)


@contextlib.contextmanager
def finite_and_unread_padding() -> Iterator[None]:
    """A scope in which masks are sums. LiteRT is slow to select, and XNNPACK cannot."""
    token = _is_finite.set(True)
    try:
        yield
    finally:
        _is_finite.reset(token)


def as_bias(allowed: Tensor) -> Tensor:
    """What to add to scores in place of a mask."""
    return (1 - ops.cast(allowed, "float32")) * MASKED_SCORE


def wide(x: Tensor) -> Tensor:
    """`x` in at least float32."""
    return ops.cast(x, keras.backend.result_type(x.dtype, "float32"))


def softmax(scores: Tensor, allowed: Tensor | None) -> Tensor:
    """Over the last axis, and zero wherever `allowed` is False. It computes in float32."""
    if allowed is not None and _is_finite.get():
        return _softmax(scores + as_bias(allowed), None)
    return fused_in_training(_softmax, scores, allowed, gradient=_softmax_gradient)


def _softmax(scores: Tensor, allowed: Tensor | None) -> Tensor:
    x = wide(scores) if allowed is None else ops.where(allowed, wide(scores), MASKED_SCORE)
    # Keras warns of a softmax over one value, which is no mistake here.
    x = ops.exp(x - x) if x.shape[-1] == 1 else ops.softmax(x)
    return ops.cast(x if allowed is None else ops.where(allowed, x, 0), scores.dtype)


def _softmax_gradient(upstream: Tensor, weights: Tensor) -> Tensor:
    """It needs no mask, since a masked weight is zero."""
    slopes, shares = wide(upstream), wide(weights)
    slopes = shares * (slopes - ops.sum(slopes * shares, axis=-1, keepdims=True))
    return ops.cast(slopes, weights.dtype)


def clear_padding(x: Tensor, real: Tensor | None) -> Tensor:
    """Zeroes padded positions: a NaN there would survive being multiplied by a zero weight."""
    return x if real is None or _is_finite.get() else fused_in_training(_zero_outside, x, real)


def _zero_outside(x: Tensor, real: Tensor) -> Tensor:
    return ops.where(ops.expand_dims(real, -1 if len(x.shape) == 3 else (1, -1)), x, 0)
