"""`top_p` without sorting the vocabulary, which would take far longer than a small model does."""

from keras import ops

from keras_tfm.backend import Tensor

_LEAST_SHARE = 1e-12  # A million such tokens still add up to nothing that a draw could hit.
_ROUNDS = 24  # They narrow the edge to float32's own rounding.


def nucleus(shares: Tensor, mass: float) -> Tensor:
    """The fewest of `[batch, n]` shares that add up to `mass`, and zeros for the others.

    Bisection finds the least share that is needed. Of equal ones, the first are kept.
    """

    def from_on(least: Tensor) -> Tensor:
        return ops.where(shares >= least, shares, 0)

    def narrowed(_: Tensor, bounds: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        square = bounds[0] * bounds[1]
        middle = square * ops.rsqrt(square)  # An export has this operator already.
        is_enough = ops.sum(from_on(middle), axis=-1, keepdims=True) >= mass
        return ops.where(is_enough, middle, bounds[0]), ops.where(is_enough, bounds[1], middle)

    zeros = ops.zeros_like(shares[:, :1])
    low, high = ops.fori_loop(0, _ROUNDS, narrowed, (zeros + _LEAST_SHARE, zeros + 2))
    inside = from_on(high)
    edge = from_on(low) - inside
    before = ops.sum(inside, axis=-1, keepdims=True) + (ops.cumsum(edge, axis=-1) - edge)
    return inside + ops.where(before < mass, edge, 0)
