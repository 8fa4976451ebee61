"""dettrain-mlp under the agent. test_gpu.py runs the class OnAnyDevice again."""

import contextlib
import gzip
import os
import random
import signal
import struct
from pathlib import Path

import numpy as np
import pytest

from support.build import BUILD_DIR, SOURCE_DIR
from support.mlp import Experiment, assert_identical, checkpoint_tensors
from support.waiting import wait_until

FASHION = SOURCE_DIR / "contrib/examples/fashion-mnist.yaml"
ENDLESS = 10**9
AGGREGATED_AND_COMPRESSED = {"aggregation_frequency": 3, "gradient_compression": True}


def workers_under(pid):
    found = []
    with contextlib.suppress(OSError):
        if Path(f"/proc/{pid}/comm").read_text() == "dettrain-mlp\n":
            return [pid]
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                found += workers_under(int(child))
    return found


def wait_for_progress(dettrain, run, restarts, beyond):
    """Returns the step that the attempt after so many restarts has reached."""

    def reached():
        if dettrain.run("status", run, "--json", status=None).status != 0:
            return None
        trials = dettrain.status(run)["trials"]
        return trials and trials[0]["restarts"] == restarts and trials[0]["steps"]

    start = max(beyond, wait_until(reached, f"attempt {restarts + 1}"))
    wait_until(lambda: reached() > start, f"a step after {start}")
    return reached()


def assert_close(experiment, run, tensors, expected, tolerance=1e-4):
    for name in ("loss", "validation_loss", "accuracy"):
        assert experiment.metric(run, name) == pytest.approx(expected[name], rel=tolerance), name
    assert tensors.keys() == expected["tensors"].keys()
    for name, theirs in expected["tensors"].items():
        assert np.linalg.norm(tensors[name] - theirs) <= 30 * tolerance * np.linalg.norm(theirs), (
            name
        )


@pytest.fixture
def experiment(dettrain, tmp_path):
    return Experiment(dettrain, tmp_path)


class OnAnyDevice:
    collective_timeout_s = 4

    @pytest.mark.parametrize("ranks", [1, 2, 3, 4])
    def test_matches_pytorch(self, experiment, ranks):
        expected = experiment.train_in_pytorch(16)
        assert_close(experiment, "run", experiment.train("run", 16, ranks), expected)

    @pytest.mark.parametrize(("hidden", "classes"), [([], 3), ([], 40), ([33, 1, 17, 64, 9], 40)])
    def test_other_shapes_match_pytorch(self, dettrain, tmp_path, hidden, classes):
        experiment = Experiment(dettrain, tmp_path, classes)
        experiment.hparams["hidden"] = hidden
        expected = experiment.train_in_pytorch(8)
        assert_close(experiment, "run", experiment.train("run", 8), expected)

    @pytest.mark.parametrize(("ranks", "average"), [(1, True), (3, False)])
    def test_aggregation_matches_pytorch(self, experiment, ranks, average):
        experiment.hparams["learning_rate_decay"] = 0.5
        expected = experiment.train_in_pytorch(16, every=3, average=average)
        options = {"aggregation_frequency": 3, "average_aggregated_gradients": average}
        tensors = experiment.train("run", 16, ranks, optimizations=options)
        assert_close(experiment, "run", tensors, expected)

    def test_compression_rounds_the_gradients(self, experiment):
        exact = experiment.train("exact", 1, 2)
        rounded = experiment.train("rounded", 1, 2, optimizations={"gradient_compression": True})
        for name in ("optimizer.exp_avg.0.weight", "optimizer.exp_avg.4.bias"):
            error = np.linalg.norm(rounded[name] - exact[name]) / np.linalg.norm(exact[name])
            assert 1e-4 < error < 1e-2

    @pytest.mark.parametrize(("ranks", "options"), [(1, {}), (4, AGGREGATED_AND_COMPRESSED)])
    def test_a_completed_run_goes_on_as_if_unbroken(self, experiment, ranks, options):
        unbroken = experiment.train("unbroken", 18, ranks, optimizations=options)
        experiment.train("parts", 8, ranks, optimizations=options)
        assert_identical(experiment.train("parts", 18, ranks, optimizations=options), unbroken)
        assert experiment.metric("parts", "loss") == experiment.metric("unbroken", "loss")

    def test_goes_on_with_other_rank_counts(self, experiment):
        options = {"aggregation_frequency": 3}
        expected = experiment.train_in_pytorch(16, every=3)
        for steps, ranks in ((4, 4), (11, 1), (16, 2)):
            experiment.train("run", steps, ranks, optimizations=options)
        assert experiment.metric("run", "loss") == pytest.approx(expected["loss"], rel=1e-4)

    def test_kills_at_random_moments_change_no_bit(self, experiment, dettrain):
        experiment.config |= {
            "optimizations": AGGREGATED_AND_COMPRESSED,
            "min_checkpoint_period": {"batches": 20},
            "scheduling_unit": 10,
            "max_restarts": 3,
        }
        agent = experiment.start("killed", ENDLESS, 2)
        steps = 0
        for restarts in range(3):
            steps = wait_for_progress(dettrain, "killed", restarts, steps + 20)
            os.kill(random.choice(workers_under(agent.pid)), signal.SIGKILL)
        wait_for_progress(dettrain, "killed", 3, steps + 20)
        agent.send_signal(signal.SIGTERM)
        agent.wait(75)
        (last,) = dettrain.checkpoints("killed", "--latest")
        assert_identical(checkpoint_tensors(last), experiment.train("unbroken", last["step"], 2))

    def test_a_stuck_rank_fails_the_attempt(self, experiment, dettrain):
        timeouts = {"collective": self.collective_timeout_s, "shutdown": 1}
        agent = experiment.start("run", ENDLESS, 2, timeouts=timeouts, scheduling_unit=10)
        wait_for_progress(dettrain, "run", restarts=0, beyond=0)
        os.kill(workers_under(agent.pid)[0], signal.SIGSTOP)
        assert "did not finish within timeouts.collective" in agent.wait(1).stderr

    def test_needs_no_settings(self, dettrain):
        started = dettrain.run(dettrain.config("command: dettrain-mlp"), "-o", "run")
        assert started.stderr.count("training on generated points") == 1
        (validation,) = dettrain.metrics("run", "validation")
        assert validation["metrics"]["accuracy"] > 0.6

    def test_bytes_are_255ths(self, experiment):
        pixels = {}
        for name, (features, _) in experiment.sets.items():
            pixels[name] = np.clip(128 + 30 * features, 0, 255).astype(np.uint8)
            np.save(experiment.config["data"][name]["features"], pixels[name] / np.float32(255))
        from_floats = experiment.train("floats", 3)
        for name, (_, labels) in experiment.sets.items():
            files = experiment.config["data"][name]
            header = struct.pack(">4I", 0x803, len(labels), 3, 7)
            files["features"].write_bytes(gzip.compress(header + pixels[name].tobytes()))
        assert_identical(experiment.train("bytes", 3), from_floats)


class TestOnCpus(OnAnyDevice):
    pass


@pytest.mark.smoke
def test_runs_without_an_agent(shell):
    assert "generated points" in shell.run("dettrain-mlp").stderr


def test_loads_none_of_nvidias_libraries(shell):
    for binary in ("bin/dettrain-mlp", ".libs/libdettrain-train.so"):
        needed = shell.run("ldd", BUILD_DIR / binary).stdout
        assert "libmpi" in needed
        assert [name for name in ("libcuda", "libcublas", "libnccl") if name in needed] == []


def test_learns_fashion_mnist(dettrain):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs the package dataset-fashion-mnist")
    dettrain.run(FASHION, "-o", "run", "--set", "resources.slots_per_node=2")
    validations = dettrain.metrics("run", "validation")
    assert [row["step"] for row in validations] == [469, 938, 1407]
    assert validations[-1]["metrics"]["accuracy"] >= 0.85


def test_a_gpu_that_cannot_be_used_is_an_error(experiment, shell, dettrain):
    shell.env["CUDA_VISIBLE_DEVICES"] = "GPU-00000000-0000-0000-0000-000000000000"
    failed = experiment.start("run", 1, max_restarts=2).wait(None)
    assert failed.status != 0
    assert "cannot use this slot's GPU" in failed.stderr
    assert dettrain.metrics("run") == []


def test_a_bad_file_is_named_once_and_not_retried(experiment, dettrain):
    file = experiment.config["data"]["validation"]["features"]
    file.write_bytes(file.read_bytes()[:-1])
    failed = experiment.start("run", 1, 2, max_restarts=2).wait(None)
    assert failed.status != 0
    assert failed.stderr.count(f"cannot read {file}: it is truncated") == 1
    assert dettrain.status("run")["trials"][0]["restarts"] == 0


def test_misnamed_data_is_not_replaced_by_generated_points(experiment):
    experiment.config["data"] = {"training": experiment.config["data"]["train"]}
    assert "data.train must be" in experiment.start("run", 1).wait(1).stderr


def test_the_two_sets_must_have_the_same_features(experiment):
    file = experiment.config["data"]["validation"]["features"]
    np.save(file, np.load(file)[:, :20].copy())
    assert (
        f"21 features in a record, but {file} has 20" in experiment.start("run", 1).wait(1).stderr
    )


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"hidden": 64}, "hidden must be a list"),
        ({"hidden": [64, 0]}, "hidden.1 must be a width"),
        ({"learning_rate": -1}, "learning_rate must not be negative"),
        ({"learning_rate": "fast"}, "learning_rate must be a number"),
    ],
)
def test_invalid_hyperparameters(experiment, dettrain, hparams, message):
    assert message in experiment.start("run", 1, hyperparameters=hparams).wait(None).stderr
    assert dettrain.status("run")["trials"][0]["state"] == "invalid"
