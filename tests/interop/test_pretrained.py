"""Checkpoints against transformers' own classes."""

import importlib.util
import json
import pickle
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from keras_tfm.text.typed.strings import Sentences
from tests.helpers import array, close, operators_too_new, python
from tests.text.typed import SENTENCES, pairs_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("pretrained"),
    pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers"),
]

PREFIX = "translate English to German: "
ENGLISH, GERMAN = (SENTENCES[language][::9] for language in ("en", "de"))
MARIANS, T5S = ("shared", "separate"), ("google-t5/t5-small", "google/flan-t5-small")
# The last two have a tag, and characters that are normalized or unknown.
MARIAN_SOURCES = [*ENGLISH[:-2], ">>fra<< She runs.", "Ｔom  äs\xa0 猫猫 a 🐕"]


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    jobs = {
        kind: {"name": str(folder / kind), "write": kind, "sources": MARIAN_SOURCES, "options": {}}
        for kind in MARIANS
    }
    for name in T5S:
        sources = [PREFIX + text for text in ENGLISH]
        jobs[name] = {"name": name, "sources": sources, "options": {"max_new_tokens": 40}}
    work = json.dumps([job | {"targets": GERMAN} for job in jobs.values()])
    python("-m", "tests.interop.peer", folder / "results", input=work)
    results = pickle.loads((folder / "results").read_bytes())
    return {key: SimpleNamespace(**jobs[key] | x) for key, x in zip(jobs, results, strict=True)}


def texts_of(translator, texts, **options):
    return [best.text for (best,) in translator.candidates(texts, n_best=1, **options)]


def assert_same_ids_and_logits(translator, texts, peer):
    model, targets = translator.model, translator.target_tokenizer.encode(GERMAN)
    inputs, labels = tfm.pad_pairs(translator.encode(texts), targets, model.special_ids)
    assert (inputs[0] == peer.ids).all() and (labels == peer.labels).all()
    real = labels != model.special_ids.pad
    close(array(model(inputs))[real], peer.logits[real], 1e-4)


@pytest.mark.parametrize("name", T5S)
def test_t5(peers, name):
    translator = tfm.load_pretrained(name, prefix=PREFIX)
    assert_same_ids_and_logits(translator, ENGLISH, peers[name])
    assert translator.translate(ENGLISH, beam_size=1, max_length=40) == peers[name].texts
    assert translator.search == {"beam_size": 4, "max_length": 299}
    assert translator.model.stacks["decoder"].table.tied == (name == T5S[0])

    names = "I met Bill Gates at Apple.", "The Rolling Stones", "Hello {name}."
    assert Sentences(names, translator.rules).sources == [*names[:2], "Hello #."]
    typed = translator.translate("A DOG RUNS.\nWe live in Łódź. 🐕", beam_size=1)
    assert re.fullmatch("EIN[A-Z ]+ LÄUFT.\nWir .* in Łódź. 🐕", typed)


def test_a_summary_is_not_split_and_says_what_it_could_not_read():
    summarizer = tfm.load_pretrained(T5S[0], prefix="summarize: ")
    assert summarizer.rules is None and summarizer.search["no_repeat_ngram_size"] == 3
    with pytest.warns(UserWarning, match="vocabulary lacks"):
        summarizer.translate("猫 runs. She runs.", min_length=0, beam_size=1)


@pytest.mark.parametrize("kind", MARIANS)
def test_marian(peers, kind):
    peer = peers[kind]
    translator = tfm.load_pretrained(peer.name)
    assert_same_ids_and_logits(translator, MARIAN_SOURCES, peer)
    assert translator.search["beam_size"] == 3
    translator.rules = None
    translator.save("m.keras")
    loaded = keras.models.load_model("m.keras")
    assert texts_of(loaded, MARIAN_SOURCES, beam_size=1) == peer.texts
    assert len(set(peer.texts)) > 3


def test_marians_exports(peers):
    import tensorflow as tf

    peer = peers["shared"]
    translator = tfm.load_pretrained(peer.name)
    translator.rules = None
    translator.export("m.tflite", beam_size=1)
    found = [best for (best,) in tfm.LiteTranslator("m.tflite").candidates(MARIAN_SOURCES)]
    assert tfm.LiteTranslator("m.tflite").translate("") == ""
    assert [best.text for best in found] == peer.texts and not operators_too_new("m.tflite", "2.14")

    translator = tfm.load_pretrained(peer.name, prefix=">>deu<<")
    translator.export("served", min_length=0)
    texts = ["She runs. Tom sees 猫 in the park.", "", "A dog runs.", "🐕"]
    served = tf.saved_model.load("served").signatures["serving_default"](text=tf.constant(texts))
    live = [best for (best,) in translator.candidates(texts, n_best=1, min_length=0)]
    assert [text.decode() for text in served["text"].numpy()] == [best.text for best in live]
    assert "猫" in live[0].text and live[2].unread
    assert served["status"][2] == (1 if live[2].cut else 4)


def test_a_tag_is_one_token_before_each_sentence(peers):
    name = peers["shared"].name
    tagged, plain = tfm.load_pretrained(name, prefix=">>fra<<"), tfm.load_pretrained(name)
    assert tagged.encode(["She runs."]) == plain.encode([">>fra<< She runs."])
    one = texts_of(plain, [">>fra<< She runs."])[0]
    assert texts_of(tagged, ["She runs.\nShe runs."]) == [f"{one}\n{one}"]
    with pytest.raises(ValueError, match=r"no tag >>ita<<\. It has >>deu<< >>fra<<"):
        tfm.load_pretrained(name, prefix=">>ita<<")


def test_the_commands_fine_tune_without_torch_or_transformers(peers):
    Path("pairs.tsv").write_text("\n".join(map("\t".join, pairs_of("en", "de"))), "utf-8")
    script = f"""
import sys
from keras_tfm.cli import main
start, data = [{peers["shared"].name!r}, "--prefix", ">>deu<<"], ["--pairs", "pairs.tsv"]
main(["evaluate", *start, *data])
settings = "--out m.keras --steps 150 --learning-rate 0.02".split()
main(["train", "--start-from", *start, *data, *settings])
main(["evaluate", "m.keras", *data])
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    before, after = (float(x.split()[0]) for x in python("-c", script).stdout.split("chrF")[1:])
    assert after > before + 10 and tfm.load_translator("m.keras").prefix == ">>deu<<"


def test_lora_and_attention_maps(peers):
    translator = tfm.load_pretrained(peers["shared"].name)
    translator.model.enable_lora(2)
    assert all("lora" in x.path or "bias" in x.path for x in translator.trainable_weights)
    assert not any("embedding" in x.path for x in translator.trainable_weights)
    maps = translator.attention_maps("She sees 猫.", "Sie sieht 猫.")
    assert "猫" in maps.source_tokens and "猫" in maps.target_tokens
    close(maps.cross.sum(axis=-1), np.ones(maps.cross.shape[:-1]))


def change(file, **values):
    return lambda: Path("c", file).write_text(
        json.dumps(json.loads(Path("c", file).read_text()) | values)
    )


def change_weights(edit):
    def changed():
        from safetensors.numpy import load_file, save_file

        weights = load_file("c/model.safetensors")
        edit(weights)
        save_file(weights, "c/model.safetensors")

    return changed


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (change("config.json", model_type="bart"), "architecture 'bart'"),
        (change("config.json", activation_function="mish"), "`activation_function` = 'mish'"),
        (change("config.json", decoder_attention_heads=4), "`decoder_attention_heads` = 4"),
        (change("config.json", encoder_layers=3), "lacks the weight model.encoder.layers.2"),
        (change("config.json", encoder_layers=1), "16 weights that its architecture has no place"),
        (change("config.json", encoder_ffn_dim=8, decoder_ffn_dim=8), "fc1 has the shapes"),
        (change("generation_config.json", repetition_penalty=2), "`repetition_penalty` = 2"),
        (change_weights(lambda weights: weights.update(extra=np.ones(1))), "such as extra"),
        (lambda: Path("c/model.safetensors").rename("c/pytorch_model.bin"), "save_pretrained"),
        (lambda: Path("c/model.safetensors").write_text("cut"), "cut short or damaged"),
        (lambda: Path("c/target.spm").unlink(), "has no target.spm"),
        (lambda: Path("c/source.spm").write_text("junk"), "not a sentencepiece model"),
        (lambda: Path("c/config.json").write_text("{"), "config.json is damaged"),
    ],
)
def test_a_checkpoint_that_will_not_do(peers, spoil, message):
    shutil.copytree(peers["shared"].name, "c")
    spoil()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        tfm.load_pretrained("c")


def test_no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match="could not be downloaded"):
        tfm.load_pretrained("nobody/nothing")
