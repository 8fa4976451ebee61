"""Restarts, stops, and continuing a run."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.processes import descendants, is_alive, running
from support.waiting import wait_until


@pytest.fixture
def counter(dettrain, worker):
    def config(slots=2, extra=None, **hparams):
        return dettrain.config(
            {
                "command": [worker("counter")],
                "hyperparameters": hparams,
                "resources": {"slots_per_node": slots},
                **(extra or {}),
            }
        )

    return config


def assert_counted_once(dettrain, run, steps=10):
    reports = dettrain.metrics(run, "training")
    assert [(row["step"], row["metrics"]["sum"]) for row in reports] == [
        (step, step * (step + 1) / 2) for step in range(1, steps + 1)
    ]
    [last] = dettrain.checkpoints(run, "--latest", "--verify")
    files = sorted(Path(last["path"]).glob("*.safetensors"))
    sums = [load_file(file)["sum"].item() for file in files]
    assert sums == [(rank + 1) * steps * (steps + 1) // 2 for rank in range(max(len(sums), 1))]


def start_held(dettrain, shell, config, start=None):
    shell.write("hold", "")
    process = (start or dettrain.start)(config, "-o", "run")
    process.wait_for_output("waiting", count=2)
    return process


@pytest.mark.smoke
def test_a_killed_worker_restarts_its_group_from_memory(dettrain, counter):
    process = dettrain.run(counter(die_at=8, save_every=5), "-o", "run")
    assert process.stdout.count("from 5") == 2
    assert "continues from step 5, in memory" in process.stderr
    status = dettrain.status("run")
    [trial] = status["trials"]
    assert (status["state"], status["best_trial"]) == ("completed", 1)
    assert (trial["state"], trial["steps"], trial["restarts"]) == ("completed", 10, 1)
    assert trial["failure"] == {
        "rank": 1,
        "host": os.uname().nodename,
        "reason": "killed by signal SIGKILL",
        "ended_by_us": "rank 0",
    }
    assert_counted_once(dettrain, "run")


def test_restarts_end_at_max_restarts_and_a_rerun_continues(dettrain, counter):
    config = counter(die_at=8, deaths=3, save_every=5, extra={"max_restarts": 2})
    assert "used up max_restarts (2)" in dettrain.run(config, "-o", "run", status=1).stderr
    status = dettrain.status("run")
    assert (status["state"], status["trials"][0]["restarts"]) == ("failed", 2)
    assert "from step 5, in storage" in dettrain.run(config, "-o", "run").stderr
    assert_counted_once(dettrain, "run")


@pytest.mark.parametrize(
    ("verdict", "starts", "state"), [(0, 6, "failed"), (1, 1, "failed"), (2, 1, "invalid")]
)
def test_a_workers_own_verdict(dettrain, counter, verdict, starts, state):
    process = dettrain.run(counter(give_up=verdict), "-o", "run", status=1)
    assert process.stderr.count("a reason of its own") == starts
    assert dettrain.status("run")["trials"][0]["state"] == state


@pytest.mark.parametrize(
    ("extra", "starts"), [({}, 1), ({"resume": "self"}, 6), ({"max_restarts": 1}, 2)]
)
def test_only_a_program_that_can_resume_is_restarted(dettrain, extra, starts):
    process = dettrain.run(dettrain.config({"command": "echo start; exit 3", **extra}), status=1)
    assert process.stdout == "start\n" * starts
    assert "exit code 3" in process.stderr
    assert ("resume: self" in process.stderr) == (not extra)


def test_a_rerun_does_not_overwrite_a_trials_files(dettrain, shell):
    config = dettrain.config({"command": "echo work >> {{trial_dir}}/model; exit 1"})
    dettrain.run(config, "-o", "run", status=1)
    assert "resume: self" in dettrain.run(config, "-o", "run", status=2).stderr
    assert (shell.cwd / "run/trials/1/model").read_text() == "work\n"


def test_a_missing_program_is_named_and_not_retried(dettrain):
    config = dettrain.config({"command": "no-such-program --flag", "max_restarts": 3})
    assert dettrain.run(config, status=1).stderr.count("cannot run no-such-program") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_at_one_step_and_the_run_continues(dettrain, shell, counter, number):
    config = counter(wait_at=7, save_every=5)
    process = start_held(dettrain, shell, config)
    status = dettrain.status("run")
    assert (status["state"], status["leader"]) == ("running", os.uname().nodename)
    process.send_signal(number)
    assert process.wait(75).stdout.count("at 7 ") == 2
    assert dettrain.status("run")["state"] == "stopped"
    assert dettrain.run(config, "-o", "run").stdout.count("from 7") == 2
    assert_counted_once(dettrain, "run")


def test_a_signal_to_one_worker_stops_all(dettrain, shell, counter):
    process = start_held(dettrain, shell, counter(wait_at=7, save_every=5))
    os.kill(running(process.pid, "counter")[0], signal.SIGTERM)
    assert process.wait(75).stdout.count("at 7 ") == 2


def test_other_programs_get_the_stop_signal_and_then_a_deadline(dettrain):
    config = dettrain.config("""
        command: trap 'echo told' USR2; echo up; while :; do sleep 0.01; done
        stop_signal: USR2
        timeouts: {shutdown: 2s}
    """)
    process = dettrain.start(config)
    process.wait_for_output("up")
    process.send_signal(signal.SIGTERM)
    assert "timeouts.shutdown" in process.wait(75).stderr
    assert "told" in process.stdout


def test_a_killed_agent_leaves_nothing_and_its_run_continues_at_once(dettrain, shell, counter):
    config = counter(wait_at=7, save_every=5, extra={"timeouts": {"node": "1h"}})
    process = start_held(dettrain, shell, config)
    wait_until(lambda: dettrain.checkpoints("run"), "a checkpoint")
    assert "still running" in dettrain.run(config, "-o", "run", status=2).stderr
    tree = descendants(process.pid)
    process.send_signal(signal.SIGKILL)
    process.wait(-signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, tree)), "its processes to end")
    assert dettrain.status("run")["state"] == "stopped"
    (shell.cwd / "hold").unlink()
    assert dettrain.run(config, "-o", "run").stdout.count("from 5") == 2
    assert_counted_once(dettrain, "run")


def test_a_workers_orphans_end_with_it(dettrain):
    config = dettrain.config({"command": "setsid sleep 1000 & echo $!"})
    assert not is_alive(int(dettrain.run(config).stdout))


@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_a_run_that_lost_a_node_continues_in_the_next_job(dettrain, shell, slurm, counter, victim):
    config = counter(slots=1, wait_at=7, save_every=5, extra={"timeouts": {"node": "2s"}})

    def start(*arguments):
        return slurm.start("srun", "--no-kill", "-w", "n1,n2", "dettrain", *arguments)

    process = start_held(dettrain, shell, config, start)
    wait_until(lambda: dettrain.checkpoints("run"), "a checkpoint")
    slurm.cluster.kill_node(victim)
    process.wait_for_output("needs 2 slots, and has 1 left")
    (shell.cwd / "hold").unlink()
    again = slurm.run("srun", "-w", "n3,n4", "dettrain", config, "-o", "run")
    assert again.stdout.count("from 5") == 2
    assert_counted_once(dettrain, "run")


def test_a_changed_config_is_refused_unless_accepted(dettrain, counter):
    config = counter(steps=4)
    dettrain.run(config, "-o", "run")
    assert dettrain.run(config, "-o", "run").stdout == ""
    longer = (config, "-o", "run", "--set", "hyperparameters.steps=10")
    assert "hyperparameters.steps" in dettrain.run(*longer, status=2).stderr
    assert dettrain.status("run")["state"] == "completed"
    assert dettrain.run(*longer, "--accept-changes").stdout.count("from 4") == 2
    assert_counted_once(dettrain, "run")


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(dettrain, shell, counter, harm):
    config = counter(wait_at=7, save_every=5)
    process = start_held(dettrain, shell, config)
    wait_until(lambda: dettrain.checkpoints("run"), "a checkpoint")
    process.send_signal(signal.SIGTERM)
    process.wait(75)
    (shell.cwd / "hold").unlink()
    file = Path(dettrain.checkpoints("run", "--latest")[0]["path"], "rank-1.safetensors")
    data = file.read_bytes()
    file.unlink()
    if harm != "remove":
        file.write_bytes(data[:-1] + (b"\xff" if harm == "flip" else b""))

    assert str(file) in dettrain.run("checkpoints", "run", "--verify", status=1).stderr
    again = dettrain.run(config, "-o", "run")
    assert "DAMAGED" in again.stderr
    assert again.stdout.count("from 5") == 2
    assert dettrain.status("run")["trials"][0]["restarts"] == 0
    assert_counted_once(dettrain, "run")


def test_a_run_whose_last_save_cannot_be_written_has_not_completed(dettrain, shell, counter):
    config = counter(wait_at=7, save_every=5)
    process = start_held(dettrain, shell, config)
    wait_until(lambda: dettrain.checkpoints("run"), "a checkpoint")
    obstacle = shell.write("run/checkpoints/1/step-10-1.2.draft", "a file, not a directory")
    (shell.cwd / "hold").unlink()
    assert "the checkpoint of step 10 is not saved" in process.wait(1).stderr
    assert [row["step"] for row in dettrain.checkpoints("run", "--verify")] == [5]
    dettrain.run(config, "-o", "run")
    assert not obstacle.exists()
    assert_counted_once(dettrain, "run")


def test_saves_faster_than_storage_are_passed_over_but_never_torn(dettrain, counter):
    config = counter(steps=400, padding=1 << 20, die_at=333)
    dettrain.run(config, "-o", "run")
    assert_counted_once(dettrain, "run", steps=400)


@pytest.mark.parametrize("ranks", [1, 3])
def test_random_kills_end_with_the_weights_of_an_unbroken_run(dettrain, ranks):
    config = dettrain.config(f"""
        command: dettrain-mlp
        hyperparameters: {{hidden: [64, 32], global_batch_size: 50}}
        searcher: {{max_length: {{batches: 6000}}}}
        min_checkpoint_period: {{batches: 7}}
        min_validation_period: {{batches: 500}}
        scheduling_unit: 10
        resources: {{slots_per_node: {ranks}}}
        reproducibility: {{experiment_seed: 5}}
        max_restarts: 1000
    """)
    dettrain.run(config, "-o", "unbroken")
    chance = random.Random(ranks)
    process = dettrain.start(config, "-o", "broken")
    for _ in range(25):
        wait_until(
            lambda: running(process.pid, "dettrain-mlp") or process.status is not None, "workers"
        )
        with contextlib.suppress(IndexError, ProcessLookupError):
            time.sleep(chance.uniform(0, 0.1) * ranks)  # the moment is the point
            os.kill(chance.choice(running(process.pid, "dettrain-mlp")), signal.SIGKILL)
    process.wait()

    def outcome(run):
        [last] = dettrain.checkpoints(run, "--latest")
        tensors = load_file(Path(last["path"], "rank-0.safetensors"))
        reports = [(row["group"], row["step"], row["metrics"]) for row in dettrain.metrics(run)]
        return last["step"], {name: value.tobytes() for name, value in tensors.items()}, reports

    assert dettrain.status("broken")["trials"][0]["restarts"] > 0
    assert outcome("broken") == outcome("unbroken")
