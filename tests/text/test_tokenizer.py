import io
import unicodedata

import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_tfm as tfm
from keras_tfm.text.normalization import normalization_rules
from keras_tfm.text.sampling import SubwordSampler
from tests.helpers import small_model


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


T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
OUR_IDS = {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3}


def foreign(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Ein Mann fährt ein Fahrrad."] * 9),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **{"vocab_size": 300} | options,
    )
    return model.getvalue()


@pytest.mark.parametrize(("ids", "named"), [(T5_IDS, "start=-1, end=1"), ({}, "pad=-1")])
def test_a_model_with_other_special_ids_is_refused(ids, named):
    with pytest.raises(ValueError, match=f"sentencepiece model has .*{named}"):
        tfm.Tokenizer(foreign(**ids))


@pytest.mark.parametrize("proto", [b"", b"junk", "spiece.model"])
def test_what_is_no_model_is_refused(proto):
    with pytest.raises((TypeError, ValueError), match="sentencepiece model"):
        tfm.Tokenizer(proto)


def test_a_foreign_model_with_our_ids_runs_only_where_sentencepiece_does(tokenizer):
    other, text = tfm.Tokenizer(foreign(**OUR_IDS, model_type="bpe")), "Ein Mann fährt."
    assert other.decode(other.encode(text)) == text and not tokenizer.differences()
    with pytest.raises(ValueError, match="is not a unigram model"):
        tfm.Translator(small_model(other.vocabulary_size), other).export("m.tflite")
    with pytest.raises(ValueError, match="No subwords can be sampled"):
        tfm.train(
            [(text, text)], "m.keras", recipe=tfm.Recipe(steps=1, sampled_share=1), tokenizer=other
        )


def test_string_tensors_in_a_dataset(tokenizer):
    import tensorflow as tf

    texts = ["A dog runs.", "", "我是  Cafe\u0301 🙂"]
    dataset, expected = tf.data.Dataset.from_tensor_slices(texts), tokenizer.encode(texts)
    assert [ids.tolist() for ids in dataset.map(tokenizer.encode).as_numpy_iterator()] == expected
    (batch,) = dataset.batch(3).map(tokenizer.encode)
    assert batch.to_list() == tokenizer.encode(tf.constant(texts)).to_list() == expected
    for texts in (dataset, dataset.batch(2)):
        decoded = texts.map(tokenizer.encode).map(tokenizer.decode).as_numpy_iterator()
        assert [x.decode() for x in np.hstack(list(decoded))] == tokenizer.decode(expected)
