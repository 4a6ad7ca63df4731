import importlib.util
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import BACKEND, close, python, random_pairs, small_model

SCRIPT = Path(__file__).with_name("devices.py")
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    """By backend, since the backends draw different first weights from one seed."""
    folder, found = tmp_path_factory.mktemp("devices"), {}

    def result(strategy):
        strategy = "mirrored" if strategy == "mirrored" else "none"
        if strategy not in found:
            python(SCRIPT, strategy, 1, folder / "one.npy")
            found[strategy] = np.load(folder / "one.npy")
        return found[strategy]

    return result


@needs_jax
@pytest.mark.slow
@pytest.mark.xdist_group("devices")
class TestLikeOneDevice:
    @pytest.mark.parametrize("count", [2, 4])
    @pytest.mark.parametrize("strategy", ["mirrored", "data", "model"])
    def test_several_devices(self, on_one_device, strategy, count):
        python(SCRIPT, strategy, count, "many.npy")
        close(np.load("many.npy"), on_one_device(strategy), 1e-4)

    def test_two_processes(self, on_one_device):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda i: python(SCRIPT, "data", 2, f"{i}.npy", i, address), range(2)))
        close(np.load("1.npy"), on_one_device("data"), 1e-4)

    def test_the_command_uses_every_device(self):
        Path("p.tsv").write_text("".join(f"{n}!\t{n + 1}?\n" for n in range(120)))
        script = (
            "import keras_tfm as tfm; from keras_tfm import cli; fit = tfm.Transformer.fit\n"
            "tfm.Transformer.fit = lambda m, *a, "
            "**k: print(len(m.weights[0].value.devices())) or fit(m, *a, **k)\n"
            "exit(cli.main('train --pairs p.tsv --out m.keras --steps 2'.split()))"
        )
        done = python(
            "-c", script, KERAS_BACKEND="jax", XLA_FLAGS="--xla_force_host_platform_device_count=3"
        )
        assert done.stdout == "3\n" and Path("m.keras").exists()


@pytest.mark.slow
def test_the_command_connects_to_a_tpu_on_tensorflow():
    """Two virtual CPUs under another strategy stand in for the TPU."""
    Path("p.tsv").write_text("".join(f"{n}!\t{n + 1}?\n" for n in range(120)))
    script = """
import tensorflow as tf
from keras_tfm import cli, presets
from keras_tfm.backend import devices
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
presets.PRESETS["quick"].update(num_layers=1, hidden_dim=16)
devices._has_tpu_kernels = lambda: True
devices.visible_devices = lambda: devices.Devices("tpu")
tf.distribute.cluster_resolver.TPUClusterResolver.connect = print
class Mirrored(tf.distribute.MirroredStrategy):
    def __init__(self, resolver):
        super().__init__(["CPU:0", "CPU:1"])
tf.distribute.TPUStrategy = Mirrored
exit(cli.main("train --pairs p.tsv --out m.keras --steps 20".split()))
"""
    done = python("-c", script, KERAS_BACKEND="tensorflow", TPU_NAME="local")
    assert done.stdout == "local\n" and "Using 2 TPUs in mixed_bfloat16" in done.stderr
    assert tfm.load_translator("m.keras").model.dtype_policy.name == "float32"


@pytest.mark.portable
@pytest.mark.skipif(BACKEND != "jax", reason="needs the JAX backend")
def test_the_train_step_and_the_search_lower_for_a_tpu():
    import jax

    from keras_tfm.backend.programs import compile_inference
    from keras_tfm.decoding.driver import Driver

    model, data = (
        small_model(dropout=0.1, dtype="mixed_bfloat16"),
        tfm.PackedPairs(*random_pairs(20)),
    )
    model.compile(keras.optimizers.Adam(), tfm.TokenLoss(0.1))
    model.train_on_batch(*data[0])
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple([variable.value for variable in group] for group in groups)
    driver = Driver(model, tfm.Beam(4), 16)
    search = compile_inference(
        lambda ids: tuple(driver.result(driver.stage(driver.begin(ids, None), 16))), model.weights
    )
    for function, arguments in ((model.train_step, (state, data[0])), (search, (data[0][0][0],))):
        lowered = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments)
        # No fused attention kernel, whose TPU version would share one row's mask with all.
        assert lowered.platforms == ("tpu",) and "tpu_custom_call" not in lowered.mlir_module()
