"""The training controller, with a user's model: workers/line.c."""

import signal

import pytest

from support.build import BUILD_DIR, WORKERS_DIR
from support.mlp import assert_identical, checkpoint_tensors


@pytest.fixture
def train(dettrain, worker, tmp_path):
    def run(name="run", *flags, steps=12, ranks=2, status=0, searcher=None, **settings):
        config = {
            "command": [worker("line")],
            "searcher": {"name": "single", "max_length": {"batches": steps}, **(searcher or {})},
            "resources": {"slots_per_node": ranks},
            "reproducibility": {"experiment_seed": 1},
            "checkpoint_storage": {"save_trial_latest": 100},
            **settings,
        }
        return dettrain.run(dettrain.config(config), "-o", tmp_path / name, *flags, status=status)

    return run


def reports(dettrain, run="run"):
    return " ".join(f"{row['group'][0].upper()}{row['step']}" for row in dettrain.metrics(run))


def saved_steps(dettrain, run="run"):
    return sorted(row["step"] for row in dettrain.checkpoints(run))


def final_tensors(dettrain, run):
    return checkpoint_tensors(dettrain.checkpoints(run, "--latest")[0])


def test_follows_the_schedule(train, dettrain):
    periods = {"scheduling_unit": 3, "min_validation_period": {"batches": 4}}
    train(steps=8, perform_initial_validation=True, **periods)
    assert reports(dettrain) == "V0 T3 T4 V4 T6 T8 V8"
    assert saved_steps(dettrain) == [4, 8]


@pytest.mark.parametrize(
    ("policy", "steps"), [("best", [3, 12]), ("all", [3, 6, 9, 12]), ("none", [12])]
)
def test_checkpoint_policy(train, dettrain, policy, steps):
    never_improves = {"metric": "mean_record"}
    train(searcher=never_improves, checkpoint_policy=policy, min_validation_period={"batches": 3})
    assert saved_steps(dettrain) == steps


def test_the_best_so_far_is_remembered(train, dettrain):
    for steps in (3, 12):
        train(steps=steps, searcher={"metric": "mean_record"}, min_validation_period={"batches": 3})
    assert saved_steps(dettrain) == [3, 12]


@pytest.mark.parametrize("ranks", [1, 3])
def test_validation_averages_over_records(train, dettrain, ranks):
    train(ranks=ranks)
    assert dettrain.metrics("run", "validation")[0]["metrics"]["mean_record"] == 24


def test_a_test_is_one_round_of_each_workload(train):
    said = train("run", "--test", steps=1000).stderr
    assert "step 1/1" in said
    assert "mean_record 3.5" in said


def test_a_stop_saves_at_once_and_loses_nothing(train, dettrain):
    settings = {"steps": 20000, "scheduling_unit": 20000}
    settings["optimizations"] = {"aggregation_frequency": 1999}
    train("unbroken", **settings)
    settings["hyperparameters"] = {"signal": signal.SIGTERM, "at": 5}
    train(status=75, **settings)
    (stopped_at,) = saved_steps(dettrain)
    assert reports(dettrain) == f"T{stopped_at}"
    train(**settings)
    assert reports(dettrain) == f"T{stopped_at} T20000 V20000"
    assert_identical(final_tensors(dettrain, "run"), final_tensors(dettrain, "unbroken"))


def test_a_restart_reports_each_step_once(train, dettrain):
    periods = {"scheduling_unit": 2, "min_checkpoint_period": {"batches": 4}}
    train("unbroken", **periods)
    train(hyperparameters={"signal": signal.SIGKILL, "at": 7}, **periods)
    assert dettrain.status("run")["trials"][0]["restarts"] == 1
    losses = [[row["metrics"] for row in dettrain.metrics(run)] for run in ("run", "unbroken")]
    assert losses[0] == losses[1]
    assert_identical(final_tensors(dettrain, "run"), final_tensors(dettrain, "unbroken"))


def test_a_model_larger_than_one_collective(train, dettrain):
    train(steps=2, hyperparameters={"size": 2**24 + 100})
    train("small", steps=2)
    assert (
        final_tensors(dettrain, "run")["line"][:2] == final_tensors(dettrain, "small")["line"]
    ).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"searcher": {"metric": "f1"}}, "f1, but the model's validation gives validation_loss, "),
        ({"hyperparameters": {"last_ranks_records": 40}}, "is 50 on rank 0 but 40 on rank 1"),
    ],
)
def test_impossible_settings_are_not_retried(train, dettrain, settings, message):
    assert train(status=1, **settings).stderr.count(message) == 1
    assert dettrain.status("run")["trials"][0]["restarts"] == 0


@pytest.mark.smoke
def test_a_model_builds_against_an_installation(shell, dettrain, tmp_path):
    shell.run("make", "-C", BUILD_DIR, "install", f"DESTDIR={tmp_path}/root", env={"MAKEFLAGS": ""})
    (package,) = (tmp_path / "root").rglob("dettrain-train.pc")
    found = {"PKG_CONFIG_PATH": str(package.parent), "PKG_CONFIG_SYSROOT_DIR": f"{tmp_path}/root"}
    flags = shell.run("pkg-config", "--cflags", "--libs", "dettrain-train", env=found).stdout
    shell.env["LD_LIBRARY_PATH"] = str(package.parents[1])
    shell.run("cc", "-std=c11", "-Wall", "-Werror", WORKERS_DIR / "line.c", *flags.split())

    library = package.parents[1] / "libdettrain-train.so"
    exported = shell.run("nm", "--dynamic", "--defined-only", "--format=posix", library).stdout
    assert {line.split()[0] for line in exported.splitlines()} == {
        "dettrain_gradients_ready",
        "dettrain_train",
    }
    config = {"command": ["./a.out"], "resources": {"slots_per_node": 2}}
    dettrain.run(dettrain.config(config), "-o", tmp_path / "run")
    assert final_tensors(dettrain, "run")["line"] == pytest.approx([3, -1], abs=1e-3)
