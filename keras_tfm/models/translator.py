"""A `TextModel` from text to text, under a translator's names."""

import functools
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_tfm.decoding.options import MAX_LENGTH, SearchOptions
from keras_tfm.export.subject import TextSides
from keras_tfm.files import PathLike
from keras_tfm.models.alignment import AttentionMaps, maps_of
from keras_tfm.models.generative import Generative
from keras_tfm.models.text_model import TextModel
from keras_tfm.models.transformer import Transformer
from keras_tfm.text.limits import checked_texts, encode_after, encode_within
from keras_tfm.text.tokenizer import TextCodec
from keras_tfm.text.translation import Translates, Translation
from keras_tfm.text.typed.lessons import Masked, masked, masked_pairs
from keras_tfm.text.typed.rules import COPYING_RULES, TextRules
from keras_tfm.text.typed.translating import by_sentence


@keras.saving.register_keras_serializable("keras_tfm")
class Translator(TextModel, Translates):
    """A `TextModel` that translates, and saves as one `.keras` file with the tokenizer inside.

    Args:
        model: A `Transformer`, or any other model that generates from a source of ids.
        tokenizer: The tokenizer that the model was trained with: a `Tokenizer`, one of
            keras-nlp's, or `TextVectorization`. Only the first can run inside an export.
        target_tokenizer: The target's own, if the model has two vocabularies.
        rules: The `TextRules` that made the model's training pairs. Without any, a text goes to
            the model as it is.
        prefix: Goes before each sentence, as T5's task or Marian's language tag does.
        search: Defaults for the options of `translate` and `export`, such as `{"beam_size": 6}`.
        max_source_length: Longer sentences are refused. In tokens, counting the end token.

    >>> tokenizer = tfm.Tokenizer.train(["A dog runs.", "Ein Hund rennt."], vocabulary_size=300)
    >>> model = tfm.Transformer(tokenizer.vocabulary_size, hidden_dim=8, num_layers=1, num_heads=2)
    >>> translator = tfm.Translator(model, tokenizer)
    >>> len(translator.candidates(["A dog runs."], beam_size=2, max_length=4)[0])
    2
    """

    _signature = "translate"

    def __init__(
        self,
        model: Generative,
        tokenizer: TextCodec | keras.layers.Layer,
        target_tokenizer: TextCodec | keras.layers.Layer | None = None,
        *,
        rules: TextRules | None = None,
        prefix: str = "",
        search: dict[str, Any] | None = None,
        max_source_length: int = 256,
        **kwargs: Any,
    ) -> None:
        if not (isinstance(model, Generative) and model.has_source):
            raise TypeError(
                "`model` must be a tfm.Transformer, or another tfm.Generative with a source; got "
                f"{type(model).__name__}. `tfm.TextModel` takes any model."
            )
        if tokenizer is None:
            raise TypeError("A translator needs a `tokenizer`.")
        target = tokenizer if target_tokenizer is None else target_tokenizer
        super().__init__(model, tokenizer, target, max_source_length=max_source_length, **kwargs)
        self.rules = rules
        if not isinstance(prefix, str):
            raise TypeError(f"`prefix` must be a string; got {prefix!r:.60}.")
        self.prefix = prefix
        SearchOptions.for_text(**search or {})
        self._search_defaults = tuple((search or {}).items())

    @property
    def search(self) -> dict[str, Any]:
        return dict(self._search_defaults)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        """To ask for sampling is to ask for no beam, and the other way round."""
        sampling, defaults = ("temperature", "top_k", "top_p"), self.search
        if any(options.get(name) is not None for name in sampling):
            defaults.pop("beam_size", None)
        elif "beam_size" in options:
            defaults = {name: value for name, value in defaults.items() if name not in sampling}
        return defaults | options

    def _search_options(self, options: dict[str, Any]) -> SearchOptions:
        return super()._search_options(self._with_defaults(options))

    def export(self, filepath: PathLike, format: str | None = None, **options: Any) -> None:
        """Writes one file, or folder, with the tokenizers and the rules inside, and checks it.

        Takes the options of `Generative.export`, but with the defaults of `translate`.
        """
        options = options if options.get("static") else self._with_defaults(options)
        super().export(filepath, format, **options)

    @property
    def _prefix_ids(self) -> list[int]:
        return self.tokenizer.encode([self.prefix])[0] if self.prefix else []

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """The ids of source sentences, after those of any prefix. No rule is applied."""
        return encode_after(self._prefix_ids, self.tokenizer.encode, texts, self.max_source_length)

    @property
    def rules(self) -> TextRules | None:
        """They may be changed, as by `translator.rules = translator.rules.without("case")`."""
        return self._rules

    @rules.setter
    def rules(self, rules: TextRules | None) -> None:
        if not isinstance(rules, TextRules | None):
            raise TypeError(f"`rules` must come from `tfm.TextRules.learn`; got {rules!r:.60}.")
        tokenizers = self.tokenizer, self.target_tokenizer
        if rules and rules.applies(*COPYING_RULES) and not rules.can_copy_with(*tokenizers):
            raise ValueError(
                "To copy numbers and spans, a tokenizer must spell unknown characters in bytes, as "
                f"`tfm.Tokenizer.train`'s do. Use one, or `rules.without{COPYING_RULES}`."
            )
        self._rules = rules

    @property
    def _active_rules(self) -> TextRules | None:
        return self.rules if self.rules and self.rules.applied else None

    @property
    def tokenizer(self) -> TextCodec:
        assert self.input_tokenizer is not None
        return self.input_tokenizer

    @property
    def target_tokenizer(self) -> TextCodec:
        return self._writer()

    def candidates(
        self, texts: Any, *, n_best: int | None = None, **options: Any
    ) -> list[list[Translation]]:
        """For each text, its `n_best` translations (by default the whole beam), best first.

        The options are those of `Generative.generate`, but `beam_size` is 4 unless sampling.
        """
        translate: Any = functools.partial(super().candidates, n_best=n_best, **options)
        if rules := self._active_rules:
            return by_sentence(checked_texts(texts), rules, translate)
        return translate(texts)

    def score(self, sources: Any, targets: Iterable[str], **options: Any) -> np.ndarray:
        """The model's score for each sentence and its given translation: higher is likelier.

        `length_penalty` is as in `generate`.
        """
        return super().score(*self._as_the_model_reads(sources, targets), **options)

    def _as_the_model_reads(
        self, sources: Iterable[str], targets: Iterable[str]
    ) -> tuple[list[str], list[str]]:
        sources, targets = checked_texts(sources), checked_texts(targets)
        if not (rules := self._active_rules) or len(sources) != len(targets):
            return sources, targets
        pairs = masked_pairs(list(zip(sources, targets, strict=True)), rules)
        return [source for source, _ in pairs], [target for _, target in pairs]

    def attention_maps(
        self, source: str, target: str | None = None, **options: Any
    ) -> AttentionMaps:
        """The attention of the model as it translates `source`, or as it reads a given `target`."""
        if not isinstance(self.model, Transformer):
            raise TypeError("This needs a tfm.Transformer. `tfm.attention_maps` takes any model.")
        rules = self._active_rules
        read = masked(checked_texts([source]), rules)[0] if rules else Masked(source)
        if target is None:
            (source_ids,) = self.encode([read.text])
            found = self._search([source_ids], self._search_options(options))
            target_ids = [int(id_) for id_ in found.ids[0, 0] if id_ not in self.model.special_ids]
        else:
            sources, targets = self._as_the_model_reads([source], [target])
            (source_ids,) = self.encode(sources)
            (target_ids,) = encode_within(
                self.target_tokenizer.encode, targets, MAX_LENGTH, added=1
            )
        maps = maps_of(self.model, (self.tokenizer, self.target_tokenizer), source_ids, target_ids)
        signs = rules.stand_ins if rules else ""
        return maps._replace(
            source_tokens=read.labels(maps.source_tokens, signs),
            target_tokens=read.labels(maps.target_tokens, signs),
        )

    def _sides(self) -> TextSides:
        return (
            super()._sides()._replace(rules=self._active_rules, prefix_ids=tuple(self._prefix_ids))
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "rules": self.rules,
            "prefix": self.prefix,
            "search": self.search,
        }

    def _parts(self) -> dict[str, Any]:
        is_shared = self.target_tokenizer is self.tokenizer
        second = None if is_shared else self.target_tokenizer
        return {"tokenizer": self.tokenizer, "target_tokenizer": second}
