"""The Transformer of "Attention Is All You Need" as Keras layers, from text files to a phone."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_tfm import startup
from keras_tfm.evaluation import score_translations
from keras_tfm.recipes.recipe import Recipe
from keras_tfm.runtime.outcomes import ExportError
from keras_tfm.runtime.translator import LiteTranslator
from keras_tfm.text.corpus import read_aligned, read_table
from keras_tfm.text.translation import Translation

if TYPE_CHECKING:
    from keras_tfm.api import *  # noqa: F403

__version__ = "0.2.0"

# ruff: noqa: F405
__all__ = [
    "Accumulated",
    "AttentionMaps",
    "Beam",
    "CachedDecoder",
    "ConversionWarning",
    "DistillationLoss",
    "EncoderDecoder",
    "ExportError",
    "Generative",
    "Greedy",
    "Hypotheses",
    "LanguageModel",
    "LiteTranslator",
    "MultiHeadAttention",
    "Muon",
    "PackedPairs",
    "PackedTexts",
    "Perplexity",
    "RDropLoss",
    "Recipe",
    "RelativePositionBias",
    "Sample",
    "SampledTokenLoss",
    "ScaledDotProductAttention",
    "SinusoidalPositionEmbedding",
    "SpecialIds",
    "TextModel",
    "TextRules",
    "TokenAccuracy",
    "TokenCrossentropy",
    "TokenLoss",
    "Tokenizer",
    "Transformer",
    "TransformerDecoderBlock",
    "TransformerEncoderBlock",
    "Translation",
    "Translator",
    "WarmupSchedule",
    "all_devices",
    "attention_maps",
    "convert",
    "enable_lora",
    "layout_map",
    "load_pretrained",
    "load_translator",
    "pad_pairs",
    "pad_targets",
    "pick",
    "plot_alignment",
    "plot_heads",
    "plot_positions",
    "plot_scaling",
    "read_aligned",
    "read_table",
    "score_translations",
    "search",
    "train",
    "with_prompt",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("keras_tfm.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


startup.import_with_keras("keras_tfm.api")
