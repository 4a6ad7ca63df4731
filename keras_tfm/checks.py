"""Argument checks, whose messages say what was expected and what came."""

import numpy as np

from keras_tfm.backend import Shape


def check_count(name: str, value: object, most: int | None = None) -> None:
    """Requires a whole number from 1 to `most`."""
    whole = int(value) if isinstance(value, int | np.integer) and not isinstance(value, bool) else 0
    if whole < 1 or (most is not None and whole > most):
        expected = "of at least 1" if most is None else f"from 1 to {most:,}"
        raise ValueError(f"`{name}` must be a whole number {expected}; got {value!r}.")


def check_rate(name: str, value: float) -> None:
    """Requires a share from 0 up to, but not including, 1."""
    if not 0 <= value < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1; got {value!r}.")


def check_sequence_shape(name: str, shape: Shape, width: int | None = None) -> int:
    """Requires `[batch, length, width]` and returns the width."""
    if len(shape) != 3 or shape[-1] is None or width not in (None, shape[-1]):
        raise ValueError(
            f"`{name}` must have shape [batch, length, {width or 'width'}]; got {tuple(shape)}."
        )
    return shape[-1]


def sizes_agree(first: int | None, second: int | None) -> bool:
    """Whether two axes can have the same size; an unknown one agrees with any."""
    return first is None or second is None or first == second
