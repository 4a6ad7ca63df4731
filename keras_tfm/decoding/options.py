"""The options of a search, with their defaults and limits. Reading them takes no Keras."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_tfm.checks import check_count, check_positive, check_range
from keras_tfm.settings import check_settings, setting

MAX_BEAM_SIZE = 1024
MAX_LENGTH = 4096
MAX_SLOTS = 32_768  # beam size times output length, which sets the size of a row's cache
TEXT_BEAM_SIZE = 4

check_beam_size = functools.partial(check_count, most=MAX_BEAM_SIZE)
check_length = functools.partial(check_count, most=MAX_LENGTH)
check_penalty = functools.partial(check_range, least=-5, most=5)
check_share = functools.partial(check_positive, most=1)


def _check_optional_length(name: str, value: int, most: int = MAX_LENGTH) -> None:
    if value != 0:
        check_count(name, value, most)


_check_ngram_size = functools.partial(_check_optional_length, most=32)


def _check_temperature(name: str, value: float) -> None:
    if value != 0:
        check_positive(name, value)


def _check_seed(name: str, value: object) -> None:
    if not isinstance(value, numbers.Integral):
        raise ValueError(f"`{name}` must be a whole number; got {value!r}.")


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    beam_size: int = setting(
        1,
        int,
        f"1 is greedy, and is the default for ids and sampling; otherwise {TEXT_BEAM_SIZE}",
        check_beam_size,
    )
    max_length: int = setting(256, int, "the most tokens in an output", check_length)
    min_length: int = setting(0, int, "the fewest tokens in an output", _check_optional_length)
    no_repeat_ngram_size: int = setting(
        0, int, "no so many tokens in a row come twice; 0 is off", _check_ngram_size
    )
    length_penalty: float = setting(
        1.0, float, "a score is the log-probability over length to this power", check_penalty
    )
    temperature: float | None = setting(
        None, float, "sample, with the logits divided by this", _check_temperature
    )
    top_k: int | None = setting(None, int, "sample from so many likeliest tokens", check_count)
    top_p: float | None = setting(
        None, float, "sample from the likeliest tokens that add up to this", check_share
    )
    seed: int | None = setting(None, int, "seeds the sampling", _check_seed)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.samples and self.beam_size > 1:
            raise ValueError(f"Sampling needs `beam_size=1`; got {self.beam_size}.")
        if self.min_length > self.max_length:
            raise ValueError(
                f"`min_length` must be at most `max_length`, {self.max_length}; "
                f"got {self.min_length}."
            )
        if self.beam_size * self.max_length > MAX_SLOTS:
            raise ValueError(
                f"`beam_size` times `max_length` must be at most {MAX_SLOTS:,}; "
                f"got {self.beam_size} and {self.max_length}."
            )

    @classmethod
    def of(cls, **options: Any) -> "SearchOptions":
        if unknown := [name for name in options if name not in cls.names()]:
            raise TypeError(f"There is no option `{unknown[0]}`; a search has {cls.names()}.")
        return cls(**options)

    @classmethod
    def for_text(cls, **options: Any) -> "SearchOptions":
        asks_to_sample = cls.of(**options | {"beam_size": 1})._asks_to_sample
        return cls(**{"beam_size": 1 if asks_to_sample else TEXT_BEAM_SIZE} | options)

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.__dataclass_fields__)

    @property
    def _asks_to_sample(self) -> bool:
        return (self.temperature, self.top_k, self.top_p) != (None, None, None)

    @property
    def samples(self) -> bool:
        """Any of the sampling settings turns it on, except temperature 0, which is greedy."""
        return self._asks_to_sample and self.temperature != 0

    @property
    def steers(self) -> bool:
        """Whether it does anything but take the likeliest token."""
        return (
            self.samples
            or max(self.beam_size, self.min_length) > 1
            or self.no_repeat_ngram_size > 0
        )


def as_seed(seed: int | None) -> np.ndarray:
    """Any whole number as an int32. None follows `keras.utils.set_random_seed`."""
    number = np.random.randint(2**31) if seed is None else int(seed)
    return np.array(number % 2**32, "uint32").astype("int32")
