"""The settings of a run, and how they follow from the data and the time allowed.

The rules were chosen on Multi30k's validation set; docs/training.md gives the comparisons.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.checks import check_count, check_rate
from keras_tfm.presets import PRESETS

MOST_EPOCHS = 400  # where --minutes would allow more


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings. Any that is left at None follows from the data and the time allowed.

    >>> tfm.Recipe(size="tiny", dropout=0.2).learning_rate is None
    True
    """

    size: str | None = None
    vocabulary_size: int | None = None
    steps: int | None = None
    batch_tokens: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    dropout: float | None = None
    r_drop: float | None = None  # the weight of R-Drop; 0 is off
    sampled_share: float | None = None  # of the steps, from the start, on sampled subwords
    two_way_share: float | None = None  # of the steps, from the start, in both directions
    label_smoothing: float = 0.1
    accumulate: int = 1  # batches to a step
    average: float = 0.0  # the momentum of a moving average of the weights; 0 is off
    patience: int | None = None  # validations without a new best before stopping; None is never
    seed: int = 0

    def __post_init__(self) -> None:
        if self.size is not None and self.size not in PRESETS:
            raise ValueError(f"`size` must be one of {list(PRESETS)}; got {self.size!r}.")
        for name, value in self.given().items():
            if name in ("vocabulary_size", "steps", "batch_tokens", "accumulate", "patience"):
                check_count(name, value)
            elif name in ("dropout", "label_smoothing", "average"):
                check_rate(name, value)
            elif name != "size":
                most = 1 if name.endswith("share") else 2**31 - 1
                if not 0 <= value <= most or (name == "learning_rate" and value == 0):
                    raise ValueError(f"`{name}` is out of range; got {value!r}.")

    def given(self) -> dict[str, Any]:
        return {
            name: value for name, value in dataclasses.asdict(self).items() if value is not None
        }


def vocabulary_size_for(text_bytes: int, characters: int) -> int:
    """About 8,000 for Multi30k, and more for a script with many characters."""
    return min(12_000, 500 * math.ceil((4 * math.sqrt(text_bytes) + characters + 260) / 500 - 0.5))


def complete(
    asked: Recipe, pairs: int, epoch_tokens: int, budget_tokens: float, fine_tuning: bool
) -> Any:
    """Fills in what was not asked for, for a run over `budget_tokens` tokens."""
    # Short runs need many small steps, and small corpora several steps an epoch.
    wanted_batch = min(budget_tokens / 3000 / asked.accumulate, epoch_tokens / 16)
    batch_tokens = asked.batch_tokens or 2 ** int(math.log2(min(max(wanted_batch, 512), 4096)))
    step_tokens = batch_tokens * asked.accumulate
    real_step_tokens = min(batch_tokens, epoch_tokens) * asked.accumulate
    steps = asked.steps or math.ceil(budget_tokens / real_step_tokens)
    tokens = steps * real_step_tokens
    epochs = tokens / epoch_tokens

    size = asked.size or "tiny"
    if asked.size is None and pairs >= 20_000 and tokens >= 1e8:
        size = "base" if pairs >= 1_000_000 and tokens >= 3e9 else "small"
    width = PRESETS[size]["hidden_dim"]
    rate = 0.007 * (128 / width) * math.sqrt(min(step_tokens / 4096, 4))
    dropout = 0.0 if epochs < 3 else 0.1 if epochs < 25 else 0.15
    if epochs >= 25 and (width > 128 or pairs < 10_000):
        dropout = 0.25
    if pairs >= 100_000:
        dropout = min(dropout, 0.1)
    chosen = Recipe(
        size=size,
        steps=steps,
        batch_tokens=batch_tokens,
        learning_rate=round(rate / 5 if fine_tuning else rate, 5),
        weight_decay=0.01 if fine_tuning else round(0.2 * math.sqrt(min(4000 / steps, 1)), 3),
        dropout=max(dropout, 0.1) if fine_tuning else dropout,
        r_drop=1.25 if epochs >= 70 else 0.0,
        sampled_share=0.8 if epochs >= 12 else 0.0,
        two_way_share=0.4 if epochs >= 80 and not fine_tuning else 0.0,
    )
    return dataclasses.replace(chosen, **asked.given())


class Triangle(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, then a linear fall to zero, for a run whose end is known."""

    def __init__(self, peak_rate: float, steps: int) -> None:
        self.peak_rate = peak_rate
        self.steps = steps

    def __call__(self, step: Tensor) -> Tensor:
        warmup = max(0.06 * self.steps, min(200, 0.3 * self.steps), 1)
        step = ops.cast(step, "float32")
        falling = (self.steps - step) / (self.steps - warmup + 1)
        return self.peak_rate * ops.clip(ops.minimum((step + 1) / warmup, falling), 0, 1)

    def get_config(self) -> dict[str, Any]:
        return {"peak_rate": self.peak_rate, "steps": self.steps}
