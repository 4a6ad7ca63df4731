"""The rules in a graph against the rules in NumPy, around a model that scrambles its input."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_tfm.runtime.interpreters import open_interpreter
from keras_tfm.text.typed.strings import Sentences
from tests.helpers import tensorflow_only
from tests.text.typed import rules_of, typed_texts

pytestmark = [tensorflow_only, pytest.mark.xdist_group("typed")]

SCRAMBLE = np.arange(256, dtype="uint8")
SCRAMBLE[[2, 3, *b"ayz"]] = 1, ord("x"), ord("b"), 4, 0  # repeats, loses and invents stand-ins
LONGEST = 300  # bytes in a sentence


def expected(texts, rules):
    sentences = Sentences(texts, rules)
    written = [x.encode().translate(SCRAMBLE.tobytes()).decode() for x in sentences.sources]
    return [(text, 3 * moved) for text, moved in sentences.joined(written)]


@pytest.fixture(
    scope="module", params=[("en", "zh"), pytest.param(("zh", "en"), marks=pytest.mark.slow)]
)
def graph(request, tmp_path_factory):
    import tensorflow as tf

    from keras_tfm.export import flatbuffer, graphs, litert, typed_graph

    def answer(text, number):
        status = tf.where(tf.size(text) > LONGEST, 2, 0)
        return {
            "text": tf.gather(SCRAMBLE, tf.cast(text, tf.int32)),
            "score": -1.0,
            "status": status,
        }

    rules, folder = rules_of(*request.param), tmp_path_factory.mktemp("typed")
    function = graphs.Endpoint(
        lambda text: typed_graph.one_text(text, rules, answer),
        {"text": tf.TensorSpec([None], tf.uint8)},
    ).traced()
    tf.saved_model.save(tf.Module(), str(folder), {"run": function.get_concrete_function()})
    file = flatbuffer.compact(litert._convert(str(folder), ["run"]), None)
    runner = open_interpreter(file).get_signature_runner("run")

    def run(text):
        result = runner(text=np.frombuffer(text, np.uint8))
        return result["text"].tobytes().decode(), int(result["status"])

    return rules, run


@settings(max_examples=500)
@given(typed_texts)
@example("A lazy dog")
@example("")
@example("A DOG RUNS. 猫有1、2、3和4只🐕。\n" * 500)
def test_any_text(graph, text):
    rules, run = graph
    assert [run(text.encode())] == expected([text], rules)


@settings(max_examples=200)
@given(st.binary(max_size=12))
def test_each_invalid_byte_is_a_replacement_character(graph, text):
    rules, run = graph
    read = "".join(
        "\ufffd" if "\udc80" <= x <= "\udcff" else x for x in text.decode(errors="surrogateescape")
    )
    assert [run(text)] == expected([read], rules)


def test_the_limits_are_on_a_sentence_and_on_characters(graph):
    _, run = graph
    assert run(f"A dog. 猫。\n{'dog ' * 99}\n{'猫' * 110}".encode()) == ("", 2)
    assert run(b"-" * 100_000) == ("-" * 100_000, 0)
    assert run(b"-" * 100_001) == run(b"-" * 10**7) == ("", 2)
