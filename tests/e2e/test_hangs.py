"""Trials that stop making progress, or keep failing; and those that only seem to."""

import itertools
import os
import signal
import sys

import pytest

from support.waiting import wait_until
from support.walk import Walk

THREE = {"slots_per_node": 3}

STUCK_IN_PYTHON = """
import os, time

def load_batch():
    time.sleep(1000)

def wait_for_peers():
    time.sleep(1000)

if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    print("ready", flush=True)
    load_batch() if os.environ["RANK"] == "1" else wait_for_peers()
"""


@pytest.fixture
def walk(dettrain, tmp_path, worker):
    return Walk(dettrain, tmp_path, worker("walker"), "run")


def test_a_hang_is_dumped_blamed_and_restarted(shell, walk):
    config = {"hyperparameters": {"stuck_rank": 2}, "timeouts": {"hang": "3s"}}
    process = shell.start(*walk.command(resources=THREE, **config))
    walk.wait_for_steps(3, after_attempt=1)
    walk.finish()
    assert process.wait().stderr.count("stack of process") == 3
    failure = walk.trial()["failure"]
    assert failure["rank"] == 2
    assert "the odd one out is rank 2, in get_stuck" in failure["reason"]
    walk.assert_whole()


@pytest.mark.parametrize("warm", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_pythons_stacks_are_dumped_too(dettrain, shell, warm):
    shell.write("train.py", STUCK_IN_PYTHON)
    config = {
        "command": [sys.executable, "train.py"],
        "resources": THREE,
        "timeouts": {"hang": "3s"},
        "max_restarts": 1,
        "warm_start": warm,
    }
    process = dettrain.run(dettrain.config(config), "-o", "run")
    for rank, function in enumerate(["wait_for_peers", "load_batch", "wait_for_peers"]):
        assert f"in {function}" in dettrain.run("logs", "run", "--rank", rank).stdout
    assert "the odd one out is rank 1" in process.stderr
    assert "in load_batch" in dettrain.status("run")["trials"][0]["failure"]["reason"]


def test_a_process_that_stays_stopped_is_restarted_without_a_hang_limit(shell, walk):
    process = shell.start(*walk.command(resources=THREE, timeouts={"node": "4s"}))
    attempt = walk.wait_for_steps(3)
    os.kill(walk.walkers(attempt, 3)[1].pid, signal.SIGSTOP)
    walk.wait_for_steps(3, attempt)
    walk.finish()
    assert "a process stays stopped; the odd one out is rank 1, stopped" in process.wait().stderr
    walk.assert_whole()


def test_so_is_a_stopped_child(dettrain):
    command = "[ $TORCHELASTIC_RESTART_COUNT = 1 ] || { sh -c 'kill -STOP $$' & wait; }"
    config = {"command": command, "max_restarts": 1, "timeouts": {"node": "1s"}}
    assert "a process stays stopped" in dettrain.run(dettrain.config(config)).stderr


def test_exit_barrier_ends_a_rank_that_outstays_the_others(dettrain):
    config = {
        "command": "[ $RANK != 1 ] || exec sleep 1000",
        "resources": THREE,
        "timeouts": {"exit_barrier": "0.5s"},
    }
    process = dettrain.run(dettrain.config(config), "-o", "run", status=1)
    assert "timeouts.exit_barrier" in process.stderr
    assert dettrain.status("run")["trials"][0]["failure"]["rank"] == 1


def test_a_rank_that_exits_while_others_wait_for_it_fails_the_attempt(dettrain, worker):
    command = f"[ $RANK = 1 ] || exec {worker('walker')}"
    config = {"command": command, "resources": THREE, "max_restarts": 0}
    process = dettrain.run(dettrain.config(config), "-o", "run", status=1)
    assert "while other ranks wait for it in a collective" in process.stderr
    assert dettrain.status("run")["trials"][0]["failure"]["rank"] == 1


def test_by_default_a_quiet_rank_may_outstay_the_others(dettrain):
    config = {
        "command": "[ $RANK != 0 ] || { sleep 3; echo saved; }",
        "resources": THREE,
        "timeouts": {"node": "0.5s", "shutdown": "0.5s", "collective": "0.5s"},
    }
    assert dettrain.run(dettrain.config(config)).stdout == "[0] saved\n"


@pytest.mark.slow
def test_output_is_progress_for_a_program_without_steps(dettrain):
    command = "for i in $(seq 40); do echo $i; sleep 0.1; done"
    process = dettrain.run(dettrain.config({"command": command, "timeouts": {"hang": "3s"}}))
    assert process.stdout.split()[-1] == "40"


def test_status_names_a_slow_rank(shell, dettrain, walk):
    config = {"hyperparameters": {"slow_rank": 1}, "timeouts": {"node": "4s"}}
    process = shell.start(*walk.command(resources=THREE, **config))
    walk.wait_for_steps(3)
    assert wait_until(lambda: walk.trial()["slow_ranks"], "a slow rank") == [1]
    assert "Rank 1 is slow" in dettrain.run("status", "run").stdout
    walk.finish()
    process.wait()


def test_a_log_policy_cancels_retries(dettrain):
    config = {
        "command": "echo start; echo 'CUDA out of memory' >&2; exit 1",
        "max_restarts": 5,
        "log_policies": [{"name": "oom", "pattern": "out of mem", "action": "cancel_retries"}],
    }
    process = dettrain.run(dettrain.config(config), status=1)
    assert process.stdout == "start\n"
    assert "not restarted, by the log policy oom" in process.stderr


def test_instant_failures_back_off(dettrain):
    config = {"command": "date +%s.%N; exit 1", "max_restarts": 6}
    starts = map(float, dettrain.run(dettrain.config(config), status=1).stdout.split())
    pauses_s = [later - earlier for earlier, later in itertools.pairwise(starts)]
    least_s = [0, 0.05, 0.1, 0.2, 0.4, 0.8]
    assert all(pause >= least for pause, least in zip(pauses_s, least_s, strict=True))


def test_failures_with_progress_between_them_do_not_use_up_the_budget(shell, walk):
    process = shell.start(*walk.command(max_restarts=1))
    attempt = 0
    for _ in range(5):
        attempt = walk.wait_for_steps(1, attempt)
        os.kill(walk.walkers(attempt, 1)[0].pid, signal.SIGKILL)
    walk.wait_for_steps(1, attempt)
    walk.finish()
    process.wait()
    assert walk.trial()["restarts"] == 5
    walk.assert_whole()
