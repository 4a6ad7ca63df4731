import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_tfm as tfm
from keras_tfm.text.normalization import normalization_rules


def tidy(text):
    return unicodedata.normalize("NFC", " ".join(text.split()))


@settings(max_examples=500)
@given(st.text() | st.text(" \t\n\u2003\u2028▁a\u0301<s>\0"))
def test_decoding_gives_back_any_text(tokenizer, text):
    decoded = tokenizer.decode(tokenizer.encode(text))
    assert unicodedata.normalize("NFC", decoded) == tidy(text)


@pytest.mark.parametrize(
    "text", ["你好，世界！（１２３）", "ﬁ ½ x² <s> </s> <0x41> ⁇", "한국어 Tiếng Việt 🙂", "a▁b"]
)
def test_nothing_but_accents_and_spaces_is_normalized(tokenizer, text):
    composed, decomposed = tokenizer.encode([text, unicodedata.normalize("NFD", f" {text}\r\n")])
    assert composed == decomposed and min(composed) > 3
    assert tokenizer.decode([composed]) == [text]


def test_every_decomposable_character_is_composed(tokenizer):
    characters = {c for c in normalization_rules().values() if len(c) == 1 and not c.isspace()}
    text = " ".join(sorted(characters))
    assert tokenizer.decode(tokenizer.encode(unicodedata.normalize("NFD", text))) == text


def test_decoding_stops_at_the_end_token(tokenizer):
    ids = tokenizer.encode("A dog")
    assert tokenizer.decode(np.array([[*ids, 3, *ids, 0]])) == ["A dog"]
    with pytest.raises(ValueError, match="out of range"):
        tokenizer.decode([10**6])


def test_sampled_splits_vary_repeat_and_spell_the_text(tokenizer):
    texts = ["A dog runs in the café."] * 50
    samples = tokenizer.sample(texts, alpha=0.05, seed=1)
    assert (
        samples == tokenizer.sample(texts, alpha=0.05, seed=1) and len(set(map(tuple, samples))) > 1
    )
    assert tokenizer.decode(samples) == texts


def test_the_vocabulary_adapts_or_says_why_not():
    assert tfm.Tokenizer.train(["ab"], 8000).vocabulary_size < 300
    with pytest.raises(ValueError, match=r"at least 26\d"):
        tfm.Tokenizer.train(["ab"], 100)
    with pytest.raises(ValueError, match="no text"):
        tfm.Tokenizer.train([" "])
    with pytest.raises(TypeError, match="item 1 is None"):
        tfm.Tokenizer.train(["a", None])
