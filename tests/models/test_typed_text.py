"""Typed text through the shipped models, and through one that `train` makes."""

import logging

import keras
import pytest

import keras_tfm as tfm
from keras_tfm.presets import PRESETS
from tests.helpers import ROOT, small_model
from tests.text.typed import pairs_of, rules_of

TYPED = {
    "en_de": {
        "A dog runs. The sun is shining.": "Ein Hund rennt. Die Sonne scheint.",
        "A runner with the number 4096.": "Ein Läufer mit der Nummer 4096.",
        "A DOG RUNS.\r\n\r\nA Dog Runs.": "EIN HUND RENNT.\r\n\r\nEin Hund rennt.",
        "a d\xadog runs. 🐕": "Ein Hund rennt. 🐕",
        "-": "-",
    },
    "zh_en": {"我喜欢猫。我有250美元。": "I like cats. I have 250 dollars."},
}


@pytest.mark.parametrize("name", TYPED)
def test_the_shipped_models(name):
    translator = keras.models.load_model(ROOT / "saved_models" / f"{name}.keras")
    assert translator.translate(list(TYPED[name])) == list(TYPED[name].values())


def test_candidates_scores_and_maps_of_typed_text(en_de):
    (whole,), (first,), (second,) = (
        en_de.candidates([text], n_best=2)
        for text in ("A dog runs. 2 men sit.", "A dog runs.", "2 men sit.")
    )
    assert [x.text for x in whole] == [
        f"{a.text} {b.text}" for a, b in zip(first, second, strict=True)
    ]
    assert whole[0].score == pytest.approx((first[0].score + second[0].score) / 2, abs=1e-4)
    assert en_de.score(["2 men sit."], [second[0].text]) == pytest.approx(second[0].score, abs=1e-4)
    maps = en_de.attention_maps("250 MEN sit.")
    assert maps.source_tokens[1:3] == ["250", "men"] and "250" in maps.target_tokens


def test_the_limit_is_on_a_sentence(en_de):
    assert en_de.translate("A dog runs. " * 100) == " ".join(["Ein Hund rennt."] * 100)
    with pytest.raises(ValueError, match=r"Text 1 is too long: the sentence 'Dog dog.* 301 tokens"):
        en_de.translate(["A dog. A cat.", "A dog. " + "dog " * 300])


def test_a_model_that_cannot_copy_still_loses_no_span_and_says_so(tokenizer):
    model = small_model(tokenizer.vocabulary_size)
    translator = tfm.Translator(model, tokenizer, rules=rules_of("en", "de"))
    with pytest.warns(UserWarning) as caught:
        assert translator.translate("A dog a@b.de runs.", max_length=3).count("a@b.de") == 1
    assert "no place for a copied span" in str(caught[-1].message)
    translator.rules = translator.rules.applying("none")
    assert not translator.candidates("A dog a@b.de runs.", max_length=3)[0][0].moved


def test_copying_needs_a_tokenizer_with_bytes():
    words = keras.layers.TextVectorization(vocabulary=["<s>", "</s>", "dog"], standardize=None)
    with pytest.raises(ValueError, match="must spell unknown characters in bytes"):
        tfm.Translator(small_model(5), words, rules=rules_of("en", "de"))


@pytest.mark.slow
def test_train_learns_prints_and_saves_the_rules(monkeypatch, caplog):
    sizes = {"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "intermediate_dim": 64}
    monkeypatch.setitem(PRESETS, "quick", sizes)
    caplog.set_level(logging.INFO, "keras_tfm")
    settings = {"r_drop": 0, "two_way_share": 0, "sampled_share": 0, "dropout": 0}
    recipe = tfm.Recipe(steps=500, learning_rate=0.01, **settings)
    tfm.train(pairs_of("de", "en"), "m.keras", recipe=recipe, validation=[])
    assert "typed text: sentences,numbers,spans,case,characters." in caplog.text
    (best,) = tfm.load_translator("m.keras").candidates(
        "EIN HUND RENNT. Ein 42 rennt im Park.", n_best=1
    )[0]
    assert (best.text, best.moved) == ("A DOG RUNS. A 42 runs in the park.", False)

    recipe = tfm.Recipe(steps=1, rules="case")
    tuned = tfm.train([("a", "b")], "n.keras", start_from="m.keras", recipe=recipe)
    assert tuned.rules == tfm.load_translator("m.keras").rules.applying("case")
