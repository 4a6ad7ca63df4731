"""The settings of a run, and how they follow from the data and the time allowed.

The rules were chosen on Multi30k's validation set; docs/training.md gives the comparisons.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Never, TypeVar

from keras_tfm.checks import check_count, check_positive, check_range, check_rate
from keras_tfm.presets import PRESETS, check_preset
from keras_tfm.settings import check_settings, setting
from keras_tfm.text.typed.profile import RULES, rule_names

MOST_EPOCHS = 400  # where --minutes would allow more

Open = TypeVar("Open")  # what a setting holds until it has been chosen

_check_share = functools.partial(check_range, least=0, most=1)
_check_not_negative = functools.partial(check_range, least=0, most=2**31 - 1)


def _one_of(*choices: str) -> tuple[str, Callable[[str, str], None]]:
    def check(name: str, value: str) -> None:
        if value not in choices:
            raise ValueError(f"`{name}` must be one of {list(choices)}; got {value!r}.")

    return ", ".join(choices), check


def _check_rules(name: str, value: str) -> None:
    if not isinstance(value, str):
        raise ValueError(f"`{name}` must be one string, such as 'sentences,case'; got {value!r}.")
    rule_names(value)


@dataclass(frozen=True, kw_only=True)
class _Settings(Generic[Open]):
    size: str | Open = setting(None, str, ", ".join(PRESETS), check_preset)
    vocabulary_size: int | None = setting(None, int, "the most subwords", check_count)
    steps: int | Open = setting(None, int, "updates of the weights", check_count)
    batch_tokens: int | Open = setting(None, int, "tokens in a batch", check_count)
    optimizer: str | Open = setting(None, str, *_one_of("muon", "adamw"))
    learning_rate: float | Open = setting(None, float, "the peak rate", check_positive)
    weight_decay: float | Open = setting(None, float, "decoupled weight decay", _check_not_negative)
    dropout: float | Open = setting(None, float, "the dropout rate", check_rate)
    r_drop: float | Open = setting(
        None, float, "the weight of R-Drop; 0 is off", _check_not_negative
    )
    softmax_samples: int | Open = setting(
        None, int, "the ids that a step's softmax scores; 0 is all", _check_not_negative
    )
    precision: str | None = setting(
        None, str, *_one_of("float32", "mixed_bfloat16", "mixed_float16")
    )
    sampled_share: float | Open = setting(
        None, float, "the share of the run, from its start, on sampled subwords", _check_share
    )
    two_way_share: float | Open = setting(
        None, float, "the share of the run, from its start, in both directions", _check_share
    )
    rules: str | Open = setting(
        None, str, f"for typed text: all, none, or some of {','.join(RULES)}", _check_rules
    )
    label_smoothing: float = setting(0.1, float, "spread over the vocabulary", check_rate)
    accumulate: int = setting(1, int, "batches to a step", check_count)
    average: float = setting(
        0.0, float, "the momentum of a moving average of the weights; 0 is off", check_rate
    )
    validations: int | Open = setting(None, int, "how many the run has", check_count)
    patience: int | None = setting(
        None, int, "stop after so many validations without a new best", check_count
    )
    seed: int = setting(0, int, "seeds the weights, dropout and shuffling", _check_not_negative)

    def __post_init__(self) -> None:
        check_settings(self)
        if self.r_drop and self.softmax_samples:
            raise ValueError("R-Drop compares whole distributions, so it needs softmax_samples=0.")

    def given(self) -> dict[str, Any]:
        return {
            name: value for name, value in dataclasses.asdict(self).items() if value is not None
        }


class Recipe(_Settings[None]):
    """Training settings. Any that is left at None follows from the data and the time allowed.

    They are the flags of `keras-tfm train`, whose `--help` gives their meanings.

    >>> recipe = tfm.Recipe(size="small", dropout=0.2)  # for tfm.train(..., recipe=recipe)
    """


class Plan(_Settings[Never]):
    """A recipe in which everything has been chosen. With no `precision`, it is the devices'."""


class Circumstances(NamedTuple):
    pairs: int
    epoch_tokens: int
    target_vocabulary_size: int
    parent_parameters: int  # of a model that is fine-tuned, and otherwise 0
    on_cpu: bool


def vocabulary_size_for(text_bytes: int, characters: int) -> int:
    """About 8,000 for Multi30k, and more for a script with many characters."""
    return min(12_000, 500 * math.ceil((4 * math.sqrt(text_bytes) + characters + 260) / 500 - 0.5))


def complete(asked: Recipe, budget_tokens: float, given: Circumstances) -> Plan:
    """Fills in what was not asked for, for a run over `budget_tokens` tokens."""
    pairs, epoch_tokens, fine_tuning = given.pairs, given.epoch_tokens, given.parent_parameters > 0
    # Small batches learn more from a token and large ones are faster; small corpora need several.
    wanted_batch = min(1.3 * math.sqrt(budget_tokens) / asked.accumulate, epoch_tokens / 16)
    batch_tokens = asked.batch_tokens or 2 ** int(math.log2(min(max(wanted_batch, 512), 4096)))
    step_tokens = batch_tokens * asked.accumulate
    real_step_tokens = min(batch_tokens, epoch_tokens) * asked.accumulate
    steps = asked.steps or math.ceil(budget_tokens / real_step_tokens)
    tokens = steps * real_step_tokens
    epochs = tokens / epoch_tokens

    size = asked.size or "quick"
    if asked.size is None and pairs >= 20_000 and tokens >= 1e8:
        size = "base" if pairs >= 1_000_000 and tokens >= 3e9 else "small"
    width = PRESETS[size]["hidden_dim"]
    rate = 0.007 * (128 / width) * math.sqrt(min(step_tokens / 4096, 4))
    # Muon and the sampled softmax were measured on a CPU, in runs from scratch.
    has_muon = given.on_cpu and not fine_tuning and steps >= 200
    optimizer = asked.optimizer or ("muon" if has_muon else "adamw")
    if optimizer == "muon":
        rate *= 2 * min(2000 / steps, 1) ** 0.25
    r_drop = 1.25 if epochs >= 70 and not asked.softmax_samples else 0.0
    r_drop = r_drop if asked.r_drop is None else asked.r_drop
    samples = 512 + batch_tokens // 4
    has_samples = given.on_cpu and not r_drop and given.target_vocabulary_size >= 3 * samples
    is_large = given.parent_parameters > 30_000_000
    dropout = 0.0 if epochs < 7 else 0.1 if epochs < 25 else 0.15
    overfits = epochs >= (40 if optimizer == "muon" else 80)  # Muon learns twice as much from one.
    if overfits and not r_drop:
        dropout = 0.2
    if epochs >= 25 and (width > 128 or pairs < 10_000):
        dropout = 0.25
    if pairs >= 100_000:
        dropout = min(dropout, 0.1)
    chosen = Plan(
        size=size,
        steps=steps,
        batch_tokens=batch_tokens,
        learning_rate=round(rate / 5 if fine_tuning else rate, 5),
        weight_decay=0.01 if fine_tuning else round(0.2 * math.sqrt(min(4000 / steps, 1)), 3),
        dropout=max(dropout, 0.1) if fine_tuning else dropout,
        optimizer=optimizer,
        r_drop=r_drop,
        softmax_samples=samples if has_samples else 0,
        validations=3 if is_large and given.on_cpu else 10,
        sampled_share=0.8 if epochs >= 25 else 0.0,
        rules="none",
        two_way_share=0.4 if overfits and not fine_tuning else 0.0,
    )
    return dataclasses.replace(chosen, **asked.given())
