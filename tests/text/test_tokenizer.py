import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_tfm as tfm
from keras_tfm.text.normalization import normalization_rules
from keras_tfm.text.sampling import SubwordSampler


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


def test_sampled_splits_follow_sentencepieces_distribution(tokenizer):
    texts = ["A dog runs, 🙂 中国"] * 4000
    ours = SubwordSampler(tokenizer.processor, seed=1, alpha=0.2)(texts)
    theirs = tokenizer.processor.encode(texts, enable_sampling=True, alpha=0.2, nbest_size=-1)
    counts = [
        np.bincount(np.concatenate(rows), minlength=400) / len(texts) for rows in (ours, theirs)
    ]
    assert np.abs(counts[0] - counts[1]).max() < 0.07 and len(set(map(tuple, ours))) > 3
    assert ours == SubwordSampler(tokenizer.processor, seed=1, alpha=0.2)(texts)
    assert tokenizer.decode(ours[:50]) == texts[:50]


def test_training_twice_gives_the_same_file():
    assert tfm.Tokenizer.train(["a b", "b c"]).proto == tfm.Tokenizer.train(["a b", "b c"]).proto


def test_the_vocabulary_adapts_or_says_why_not():
    assert tfm.Tokenizer.train(["ab"], 8000).vocabulary_size < 300
    with pytest.raises(ValueError, match=r"at least 26\d"):
        tfm.Tokenizer.train(["ab"], 100)
    with pytest.raises(ValueError, match="no text"):
        tfm.Tokenizer.train([" "])
    with pytest.raises(TypeError, match="item 1 is None"):
        tfm.Tokenizer.train(["a", None])
