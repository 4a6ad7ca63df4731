import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_tfm.runtime.interpreters import open_interpreter
from tests.helpers import tensorflow_only

pytestmark = tensorflow_only


@pytest.fixture(scope="module")
def interpreter(en_de, tmp_path_factory):
    import tensorflow as tf

    from keras_tfm.export.text_graph import detokenize, tokenize

    tokenizer, folder = en_de.tokenizer, str(tmp_path_factory.mktemp("graph"))
    signatures = {
        name: tf.function(lambda x, f=f: {"y": f(x)}, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.int32)
        )
        for name, f in (
            ("encode", lambda x: tokenize(x, tokenizer)),
            ("decode", lambda x: detokenize(x, tokenizer)),
        )
    }
    tf.saved_model.save(tf.Module(), folder, signatures)
    return open_interpreter(tf.lite.TFLiteConverter.from_saved_model(folder).convert())


words = st.lists(
    st.sampled_from(
        [*["Mann", "ein", "e", "n", " ", "  ", "\t", "\u3000", "̈", "u", "▁", "ᄒ", "ᅡ", "ᆫ"]]
    )
)


@settings(max_examples=600)
@given((st.text() | words.map("".join)).map(str.encode) | st.binary())
@example(("Ein Männchen 1000000 läuft... 中文 " * 150).encode())
@example(b"a" * 127)
@example(b"a" * 126)
@example(b"\xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xe4\xb8")
def test_ids_are_sentencepieces_for_any_bytes(en_de, interpreter, text):
    processor = en_de.tokenizer.processor
    *ids, end = interpreter.get_signature_runner("encode")(x=np.array([32, *text], "int32"))[
        "y"
    ].tolist()
    expected = processor.encode(text)
    assert (ids, end) == (expected, 3)


@settings(max_examples=300)
@given(st.lists(st.integers(4, 259) | st.integers(0, 300) | st.integers(0, 8000), min_size=1))
def test_text_is_sentencepieces_for_any_ids(en_de, interpreter, ids):
    ids = [id_ for id_ in ids if id_ not in (0, 2, 3)]
    text = interpreter.get_signature_runner("decode")(x=np.array([*ids, 3, 0], "int32"))["y"]
    assert text.tobytes().decode() == en_de.tokenizer.decode(ids)
