"""TensorFlow's servers, and Keras. Each test has one pool, because importing TensorFlow takes most of its time."""

import os
import signal

import pytest
from support.driver import lines_of, once
from support.examples import AFTER_FIVE, AFTER_SIX, answers, example, only_on, origin

pytestmark = pytest.mark.slow

FIT = """%framework=tensorflow
%worker=2
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1, None, False, "zeros")])
    model.compile(tf.keras.optimizers.SGD(0.01), "mse")
x = np.arange(1, 9, dtype="float32")[:, None]
model.fit(tf.data.Dataset.from_tensor_slices((x, 3 * x)).batch(8), epochs=5, verbose=0)
print(f"ranks={strategy.num_replicas_in_sync} w={model.get_weights()[0].item():.4f}")
"""


@pytest.fixture(autouse=True)
def _tensorflow(provide):
    provide("tensorflow")


@pytest.mark.usually_on("kubernetes")
def test_parameter_server_strategy(backend, request, driver, assert_on_two_nodes):
    cell = example("ParameterServerStrategy(resolver)").replace("import ", "import os\nprint(os.getpid())\nimport ", 1)
    shown = driver.run(cell)
    assert answers(shown) == {"chief-0": (3, AFTER_FIVE)}
    assert_on_two_nodes()
    assert answers(driver.run("train(1)")) == {"chief-0": (3, AFTER_SIX)}
    assert driver.take("by_rank.w.device") == ["/job:ps/replica:0/task:0/device:CPU:0"]

    pod, (pid,) = driver.pods()[1].split()[0], lines_of(shown, "worker-0")

    def kill():
        if backend == "local":
            os.kill(int(pid), signal.SIGKILL)
        else:
            request.getfixturevalue("namespace").kubectl("exec", pod, "--", "sh", "-c", f"kill -9 {pid}")

    error = driver.fail("while True: train(1)", once(lambda shown: shown.stdout, kill))
    assert "worker-0: killed by SIGKILL" in str(error)
    assert answers(driver.run(cell)) == {"chief-0": (3, AFTER_FIVE)}


@pytest.mark.usually_on("local")
def test_between_graph_replication(driver, assert_on_two_nodes):
    cell = example("replica_device_setter")
    for _ in range(2):
        assert answers(driver.run(cell)) == dict.fromkeys(("worker-0", "worker-1"), (2, "3.0000"))
    assert_on_two_nodes()
    shown = driver.run("print(w.device, session.run(finished))")
    assert shown.lines == [f"[worker-{index}] /job:ps/task:0 2" for index in range(2)]


@only_on("kubernetes")
def test_ciao_s_header_and_an_evaluator(driver):
    hello = "import tensorflow as tf\nprint(tf.constant('Hello').numpy().decode())\n"
    shown = driver.run("%framework=tensorflow\n%ps=1\n%worker=1\n\n" + hello)
    assert shown.stdout == "[ps-0] Hello\n[worker-0] Hello\n"
    assert driver.run("print(1)").stdout == "[worker-0] 1\n"
    assert "Take %ps out" in driver.fail("%ps=1\n" + FIT.replace("%worker=2", "%worker=1")).report

    shown = driver.run("""%framework=tensorflow;%worker=1;%evaluator=1
import time, tensorflow as tf
role = tf.distribute.cluster_resolver.TFConfigClusterResolver().task_type
if role == "evaluator":
    time.sleep(600)
print(role, tf.distribute.MultiWorkerMirroredStrategy().num_replicas_in_sync)""")
    assert lines_of(shown, "worker-0") == ["worker 1"]


@only_on("kubernetes")
def test_keras(driver):
    error = driver.fail(FIT)
    assert "PerReplica" in str(error)
    assert "%environ=TF_USE_LEGACY_KERAS=1" in error.report
    assert (
        "just below the imports" in driver.fail(FIT.replace("strategy = ", "tf.constant(1) + 1\nstrategy = ", 1)).report
    )

    chances = []
    for _ in range(2):
        driver.run(
            FIT.partition("strategy")[0] + "x = [float(tf.random.normal([])), float(tf.keras.random.normal([]))]"
        )
        chances += [number for each in driver.take("by_rank.x") for number in each]
    assert len(set(chances)) == 8
    assert origin(driver).startswith("forked")

    shown = driver.run("%environ=TF_USE_LEGACY_KERAS=1\n" + FIT)
    assert answers(shown) == dict.fromkeys(("worker-0", "worker-1"), (2, AFTER_FIVE))
