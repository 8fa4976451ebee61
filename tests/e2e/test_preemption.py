"""Stops, preemption and the time limit: what is saved, and when a job requeues itself."""

import os
import signal

import pytest

from support.build import SOURCE_DIR
from support.endless import Endless
from support.processes import descendants, running
from support.slurm import ACTIVE_STATES
from support.waiting import TIMEOUT_S, wait_until
from support.walk import Walk

TWO = {"slots_per_node": 2}
IDLE = "echo up; while :; do sleep 0.05; done"

# Its save takes a while, and it then exits as if it had finished.
SAVES_WHEN_TOLD = f"""#!/bin/sh
trap 'trap "" TERM; sleep 0.5; echo state >saved; echo done; exit 0' TERM
{IDLE}
"""


@pytest.fixture
def new_walk(dettrain, tmp_path, worker):
    return lambda run: Walk(dettrain, tmp_path, worker("walker"), run)


@pytest.fixture
def walk(new_walk):
    return new_walk("run")


@pytest.fixture
def slurm(start_slurm):
    return start_slurm(nodes=2)


def submit(slurm, command, *flags):
    """With no flag of ours, and no signal handling."""
    return slurm.submit("-N2", *flags, f"--wrap=srun {' '.join(command)}")


def preempt(slurm):
    return slurm.submit("--partition=urgent", "-N2", "--exclusive", "--wrap=true")


def wait_for_end(slurm, job, timeout_s=TIMEOUT_S):
    def ended():
        fields = slurm.job(job)
        return fields["JobState"] not in ACTIVE_STATES and fields

    return wait_until(ended, f"job {job} to end", timeout_s)


def signal_all(process, number):
    """As Slurm does."""
    for pid in [*reversed(descendants(process.pid)), process.pid]:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue


@pytest.mark.parametrize("flags", [[], ["--trial", 1]])
def test_dettrain_stop_saves_at_one_step(shell, dettrain, walk, flags):
    process = shell.start(*walk.command(resources=TWO, hyperparameters={"save_every": 10**6}))
    walk.wait_for_steps(2)
    assert "has no trial 9" in dettrain.run("stop", "run", "--trial", 9, status=2).stderr
    dettrain.run("stop", "run", *flags)
    assert process.wait(75).stdout.count(f"ended at {walk.path()[-1].step}\n") == 2
    walk.assert_whole("stopped")
    assert "not running" in dettrain.run("stop", "run").stderr


def test_dettrain_stop_gives_up_on_a_leader_that_does_not_listen(shell, dettrain, walk):
    process = shell.start(*walk.command(timeouts={"node": "1s"}))
    walk.wait_for_steps(1)
    process.send_signal(signal.SIGSTOP)
    dettrain.run("stop", "run")
    assert "an earlier request" in dettrain.run("stop", "run", status=1).stderr
    process.send_signal(signal.SIGCONT)
    process.wait(75)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [signal_all, lambda process, n: process.send_signal(n)])
def test_a_program_below_a_shell_gets_to_save(shell, dettrain, tmp_path, send, number):
    shell.write("train", SAVES_WHEN_TOLD)
    config = {"command": "cd . && ./train; echo went on"}
    process = dettrain.start(dettrain.config(config), "-o", "run")
    process.wait_for_output("up")
    send(process, number)
    process.wait(75)
    assert (tmp_path / "saved").read_text() == "state\n"
    assert dettrain.status("run")["trials"][0]["state"] == "stopped"


def test_an_exit_code_of_0_after_a_stop_signal_is_no_success(shell, dettrain):
    config = {"command": [shell.write("train", SAVES_WHEN_TOLD)]}
    process = dettrain.start(dettrain.config(config), "-o", "run")
    process.wait_for_output("up")
    process.send_signal(signal.SIGTERM)
    assert "done" in process.wait(75).stdout
    [trial] = dettrain.status("run")["trials"]
    assert (trial["state"], trial["checkpoint"]) == ("stopped", None)


def test_the_newest_save_is_written_although_the_workers_die_first(shell, dettrain, worker):
    config = {
        "command": [worker("counter")],
        "hyperparameters": {"wait_at": 8, "padding": 32 << 20},
        "resources": TWO,
    }
    shell.write("hold", "")
    process = dettrain.start(dettrain.config(config), "-o", "run")
    process.wait_for_output("waiting", 2)
    workers = running(process.pid, "counter")
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    signal_all(process, signal.SIGTERM)
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    process.wait(75)
    assert dettrain.checkpoints("run", "--latest", "--verify")[0]["step"] == 7
    assert dettrain.status("run")["trials"][0]["restarts"] == 0


@pytest.mark.slow
def test_a_preempted_job_requeues_once_each_time_and_keeps_its_output(slurm, walk, tmp_path):
    job = submit(slurm, walk.command(hyperparameters={"save_every": 10**6}))
    attempt = 0
    for _ in range(2):
        attempt = walk.wait_for_steps(2, attempt)
        slurm.wait_for_job(preempt(slurm))
        slurm.release_requeued(job)
    walk.wait_for_steps(2, attempt)
    walk.finish()
    assert "attempt 3" in slurm.wait_for_job(job)
    assert slurm.job(job)["Restarts"] == "2"
    for start in range(2):
        output = (tmp_path / f"slurm-{job}.out.{start}").read_text()
        assert f"attempt {start + 1} rank 0" in output
    assert walk.repeated_steps() == 0
    walk.assert_whole()


def test_every_kind_of_stop_leaves_the_weights_of_an_unbroken_run(slurm, dettrain, tmp_path):
    endless = Endless(dettrain, tmp_path)
    job = submit(slurm, endless.command())
    stops = [
        lambda: slurm.wait_for_job(preempt(slurm)),
        lambda: slurm.run("scancel", "--signal=USR1", job),
        lambda: slurm.run("scontrol", "requeue", job),
    ]
    for start, stop in enumerate(stops):
        endless.wait_for_checkpoint()
        stop()
        slurm.release_requeued(job)
        assert "stopping: " in (tmp_path / f"slurm-{job}.out.{start}").read_text()
    endless.wait_for_checkpoint()
    slurm.run("scancel", job)
    assert wait_for_end(slurm, job)["Restarts"] == "3"
    assert dettrain.status("run")["trials"][0]["restarts"] == 0
    endless.assert_as_if_unbroken()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_to_one_task_stops_all_at_one_step(slurm, walk, number):
    job = slurm.start("srun", "-N2", *walk.command())
    walk.wait_for_steps(2)
    os.kill(running(slurm.cluster.hosts["n2"].pid, "dettrain")[0], number)
    assert job.wait(75).stdout.count(f"ended at {walk.path()[-1].step}\n") == 2
    assert job.stderr.count(f"stopping: {number.name} on n2") == 1
    walk.assert_whole("stopped")


@pytest.mark.slow
def test_the_shipped_script_requeues_on_a_warning_into_one_output_file(slurm, walk, tmp_path):
    script = SOURCE_DIR / "contrib/sbatch/run.sbatch"
    job = slurm.submit(script, *walk.command()[1:])
    attempt = walk.wait_for_steps(4)
    slurm.run("scancel", "--signal=USR1", job)
    slurm.release_requeued(job)
    walk.wait_for_steps(4, attempt)
    walk.finish()
    output = slurm.wait_for_job(job)
    assert "attempt 1 rank 0" in output
    assert output.count("is near its end; requeueing it") == 1
    assert len(list(tmp_path.glob("slurm-*"))) == 1
    walk.assert_whole()


def test_one_task_of_an_array_requeues_alone(slurm, new_walk, tmp_path):
    walks = [new_walk(f"run{index}") for index in range(2)]
    for walk in walks:
        walk.command()
    name = "run$SLURM_ARRAY_TASK_ID"
    array = slurm.submit("--array=0-1", f"--wrap=srun dettrain {name}.yaml -o {name}")
    for walk in walks:
        walk.wait_for_steps(1)
    # The last task's own job id is that of the whole array.
    slurm.run("scancel", "--signal=USR1", f"{array}_1")
    slurm.release_requeued(f"{array}_1")
    assert slurm.job(f"{array}_0")["Restarts"] == "0"
    assert walks[0].wait_for_steps(1) == 1
    assert "attempt 1" in (tmp_path / f"slurm-{array}_1.out.0").read_text()


def test_a_job_that_its_user_ends_is_not_revived(slurm, new_walk):
    ways = {
        "cancel": lambda job: slurm.run("scancel", job),
        "term": lambda job: slurm.run("scancel", "--signal=TERM", job),
        "stop": lambda job: slurm.run("dettrain", "stop", "stop"),
    }
    walks = {name: new_walk(name) for name in ways}
    jobs = {name: submit(slurm, walk.command()) for name, walk in walks.items()}
    for name, end in ways.items():
        walks[name].wait_for_steps(2)
        end(jobs[name])
        assert wait_for_end(slurm, jobs[name])["Restarts"] == "0"
        walks[name].assert_whole("stopped")


def test_nor_is_one_that_is_cancelled_while_it_saves_for_a_preemption(slurm, dettrain, tmp_path):
    command = f"trap 'echo saving; until [ -e saved ]; do sleep 0.05; done; exit' TERM; {IDLE}"
    dettrain.config({"command": command, "resume": "self"})
    job = submit(slurm, ["dettrain", "exp.yaml", "-o", "run"])
    wait_until(lambda: slurm.output(job).count("up\n") == 2, "the workers")
    preempt(slurm)
    wait_until(lambda: "saving" in slurm.output(job), "the save")
    slurm.run("scancel", job)
    (tmp_path / "saved").touch()
    fields = wait_for_end(slurm, job)
    assert (fields["JobState"], fields["Restarts"]) == ("CANCELLED", "0")


def test_a_job_is_not_requeued_if_that_would_harm_or_is_forbidden(slurm, dettrain, walk):
    dettrain.config({"command": IDLE})
    harmed = submit(slurm, ["dettrain", "exp.yaml"])
    forbidden = submit(slurm, walk.command(), "--no-requeue")
    wait_until(lambda: slurm.output(harmed).count("up\n") == 2, "the workers")
    walk.wait_for_steps(2)
    preempt(slurm)
    for job, advice in ((harmed, "resume: self"), (forbidden, "without --requeue")):
        output = slurm.wait_for_job(job, 75)
        assert "was preempted, and is not requeued" in output
        assert advice in output


def test_a_job_that_gains_nothing_does_not_requeue_for_ever(slurm, walk):
    job = submit(slurm, walk.command(hyperparameters={"save_every": 0}))
    attempt = 0
    for start in range(3):
        attempt = walk.wait_for_steps(2, attempt)
        slurm.run("scancel", "--signal=USR1", job)
        if start < 2:
            slurm.release_requeued(job)
    assert "gained no checkpoint" in slurm.wait_for_job(job, 75)
    assert slurm.job(job)["Restarts"] == "2"


@pytest.mark.slow
def test_jobs_stop_before_their_time_limit_and_requeue(slurm, dettrain, new_walk, tmp_path):
    """Side by side, since Slurm's shortest limit is a minute."""
    walk = new_walk("library")
    dettrain.config({"command": IDLE, "resume": "self"}, "other.yaml")
    jobs = [
        submit(slurm, walk.command(), "--time=1"),
        submit(slurm, ["dettrain", "other.yaml"], "--time=1"),
    ]
    raised = new_walk("raised")
    longer = submit(slurm, raised.command(), "--time=1")
    attempt = walk.wait_for_steps(2)
    raised.wait_for_steps(2)
    slurm.cluster.head.administer(f"scontrol update JobId={longer} TimeLimit=60")

    for job in jobs:
        wait_until(lambda job=job: slurm.job(job)["Restarts"] == "1", "a requeue", 60 + TIMEOUT_S)
        assert "the job's time limit is near" in slurm.output(job)
        assert "DUE TO TIME LIMIT" not in slurm.output(job)
    slurm.release_requeued(jobs[0])
    walk.wait_for_steps(2, attempt)
    walk.finish()
    slurm.wait_for_job(jobs[0])
    slurm.wait_for_job(longer)
    assert slurm.job(longer)["Restarts"] == "0"
    assert walk.repeated_steps() == 0
    walk.assert_whole()


@pytest.mark.slow
def test_a_job_whose_limit_is_cut_requeues_on_slurms_own_signal(slurm, walk):
    job = submit(slurm, walk.command())
    attempt = walk.wait_for_steps(2)
    wait_until(lambda: len(walk.path()) > 500, "long after the run has asked for its limit")
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")
    wait_until(lambda: slurm.job(job)["Restarts"] == "1", "a requeue", 90 + TIMEOUT_S)
    assert "reached its time limit; requeueing it" in slurm.output(job)
    slurm.release_requeued(job)
    walk.wait_for_steps(2, attempt)
    walk.finish()
    slurm.wait_for_job(job)
    assert walk.repeated_steps() == 0
    walk.assert_whole()
