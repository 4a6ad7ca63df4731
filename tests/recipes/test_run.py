import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import keras_tfm as tfm
from keras_tfm.backend import devices
from keras_tfm.presets import PRESETS
from keras_tfm.recipes import monitor, run, timing, trainer
from keras_tfm.recipes.checkpoint import Checkpoint
from keras_tfm.recipes.data import TrainingText
from keras_tfm.recipes.recipe import Circumstances, complete
from keras_tfm.recipes.validation import Figures, Validation
from tests.helpers import ROOT, close

NUMBERS = dict(
    zip(
        ["one", "two", "three", "four", "five", "six"],
        ["eins", "zwei", "drei", "vier", "fünf", "sechs"],
        strict=True,
    )
)
PAIRS = [(f"{a} {b}", f"{NUMBERS[a]} {NUMBERS[b]}") for a in NUMBERS for b in NUMBERS]
SMALL = {"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "intermediate_dim": 64}
EVERYTHING_ON = {
    "dropout": 0.1,
    "sampled_share": 0.6,
    "two_way_share": 0.3,
    "accumulate": 2,
    "average": 0.9,
    "batch_tokens": 64,
    "optimizer": "muon",
    "softmax_samples": 32,
}


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setitem(PRESETS, "quick", SMALL)


def train(out="m.keras", pairs=PAIRS, validation=(), options=None, **settings):
    recipe = tfm.Recipe(**{"steps": 40, "r_drop": 0} | settings)
    return tfm.train(pairs, out, validation=validation, recipe=recipe, **options or {})


def flat_weights(translator):
    return np.concatenate([weight.ravel() for weight in translator.get_weights()])


def interrupt_at(monkeypatch, batch_number, signal_number):
    on_batch = monitor.Monitor.on_train_batch_end

    def interrupting(self, batch, logs=None):
        if batch == batch_number:
            signal.raise_signal(signal_number)
        on_batch(self, batch, logs)

    monkeypatch.setattr(monitor.Monitor, "on_train_batch_end", interrupting)


@pytest.mark.portable
def test_it_learns_logs_and_fine_tunes():
    train(
        validation=PAIRS[:8],
        steps=150,
        dropout=0,
        options={"logs": "logs"} if tfm.backend.NAME == "tensorflow" else {},
    )
    assert tfm.load_translator("m.keras").translate(["three five"]) == ["drei fünf"]
    assert not Path("m.keras.checkpoint").exists()
    assert tfm.backend.NAME != "tensorflow" or list(Path("logs/validation").iterdir())
    with pytest.raises(FileExistsError, match="--overwrite"):
        train()
    tuned = train(
        "t.keras",
        [("one two", "zwei")],
        steps=30,
        learning_rate=0.01,
        options={"start_from": "m.keras"},
    )
    assert tuned.translate("one two") == "zwei"
    student = train("s.keras", steps=2, options={"teacher": "m.keras"})
    assert student.tokenizer.proto == tuned.tokenizer.proto


@pytest.mark.portable
def test_a_signal_saves_and_the_same_call_resumes(monkeypatch):
    expected = flat_weights(train("whole.keras", **EVERYTHING_ON))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="Saved step 14"):
        interrupt_at(patch, 26, signal.SIGTERM)
        train(**EVERYTHING_ON)
    with pytest.raises(ValueError, match="different seed"):
        train(**EVERYTHING_ON, seed=1)
    with pytest.raises(ValueError, match="different data"):
        train(pairs=PAIRS[1:], **EVERYTHING_ON)
    close(flat_weights(train(**EVERYTHING_ON)), expected, 0)


@pytest.mark.portable
def test_a_run_that_starts_on_a_t4_scales_its_loss_and_can_end_elsewhere(monkeypatch, caplog):
    with caplog.at_level("INFO", "keras_tfm"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(
                devices, "visible_devices", lambda: devices.Devices("gpu", 1, "T4", (7, 5))
            )
            interrupt_at(patch, 127, signal.SIGTERM)
            train(steps=160, dropout=0)
        assert Checkpoint.load(Path("m.keras.checkpoint")).variables[-1] >= 1024  # the scale
        assert train(steps=160, dropout=0).translate("two six") == "zwei sechs"
    assert "the GPU (T4) in mixed_float16" in caplog.text and "Using the CPU" in caplog.text


def test_divergence_keeps_the_last_good_checkpoint():
    with pytest.raises(FloatingPointError, match="not finite"):
        train(learning_rate=1e9)
    assert all(
        np.isfinite(array).all() for array in Checkpoint.load(Path("m.keras.checkpoint")).variables
    )


@pytest.mark.parametrize(
    "figures", [[(1, 5), (9, 4), (2, 3), (3, 2)], [(0, 5), (0, 3), (0, 4), (0, 4)]]
)
def test_it_keeps_the_best_and_stops_early_even_if_every_score_is_zero(
    figures, monkeypatch, caplog
):
    script = (Figures(loss, 0, chrf, None) for chrf, loss in figures)
    monkeypatch.setattr(Validation, "figures", lambda *_: next(script))
    with caplog.at_level("INFO", "keras_tfm"):
        train(validation=PAIRS[:1], steps=200, patience=2)
    assert "Step 80 of 200" in caplog.text and "Saved the model of step 40" in caplog.text


def test_a_model_that_places_spans_beats_one_that_is_a_little_better_on_clean_pairs():
    assert Figures(1.3, 43, 65.0, placed=0.95).merit > Figures(1.3, 43, 65.5, placed=0.4).merit


@pytest.mark.portable
def test_short_targets_end_with_the_model_that_knows_them(caplog):
    with caplog.at_level("INFO", "keras_tfm"):
        translator = train(validation=PAIRS * 2, steps=200, dropout=0)
    sources, targets = zip(*PAIRS, strict=True)
    assert translator.translate(sources) == list(targets) and "BLEU 100.0" in caplog.text


@pytest.mark.portable
def test_minutes_become_steps_that_fill_the_time(monkeypatch):
    """On a clock that only training steps move, by a tenth of a second each."""
    clock = itertools.count()
    now = [0.0]
    for watcher in (timing._Clock, monitor.Monitor):

        def tick(self, batch, logs=None, original=watcher.on_train_batch_end):
            now[0] = next(clock) / 10
            original(self, batch, logs)

        monkeypatch.setattr(watcher, "on_train_batch_end", tick)
    for module in (run, timing, trainer):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    translator = train(steps=None, dropout=0, options={"minutes": 0.5})
    assert 27 < now[0] <= 30 and translator.translate("two six") == "zwei sechs"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_on_one_file_is_refused_at_its_start(overwrite):
    def pairs_read_by_the_first_run():
        with pytest.raises(FileExistsError, match="Another run"):
            train(pairs=None, options={"overwrite": overwrite})
        yield from PAIRS

    train(pairs=pairs_read_by_the_first_run(), steps=1)
    assert [path.name for path in Path().iterdir()] == ["m.keras"]


def test_a_model_that_appears_meanwhile_is_kept_and_so_is_the_run():
    def pairs():
        Path("m.keras").write_text("theirs")
        yield from PAIRS

    with pytest.raises(FileExistsError, match="Move it"):
        train(pairs=pairs(), steps=1)
    assert Path("m.keras").rename("theirs").read_text() == "theirs"
    assert Checkpoint.load(Path("m.keras.checkpoint")).step == 1


def test_overwrite_starts_again_and_that_run_can_be_resumed(monkeypatch, caplog):
    Path("m.keras").write_text("finished")
    Path("m.keras.checkpoint").write_text("damaged")
    with pytest.raises(ValueError, match=r"damaged.*--overwrite"):
        train()
    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="step 5 "):
            interrupt_at(patch, 4, signal.SIGINT)
            train(options={"overwrite": True})
    assert Path("m.keras").read_text() == "finished"
    with caplog.at_level("INFO", "keras_tfm"):
        train()
    assert "Resuming at step 5" in caplog.text and tfm.load_translator("m.keras")


def test_a_full_disk_leaves_the_previous_checkpoint(monkeypatch):
    path = Path("c.checkpoint")
    Checkpoint({}, {}, None, step=1).save(path)

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        Checkpoint({}, {}, None, step=2).save(path)
    assert Checkpoint.load(path).step == 1 and list(Path().iterdir()) == [path]


def test_held_out_sources_are_not_trained_on():
    text = TrainingText(((f"s{n % 1000}", f"t{n}") for n in range(3000)), None)
    held_out, kept = ({source for source, _ in part} for part in (text.validation, text))
    assert 25 < len(held_out) < 75 and len(held_out | kept) == 1000 and not held_out & kept


MULTI30K = Circumstances(29_000, 450_000, 8500, parent_parameters=0, on_cpu=True)


def test_longer_runs_are_regularized_more():
    short, long = (complete(tfm.Recipe(), epochs * 450_000, MULTI30K) for epochs in (2, 300))
    assert (short.size, short.r_drop, short.dropout, short.batch_tokens) == ("quick", 0, 0, 1024)
    assert (long.size, long.r_drop, long.dropout, long.batch_tokens) == ("small", 1.25, 0.25, 4096)
    assert (short.optimizer, short.softmax_samples, long.softmax_samples) == ("muon", 768, 0)


@pytest.mark.parametrize(
    ("change", "optimizer", "samples"),
    [
        ({"on_cpu": False}, "adamw", 0),
        ({"parent_parameters": 60_000_000}, "adamw", 1024),
        ({"target_vocabulary_size": 400}, "muon", 0),
    ],
)
def test_muon_and_sampling_are_chosen_only_where_they_pay(change, optimizer, samples):
    plan = complete(tfm.Recipe(), 5e6, MULTI30K._replace(**change))
    assert (plan.optimizer, plan.softmax_samples) == (optimizer, samples)


@pytest.mark.slow
def test_ten_kills_change_nothing():
    pytest.importorskip("jax")  # which starts sooner
    script = (
        "import sys, keras_tfm as tfm; from tests.recipes import test_run as t; "
        "t.PRESETS['quick'] = t.SMALL\n"
        "t.train(sys.argv[1], steps=300, options={'save_seconds': 0}, **t.EVERYTHING_ON)"
    )

    def start(out):
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "KERAS_BACKEND": "jax",
            "JAX_COMPILATION_CACHE_DIR": "cache",
        }
        return subprocess.Popen([sys.executable, "-c", script, out], env=environment)

    def step():
        path = Path("m.keras.checkpoint")
        return Checkpoint.load(path).step if path.exists() else 0

    assert start("whole.keras").wait() == 0
    killed_while_saving = 0
    for _ in range(10):
        goal, process = step() + random.randint(1, 25), start("m.keras")
        while step() < goal:
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(random.uniform(0, 0.03))
        process.kill()
        process.wait()
        killed_while_saving += any(Path().glob(".*.draft-*"))
    assert start("m.keras").wait() == 0 and killed_while_saving
    close(*(flat_weights(tfm.load_translator(name)) for name in ("m.keras", "whole.keras")), 0)
