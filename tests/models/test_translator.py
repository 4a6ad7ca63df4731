import json
import pickle
import resource
import unicodedata
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import ROOT, close, python, small_model

SENTENCES = {
    "en_de": {
        "A dog runs through the snow.": "Ein Hund rennt durch den Schnee.",
        "Two children are playing in a park.": "Zwei Kinder spielen in einem Park.",
        "A woman is reading a red book.": "Eine Frau liest ein rotes Buch.",
    },
    "zh_en": {
        "我是中国人。": "I'm Chinese.",
        "他今天很忙。": "He is busy today.",
        "我不喜欢喝咖啡。": "I don't like to drink coffee.",
    },
    "g2p": {"window": "W IH N D OW", "Basket": "B AE S K AH T", "blanting": "B L AE N T IH NG"},
}


@pytest.mark.portable
@pytest.mark.parametrize("name", SENTENCES)
def test_the_shipped_models_load_and_translate(name):
    translator = keras.models.load_model(ROOT / "saved_models" / f"{name}.keras")
    sources, references = zip(*SENTENCES[name].items(), strict=True)
    assert tfm.score_translations(translator.translate(sources), references).chrf > 75


def test_blank_text_accents_candidates_and_scores(en_de):
    text = "A man sits in a café."
    first, blank, second = en_de.translate([text, " \t", unicodedata.normalize("NFD", text)])
    assert first == second == en_de.translate(text) and blank == "" and en_de.translate([]) == []
    (candidates,) = en_de.candidates([text], n_best=3)
    assert len({c.text for c in candidates}) == 3 and candidates[0].text == first
    right, wrong = en_de.score([text] * 2, [first, "Zwei Hunde spielen."])
    assert right == pytest.approx(candidates[0].score, abs=1e-4) and wrong < right - 1


def test_nothing_is_cut_short_silently(en_de):
    with pytest.warns(UserWarning, match="reached the length limit"):
        en_de.translate(["A dog runs through the deep snow."], max_length=3)
    with pytest.raises(ValueError, match=r"Text 1 is too long.* limit of 256"):
        en_de.translate(["A dog.", "dog " * 300])


def test_two_tokenizers_are_saved_without_the_optimizer(tokenizer):
    other = tfm.Tokenizer.train(["xyz"])
    model = small_model(tokenizer.vocabulary_size, other.vocabulary_size)
    model.compile("adam", tfm.TokenLoss())
    translator = tfm.Translator(model, tokenizer, other, max_source_length=9)
    translator.save("t.keras")
    loaded = keras.models.load_model("t.keras")
    assert (loaded.tokenizer.proto, loaded.target_tokenizer.proto) == (tokenizer.proto, other.proto)
    assert loaded.max_source_length == 9 and not loaded.model.compiled
    close(loaded.score(["A dog"], ["xyz"]), translator.score(["A dog"], ["xyz"]))
    with pytest.raises(ValueError, match="target tokenizer does not match"):
        tfm.Translator(model, tokenizer)


def test_files_that_are_not_ours(en_de_path):
    Path("cut.keras").write_bytes(en_de_path.read_bytes()[:100_000])
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("foreign.keras")
    with zipfile.ZipFile(en_de_path) as old, zipfile.ZipFile("newer.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["format_version"] += 1
        new.writestr("config.json", json.dumps(config))
    for name, message in (
        ("cut", "cut short"),
        ("foreign", "holds a Sequential"),
        ("newer", "Upgrade"),
    ):
        with pytest.raises(ValueError, match=message):
            tfm.load_translator(f"{name}.keras")


def test_attention_maps_of_a_sampled_translation(en_de):
    options = {"temperature": 0.8, "seed": 1}
    maps = en_de.attention_maps("A dog runs.", **options)
    assert "".join(maps.target_tokens[:-1]) == en_de.translate("A dog runs.", **options).replace(
        " ", ""
    )


def test_a_lite_translator_takes_one_string_and_can_be_pickled():
    lite = tfm.LiteTranslator(ROOT / "saved_models" / "g2p.tflite")
    assert lite.candidates("dog") == pickle.loads(pickle.dumps(lite)).candidates(["dog"])
    with pytest.raises(ValueError) as caught:
        lite.translate("dog" * 99)
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith("Text 0 is too long")


@pytest.mark.portable
def test_a_forked_process_gets_an_error_and_not_a_hang():
    script = f"""
import multiprocessing, keras_tfm as tfm
def attempt(name):
    try:
        return works[name]()
    except RuntimeError as error:
        return "spawn" in str(error) and "refused"
path = {str(ROOT / "saved_models" / "g2p")!r}
load = lambda: tfm.load_translator(path + ".keras")
live, lite = load(), tfm.LiteTranslator(path + ".tflite")
works = dict(live=lambda: live.translate("dog"), load=load, lite=lambda: lite.translate("dog"))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(attempt, works).get(60))
"""
    done = python("-c", script, OMP_NUM_THREADS="2")
    assert done.stdout == "['refused', 'refused', 'D AO G']\n"


def test_an_unzipped_model_replaces_only_another(tokenizer):
    translator = tfm.Translator(small_model(tokenizer.vocabulary_size), tokenizer)
    for _ in range(2):
        translator.save("folder", zipped=False)
    Path("folder/notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"would delete .*notes\.txt"):
        translator.save("folder", zipped=False)


@pytest.mark.slow
def test_memory_is_steady_over_10000_calls(tokenizer):
    translator = tfm.Translator(small_model(tokenizer.vocabulary_size), tokenizer)

    def resident_after(calls):
        for length in np.random.randint(1, 25, calls):
            translator.candidates(["dog " * length], beam_size=1, max_length=2)
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    before = resident_after(500)
    assert resident_after(10_000) - before < 20e6
