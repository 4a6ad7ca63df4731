"""Muon (Jordan et al. 2024), scaled to share AdamW's rate and decay (Liu et al. 2025)."""

import math
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Shape, Tensor, dense
from keras_tfm.kernels.fusion import fused

# Odd quintics, each the minimax fit to 1 over the range that the last one leaves. Together they
# take singular values from 0.01 to 1 to within 0.3 of 1, which is near enough for a step.
_QUINTICS = (7.9424, -22.2873, 15.8239), (3.631, -2.6904, 0.5243), (2.6709, -1.9663, 0.4435)
_ADAM_SIZE = 0.2  # the usual root mean square of Adam's update
_MOMENTUM, _BETA_1, _BETA_2, _EPSILON = 0.95, 0.9, 0.98, 1e-8


@keras.saving.register_keras_serializable("keras_tfm")
class Muon(keras.optimizers.Optimizer):
    """Orthogonalized momentum for kernels, and Adam for embeddings and all other weights.

    A small Transformer needs about half as many steps as with AdamW. Unlike Keras's Muon, it takes
    three iterations, and a weight's whole update is one compiled function.

    Args:
        learning_rate: For both kinds of weight; about twice what suits AdamW.
        **kwargs: As for any Keras optimizer, such as `weight_decay`.

    >>> model = tfm.Transformer(20, hidden_dim=8, num_layers=1, num_heads=2)
    >>> model.compile(tfm.Muon(tfm.WarmupSchedule(0.01, 200), weight_decay=0.1), tfm.TokenLoss())
    """

    def __init__(self, learning_rate: Any = 0.005, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._moments = [
            [self.add_variable_from_reference(x, name) for name in _moment_names(x)]
            for x in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        moments = self._moments[self._get_variable_index(variable)]
        update = _muon if len(moments) == 1 else _adam
        given = dense(gradient), learning_rate, self.iterations + 1, variable, *moments
        tensors = (ops.cast(ops.convert_to_tensor(x), variable.dtype) for x in given)
        for target, value in zip((variable, *moments), fused(update, *tensors), strict=True):
            self.assign(target, value)


def _moment_names(variable: keras.Variable) -> tuple[str, ...]:
    is_kernel = variable.name == "kernel" and len(variable.shape) > 1
    return ("momentum",) if is_kernel else ("momentum", "velocity")


def _adam(
    gradient: Tensor, rate: Tensor, step: Tensor, weights: Tensor, *moments: Tensor
) -> tuple[Tensor, ...]:
    mean = _BETA_1 * moments[0] + (1 - _BETA_1) * gradient
    square = _BETA_2 * moments[1] + (1 - _BETA_2) * gradient * gradient
    unbiased = ops.sqrt(1 - ops.power(_BETA_2, step)) / (1 - ops.power(_BETA_1, step))
    update = unbiased * mean / (ops.sqrt(square) + _EPSILON)
    return weights - rate * update, mean, square


def _muon(
    gradient: Tensor, rate: Tensor, step: Tensor, weights: Tensor, momentum: Tensor
) -> tuple[Tensor, ...]:
    momentum = _MOMENTUM * momentum + gradient
    shape = _matrix_shape(weights.shape)
    ahead = ops.reshape(_MOMENTUM * momentum + gradient, shape)
    is_tall = shape[0] > shape[1]
    update = (
        ops.transpose(orthogonalized(ops.transpose(ahead))) if is_tall else orthogonalized(ahead)
    )
    update = ops.reshape(update, weights.shape) * (_ADAM_SIZE * math.sqrt(max(shape)))
    return weights - rate * update, momentum


def _matrix_shape(shape: Shape) -> tuple[int, int]:
    """The squarest cut between two axes, which keeps an attention kernel's heads together."""
    sizes: Any = tuple(shape)
    cuts = ((math.prod(sizes[:n]), math.prod(sizes[n:])) for n in range(1, len(sizes)))
    return min(cuts, key=max)


def orthogonalized(x: Tensor) -> Tensor:
    """A wide matrix with its singular values moved towards 1, by Newton-Schulz iterations."""
    x = x * ops.rsqrt(ops.sum(x * x) + 1e-30)
    for number, (a, b, c) in enumerate(_QUINTICS):
        gram = ops.matmul(x, ops.transpose(x))
        if not number:  # This bounds the largest singular value more tightly than x's norm does.
            bound = ops.sqrt(ops.sum(gram * gram) + 1e-30)
            x, gram = x * ops.rsqrt(bound), gram / bound
        x = a * x + ops.matmul(b * gram + c * ops.matmul(gram, gram), x)
    return x
