import pickle
import re
import unicodedata
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from keras_tfm.files import SAVED_MODEL, replacing
from keras_tfm.runtime.interpreters import open_interpreter
from tests.helpers import (
    ALL_OPTIONS,
    ROOT,
    close,
    normal,
    operators_too_new,
    python,
    random_pairs,
    small_model,
    tensorflow_only,
)
from tests.models.test_typed_text import TYPED

TEXTS = [
    "A dog runs through the snow.",
    "Two men sit in a café.",
    "Hi",
    "A DOG RUNS. 🐕\n- Two men see 4096 a.com and 猫.",
    "A girl " + "and a boy " * 6,
]


@pytest.fixture(scope="module")
def phone_file(en_de, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "int8.tflite"
    en_de.export(path, format="litert", quantize="int8", max_source_length=32, max_length=20)
    return path


def translate(path, text):
    run = open_interpreter(Path(path).read_bytes()).get_signature_runner("translate")
    result = run(text=np.frombuffer(text, np.uint8))
    return result["text"].tobytes().decode(), int(result["status"])


@pytest.mark.xdist_group("phone")
class TestOneFile:
    def test_it_needs_only_the_interpreter(self, phone_file):
        script = f"""
import sys; sys.modules.update(dict.fromkeys(["tensorflow", "keras", "sentencepiece", "keras_tfm"]))
import numpy as np
from ai_edge_litert.interpreter import Interpreter
run = Interpreter({str(phone_file)!r}).get_signature_runner("translate")
print(run(text=np.frombuffer(b"A dog runs.", np.uint8))["text"].tobytes().decode())
"""
        assert python("-c", script).stdout == "Ein Hund rennt.\n"

    def test_each_weight_is_stored_once(self, phone_file, en_de):
        assert phone_file.stat().st_size <= 1.2 * en_de.model.count_params() + 700_000

    def test_it_and_the_shipped_file_need_no_newer_runtime_than_2_17(self, phone_file):
        for path in (phone_file, ROOT / "saved_models" / "g2p.tflite"):
            assert not operators_too_new(path, "2.17")
            assert operators_too_new(path, "2.14") == [("FULLY_CONNECTED", 12)]

    @pytest.mark.parametrize("text", ["", TEXTS[1], "a\0dog", "dog " * 40, "x" * 1024, *TEXTS[3:]])
    def test_fixed_buffers_give_the_same(self, phone_file, text):
        run = open_interpreter(phone_file.read_bytes()).get_signature_runner("translate_fixed")
        result = run(text=np.frombuffer(text.encode().ljust(2**15, b"\0"), np.uint8))
        words, padding = np.split(result["text"], [result["length"]])
        assert (words.tobytes().decode(), result["status"]) == translate(phone_file, text.encode())
        details = [*run.get_input_details().values(), *run.get_output_details().values()]
        assert not padding.any() and all(min(d["shape_signature"], default=1) > 0 for d in details)

    def test_fixed_buffers_serve_the_compiled_model_api_again_and_again(self, phone_file):
        from ai_edge_litert.compiled_model import CompiledModel

        model, key = CompiledModel.from_file(str(phone_file)), "translate_fixed"
        names = ("text", "length", "status", "score")
        inputs = {"text": model.create_input_buffer_by_name(key, "text")}
        outputs = {name: model.create_output_buffer_by_name(key, name) for name in names}
        for text in (b"A dog runs.", b"", b"Two men sit."):
            inputs["text"].write(np.frombuffer(text.ljust(2**15, b"\0"), np.uint8))
            model.run_by_name(key, inputs, outputs)
            (length,) = outputs["length"].read(1, np.int32)
            words = outputs["text"].read(100, np.uint8)[:length]
            assert words.tobytes().decode() == translate(phone_file, text)[0]

    def test_statuses(self, phone_file):
        assert translate(phone_file, b"") == translate(phone_file, b" \n") == ("", 0)
        assert translate(phone_file, b"dog " * 40) == translate(phone_file, b"x" * 10**7) == ("", 2)
        text, status = translate(
            phone_file, b"A man, a woman, a dog, a cat, a boy, a girl and a horse walk in the park."
        )
        assert text.startswith("Ein Mann") and status == 1

    def test_typed_text(self, phone_file):
        for text, expected in TYPED["en_de"].items():
            assert translate(phone_file, text.encode()) == (expected, 0)
        assert translate(phone_file, b"A dog runs. " * 850)[0].count("Ein Hund rennt.") == 850

    def test_a_translation_that_outgrows_the_fixed_buffer_is_refused(self, phone_file):
        run = open_interpreter(phone_file.read_bytes()).get_signature_runner("translate_fixed")
        result = run(text=np.frombuffer(b"\xff" * 2**15, np.uint8))  # Each becomes three bytes.
        assert (result["status"], result["length"]) == (2, 0)

    def test_accents_and_invalid_bytes(self, phone_file):
        composed, decomposed = (
            unicodedata.normalize(form, TEXTS[1]).encode() for form in ("NFC", "NFD")
        )
        assert translate(phone_file, composed) == translate(phone_file, decomposed)
        assert translate(phone_file, b"A dog\xff") == translate(phone_file, "A dog\ufffd".encode())

    def test_the_python_runner_gives_what_the_signature_does(self, phone_file):
        runner, run = tfm.LiteTranslator(phone_file), open_interpreter(phone_file.read_bytes())
        long = "A man, a woman, a dog, a cat, a boy, a girl and a horse walk in the park."
        texts = [*TEXTS, *TYPED["en_de"], long, "", " \n", "a\0dog", "A dog runs. " * 20]
        for text, (best,) in zip(texts, runner.candidates(texts), strict=True):
            result = run.get_signature_runner("translate")(
                text=np.frombuffer(text.encode(), "uint8")
            )
            assert best.text == result["text"].tobytes().decode()
            assert best.score == pytest.approx(result["score"], abs=1e-5)
            assert (1 if best.cut else 3 * best.moved) == result["status"]
        assert pickle.loads(pickle.dumps(runner)).translate(TEXTS[:2]) == runner.translate(
            TEXTS[:2]
        )
        with pytest.raises(ValueError, match=r"Text 1 is too long.*limit of 32"):
            runner.translate(["Hi", "dog " * 40])

    def test_the_python_runner_and_the_command(self, phone_file):
        expected = [translate(phone_file, text.encode())[0] for text in TEXTS[:2]]
        assert tfm.LiteTranslator(phone_file).translate(TEXTS[:2] * 4) == expected * 4
        done = python("-m", "keras_tfm", "translate", phone_file, input=f"{TEXTS[0]}\n\n")
        assert done.stdout == f"{expected[0]}\n\n"


@pytest.mark.slow
@tensorflow_only
def test_float32_litert_gives_the_live_text(en_de):
    en_de.export("m.tflite", beam_size=1)
    texts = [*TEXTS, *(f"A {x} sleeps." for x in ("dog", "cat", "man", "girl"))] * 3  # in batches
    assert tfm.LiteTranslator("m.tflite").translate(texts) == en_de.translate(texts, beam_size=1)


@tensorflow_only
def test_a_saved_model_serves_batches_of_strings(en_de):
    import tensorflow as tf

    en_de.export("served", format="tf_saved_model")
    loaded = tf.saved_model.load("served")
    served = loaded.signatures["serving_default"](
        text=tf.constant([*TEXTS, "", "dog " * 300, b"\xff"])
    )
    expected = [best for best, *_ in en_de.candidates([*TEXTS, ""])]
    assert [text.decode() for text in served["text"].numpy()[:6]] == [
        best.text for best in expected
    ]
    close(served["score"][:6], [best.score for best in expected], 1e-4)
    assert served["status"].numpy()[:7].tolist() == [*(3 * best.moved for best in expected), 2]
    assert not re.search(b"Sentencepiece|Xla[A-Z]", Path("served/saved_model.pb").read_bytes())
    assert loaded.signatures["serving_default"](text=tf.constant([], tf.string))["text"].shape == (
        0,
    )


@pytest.mark.portable
def test_ids_from_a_mixed_precision_model_with_every_option():
    model, ((sources, _), _) = (
        small_model(dtype="mixed_bfloat16", **ALL_OPTIONS),
        tfm.pad_pairs(*random_pairs(3)),
    )
    model.export("m.tflite", quantize="float16", beam_size=2, max_length=6)
    generate = open_interpreter(Path("m.tflite").read_bytes()).get_signature_runner("generate")
    found = generate(ids=sources)
    assert (
        found["ids"] == model.copy(dtype="float32").generate(sources, beam_size=2, max_length=6)
    ).all()
    assert not operators_too_new("m.tflite", "2.14")
    bad = generate(ids=np.array([[5, 3], [99, 3], [0, 0]], "int32"))
    assert np.isnan(bad["score"]).tolist() == [False, True, True] and not bad["ids"][1:].any()


@tensorflow_only
@pytest.mark.slow
def test_a_saved_model_on_ids_loads_with_tensorflow_alone():
    model = small_model()
    for _ in range(2):  # The second replaces the first.
        model.export("ids", max_length=5)
    script = (
        "import tensorflow as tf; loaded = tf.saved_model.load('ids')\n"
        "print(loaded.generate([[5, 6, 3]])['ids'].numpy().tolist())"
    )
    assert python("-c", script).stdout.strip() == str(
        model.generate([[5, 6, 3]], max_length=5).tolist()
    )


@tensorflow_only
@pytest.mark.parametrize(("beam_size", "max_length"), [(1, 30), (3, 30), (3, 1)])
def test_an_exported_cache_grows_for_a_long_output(beam_size, max_length):
    model, source = small_model(), np.array([[5, 3], [6, 3]], "int32")
    embedding, *others = model.get_weights()
    embedding[3] = 0  # never the likeliest
    model.set_weights([embedding, *others])
    options = {"beam_size": beam_size, "max_length": max_length}
    model.export("m.tflite", **options)
    generate = open_interpreter(Path("m.tflite").read_bytes()).get_signature_runner("generate")
    expected = model.generate(source, **options)
    assert (expected > 0).all() and (generate(ids=source)["ids"] == expected).all()


@tensorflow_only
def test_a_static_file_has_no_loop_and_no_dynamic_shape():
    from ai_edge_litert import schema_py_generated as schema

    small_model(num_layers=2).export("static.tflite", static=True, quantize="int8", max_length=8)
    file = schema.ModelT.InitFromPackedBuf(Path("static.tflite").read_bytes(), 0)
    assert len(file.subgraphs) == 2 and not operators_too_new("static.tflite", "2.17")
    tensors = [tensor for graph in file.subgraphs for tensor in graph.tensors]
    assert all(t.shapeSignature is None or min(t.shapeSignature, default=0) >= 0 for t in tensors)


@tensorflow_only
def test_a_mismatch_raises_and_spoils_nothing(monkeypatch):
    from keras_tfm.export import flatbuffer

    monkeypatch.setattr(flatbuffer, "_matrix", lambda _, tensor: normal(*tensor.shape))
    Path("m.tflite").write_text("older")
    with pytest.raises(tfm.ExportError, match="does not match"):
        small_model().export("m.tflite", quantize="int8", max_length=4)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("m.tflite", "older")]


@pytest.mark.parametrize(
    "files",
    [
        ["thesis.txt"],
        ["assets/logo.png"],
        ["variables/variables.index"],
        ["saved_model.pb", "assets/logo.png"],
        ["saved_model.pb", "variables/notes/mine.txt"],
    ],
)
def test_a_folder_that_holds_other_things_is_not_replaced(files):
    paths = [Path("site", name) for name in files]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    with pytest.raises(FileExistsError, match="not replaced"):
        small_model().export("site")
    assert all(path.read_text() == "mine" for path in paths)


def test_a_file_that_arrives_during_an_export_is_not_lost():
    with pytest.raises(FileExistsError), replacing("site", SAVED_MODEL) as draft:
        draft.mkdir()
        Path("site").mkdir()
        Path("site/late.txt").touch()
    assert Path("site/late.txt").exists()


@tensorflow_only
@pytest.mark.parametrize("options", [{}, ALL_OPTIONS])
def test_a_users_model_goes_through_keras_export_with_dynamic_lengths(options):
    import tensorflow as tf

    ids = keras.Input((None,), dtype="int32", name="ids")
    x = tfm.SinusoidalPositionEmbedding()(keras.layers.Embedding(9, 8, mask_zero=True)(ids))
    x = tfm.TransformerEncoderBlock(num_heads=2, dropout=0.1, **options)(x)
    bias = 0.1 * keras.ops.matmul(x, keras.ops.swapaxes(x, 1, 2))
    x = tfm.TransformerDecoderBlock(num_heads=2, **options)(x, x, attention_bias=bias)
    model = keras.Model(ids, tfm.ScaledDotProductAttention()(x, x))
    model.export("own", verbose=False)
    model.export("own.tflite", format="litert", verbose=False)
    served = tf.saved_model.load("own")
    interpreter = open_interpreter(Path("own.tflite").read_bytes())
    run = interpreter.get_signature_runner()
    shapes = (1, 3), (3, 7), (1, 1100)  # The last is long enough to go block by block.
    for batch in (np.random.randint(9, size=shape, dtype="int32") for shape in shapes):
        (output,) = run(**dict.fromkeys(run.get_input_details(), batch)).values()
        tolerance = 1e-5 if batch.size < 1000 else 3e-4  # Long sums round more.
        close(output, model(batch), tolerance)
        close(served.serve(batch), model(batch), tolerance)


@tensorflow_only
def test_a_users_model_of_a_long_fixed_length_exports():
    x, data = keras.Input((1024, 8), batch_size=1), normal(1, 1024, 8)
    model = keras.Model(x, tfm.TransformerEncoderBlock(num_heads=2)(x))
    model.export("long.tflite", format="litert", verbose=False)
    run = open_interpreter(Path("long.tflite").read_bytes()).get_signature_runner()
    close(*run(**dict.fromkeys(run.get_input_details(), data)).values(), model(data))
