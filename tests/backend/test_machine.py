"""The choice of devices, precision and threads, on machines that are only described."""

import itertools
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import keras_tfm as tfm
from keras_tfm import cores
from keras_tfm.backend import devices, machine, processor
from tests.helpers import BACKEND

pytestmark = pytest.mark.portable


def framework_with(name, capability):
    """What each framework's own calls say of two such cards."""
    framework = mock.Mock()
    card = SimpleNamespace(device_kind=name, compute_capability="{}.{}".format(*capability))
    framework.default_backend.return_value, framework.local_devices.return_value = "gpu", [card] * 2
    framework.version.hip = None
    framework.cuda.get_device_name.return_value = name
    framework.cuda.get_device_capability.return_value = capability
    config = framework.config
    config.list_logical_devices = config.get_visible_devices = {"GPU": [0, 1], "TPU": []}.get
    config.experimental.get_device_details.return_value = {
        "device_name": name,
        "compute_capability": capability,
    }
    return framework


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("P100", (6, 0), "float32"),
        ("V100", (7, 0), "mixed_float16"),
        ("T4", (7, 5), "mixed_float16"),
        ("A100", (8, 0), "mixed_bfloat16"),
        ("B200", (10, 0), "mixed_bfloat16"),
    ],
)
def test_each_card_gets_a_precision_that_it_has(name, capability, precision):
    modules = dict.fromkeys(["jax", "torch", "tensorflow"], framework_with(name, capability))
    with mock.patch.dict(sys.modules, modules):
        found = [devices._of_jax(), devices._of_torch.__wrapped__(), devices._of_tensorflow()]
    assert {(d.kind, d.name, d.precision) for d in found} == {("gpu", name, precision)}
    assert str(found[0]) == f"2 GPUs ({name})"


@pytest.fixture
def warning(monkeypatch, caplog):
    monkeypatch.setattr(devices, "visible_devices", devices.Devices)
    monkeypatch.setattr(devices, "_has_tpu_kernels", lambda: False)
    monkeypatch.setattr(machine, "_PCI_DEVICES", Path("pci"))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    for name in ("TPU_NAME", "CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)

    def warning():
        caplog.clear()
        with tfm.all_devices():
            return caplog.text

    return warning


def test_a_gpu_that_the_backend_cannot_see_is_named_unless_it_was_hidden(warning, monkeypatch):
    assert not warning()
    Path("nvidia-smi").write_text("#!/bin/sh\necho GPU 0: Tesla T4\n")
    Path("nvidia-smi").chmod(0o755)
    assert {"tensorflow": "and-cuda", "jax": "jax[cuda12]", "torch": "CUDA build"}[
        BACKEND
    ] in warning()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not warning()


@pytest.mark.parametrize(("chip", "is_tpu"), [("0x0063", True), ("0x0042", False)])
def test_a_tpu_is_told_from_googles_network_card(chip, is_tpu, warning):
    Path("pci/0").mkdir(parents=True)
    Path("pci/0/vendor").write_text("0x1ae0\n")
    Path("pci/0/device").write_text(f"{chip}\n")
    assert ("jax[tpu]" in warning()) == is_tpu


@pytest.mark.parametrize(
    ("quota", "expected"), [("max 100000", 6), ("-1 100000", 6), ("250000 100000", 3)]
)
def test_threads_follow_the_affinity_and_the_quota(quota, expected, monkeypatch):
    Path("quota").write_text(quota)
    monkeypatch.setattr(cores, "_QUOTA_FILES", [["missing"], ["quota"]])
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert cores.usable_cores() == expected


@pytest.mark.skipif(BACKEND != "tensorflow", reason="Only there is bfloat16 measured.")
@pytest.mark.parametrize(("narrow", "gains"), [(0.6, True), (0.9, False), (20, False)])
def test_a_slow_spell_does_not_decide_the_precision(monkeypatch, narrow, gains):
    calls = itertools.count()

    def seconds(dtype):
        return 0.002 * (narrow if dtype == "bfloat16" else 1) * (2 if next(calls) < 40 else 1)

    monkeypatch.setattr(processor, "_seconds_for_a_product", seconds)
    monkeypatch.setattr(processor, "_best_seconds", processor._best_seconds.__wrapped__)
    assert processor.gains_from_bfloat16() == gains
