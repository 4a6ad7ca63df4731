import re
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from keras_tfm.backend import loops, programs
from keras_tfm.decoding import generator
from tests import reference
from tests.helpers import (
    BACKEND,
    array,
    close,
    jiggle,
    random_pairs,
    small_language_model,
    small_model,
)

pytestmark = pytest.mark.portable


@pytest.fixture(scope="module")
def model():
    """Trained a little, so that outputs end at different lengths."""
    keras.utils.set_random_seed(0)
    model, (sources, _) = small_model(), random_pairs(256)
    model.compile(keras.optimizers.Adam(0.01), tfm.TokenLoss())
    model.fit(tfm.PackedPairs(sources, sources, 256), epochs=8, verbose=0)
    return model


@pytest.fixture
def sources():
    return tfm.pad_pairs(*random_pairs(4))[0][0]


def full_pass(model, sources, ids):
    return reference.log_softmax(
        array(model((sources, np.pad(ids[:, :-1], [(0, 0), (1, 0)], constant_values=2))))
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("mixed_bfloat16", 0.1), ("mixed_float16", 0.02)])
def test_decoding_in_mixed_precision(model, sources, dtype, tolerance):
    ids, scores = model.copy(dtype=dtype).generate(
        sources, beam_size=2, max_length=16, return_scores=True
    )
    close(scores, model.score(sources, ids), tolerance)


def test_greedy_takes_the_likeliest_token_then_pads(model, sources):
    ids, scores = model.generate(sources, max_length=16, return_scores=True)
    assert ids.shape == (4, 16) and (ids == 3).sum(1).tolist() == [1] * 4
    real = np.arange(16) <= (ids == 3).argmax(1)[:, None]
    assert (ids == np.where(real, 1 + full_pass(model, sources, ids)[..., 1:].argmax(-1), 0)).all()
    close(scores, model.score(sources, ids), 1e-4)
    assert (model.generate(sources, max_length=16, temperature=0) == ids).all()


def test_a_beam_does_not_depend_on_its_batch_or_its_padding(model, sources):
    together = model.generate(sources, beam_size=4, max_length=16)
    for row, source in enumerate(sources):
        alone = np.pad(np.trim_zeros(source), (row, 0))[None]
        assert (model.generate(alone, beam_size=4, max_length=16) == together[row]).all()


def test_batches_that_share_the_cores_come_back_in_order(model):
    sources = tfm.pad_pairs(*random_pairs(40))[0][0]
    alone = [model.generate(source[None], max_length=16)[0] for source in sources]
    sources = list(map(np.trim_zeros, sources))
    assert (model.generate(sources, max_length=16) == alone).all()


def test_generation_follows_lora_that_is_added_later(model, sources):
    twin = model.copy()
    twin.generate(sources, max_length=16)
    twin.enable_lora(2)
    ids, scores = jiggle(twin).generate(sources, max_length=16, return_scores=True)
    chosen = np.take_along_axis(full_pass(twin, sources, ids), ids[..., None], -1)[..., 0]
    close(scores, (chosen * (ids > 0)).sum(1) / (ids > 0).sum(1), 1e-4)


def test_sampling_is_seeded(model, sources):
    first, again, other = (
        model.generate(sources, temperature=2, max_length=16, seed=seed) for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()


def test_an_output_may_outgrow_the_first_cache():
    model, source = small_model(), np.array([[5, 3]])
    embedding, *others = model.get_weights()
    embedding[3] = 0  # never the likeliest
    model.set_weights([embedding, *others])
    found = model.hypotheses(source, max_length=50)
    assert found.cut.all() and (found.ids > 0).all()
    close(found.scores[:, 0], model.score(source, found.ids[:, 0]), 1e-4)


@pytest.mark.parametrize("options", [{}, {"beam_size": 2}, {"temperature": 2, "seed": 1}])
def test_rows_that_go_on_in_a_larger_cache_end_as_they_would_have(model, options, monkeypatch):
    sources = tfm.pad_pairs(*random_pairs(12))[0][0]
    options = options | {"max_length": 20, "return_scores": True}
    expected, scores = model.generate(sources, **options)
    assert 0 < ((expected > 0).sum(1) > 5).sum() < 12  # Some rows end in the first stage.
    monkeypatch.setattr(generator, "_ROOM_PAST_A_SOURCE", 5 - 16)
    found = model.generate(sources, **options)
    assert (found[0] == expected).all()
    close(found[1], scores, 1e-4)


def test_fifty_lengths_compile_three_times(model, monkeypatch):
    traced = []
    compile_inference = programs.compile_inference
    monkeypatch.setattr(
        programs, "compile_inference", lambda *a: traced.append(a) or compile_inference(*a)
    )
    for length in range(1, 51):
        model.generate(np.full((1, length), 5), max_length=3)
    assert len(traced) == 3


def test_generation_follows_changed_weights(model, sources):
    twin = small_model()
    twin.generate(sources, max_length=16)
    twin.set_weights(model.get_weights())
    assert (twin.generate(sources, max_length=16) == model.generate(sources, max_length=16)).all()


def test_eight_threads_agree(model, sources):
    fresh = model.copy()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: fresh.generate(sources, max_length=16), range(16)))
    assert (np.array(results) == model.generate(sources, max_length=16)).all()


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([[20]], {}, "id 20, out of range"),
        ([[0, 0]], {}, "all padding"),
        ([5, 3], {}, r"\[batch, length\]"),
        ([[5.5]], {}, "whole-number"),
        ([[5]], {"prompt_ids": [[2], [2]]}, "same number of rows"),
        ([[5]], {"top_k": 2, "seed": 0.5}, "seed"),
        ([[5]], {"beam_size": 0}, "beam_size"),
        ([[5]], {"beam_size": 10**6}, "1,024"),
        ([[5]], {"max_length": 10**6}, "4,096"),
        ([[5]], {"n_best": 2}, "n_best"),
        ([[5]], {"beam_size": 2, "top_k": 2}, "Sampling"),
        ([[5]], {"temperature": -1}, "temperature"),
        ([[5]], {"top_p": 0}, "top_p"),
        ([[5]], {"min_length": 9, "max_length": 8}, "min_length"),
    ],
)
def test_bad_requests(model, ids, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(ids, **options)


@pytest.mark.skipif(BACKEND != "torch", reason="The other backends compile the loop.")
@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ({"attention": {"rotary_wavelength": 100}}, {"top_p": 0.9}),
        ({"positions": "relative"}, {"beam_size": 2, "no_repeat_ngram_size": 2, "min_length": 4}),
    ],
)
def test_a_traced_loop_follows_new_sources_seeds_and_weights(variant, options, monkeypatch):
    traced, eager = small_model(**variant), small_model(**variant)
    options = options | {"max_length": 8, "return_scores": True}
    monkeypatch.setattr(loops, "_STEPS_BEFORE_TRACING", 1)
    traced.generate([[5, 6, 3]], seed=1, **options)
    monkeypatch.setattr(loops, "_STEPS_BEFORE_TRACING", 0)  # which is never
    expected, scores = eager.generate([[9, 4, 8, 3]], seed=2, **options)
    traced.set_weights(eager.get_weights())
    monkeypatch.setattr(tfm.CachedDecoder, "__call__", None)
    found = traced.generate([[9, 4, 8, 3]], seed=2, **options)
    assert (found[0] == expected).all()
    close(found[1], scores)


@pytest.mark.skipif(BACKEND != "jax", reason="Only JAX shows what it compiled.")
def test_one_row_updates_its_cache_in_place():
    import jax

    model = small_language_model()

    def search():
        state = model.decoder_step.start(1, 1, 37)
        return tfm.search(model.decoder_step, state, tfm.Greedy(), batch_size=1, max_length=37)

    program = jax.jit(search).lower().compile().as_text()
    updates = re.findall(r"f32\[[\d,]*37[\d,]*\]\S* dynamic-update-slice\(", program)
    assert len(updates) == 2 * len(model.decoder_step.blocks) + 1  # keys, values and ancestry
