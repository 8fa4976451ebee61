"""Agents, nodes and leaders that die, pause, are cut off, join and come back."""

import os
import re
import signal
import sys

import pytest

from support.build import SOURCE_DIR
from support.endless import Endless
from support.processes import descendants, is_alive, running
from support.waiting import wait_until
from support.walk import Walk

SRUN = ("srun", "--no-kill", "--kill-on-bad-exit=0", "--wait=0")
SOON = {"node": "4s"}
NEVER = {"node": "1h"}
ELASTIC = {"min_slots": 1, "slots_per_node": 1}

# The forks of one head share its hash seed.
NEW_RANK = """
import os, signal, tool
print(f"head {abs(hash('seed'))}: rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']}")
signal.pause()
"""


@pytest.fixture
def walk(dettrain, tmp_path, worker):
    return Walk(dettrain, tmp_path, worker("walker"), "run")


def agent_on(slurm, node):
    return running(slurm.cluster.hosts[node].pid, "dettrain")[0]


def start_with_guests(shell, walk, guests, **config):
    """An elastic run on this machine. Returns its agents, the leader first."""
    agents = [shell.start(*walk.command(resources=ELASTIC, **config))]
    walk.wait_for_steps(1)
    for _ in range(guests):
        agents.append(shell.start("dettrain", "join", "run"))
        walk.wait_for_steps(len(agents))
    return agents


def test_a_trial_grows_and_shrinks_without_repeating_a_step(shell, walk):
    leader, first, second = start_with_guests(shell, walk, 2, max_restarts=0)
    first.send_signal(signal.SIGTERM)
    first.wait(75)
    walk.wait_for_steps(2)
    walk.finish()
    leader.wait()
    second.wait()
    assert walk.repeated_steps() == 0
    walk.assert_whole()


def test_closed_links_are_noticed_at_once_and_cost_no_restart(shell, walk):
    agents = start_with_guests(shell, walk, 3, max_restarts=0, timeouts=NEVER)
    for victim in (2, 0, 0):
        agents.pop(victim).send_signal(signal.SIGKILL)
        walk.wait_for_steps(len(agents))
    walk.finish()
    agents[0].wait()
    assert walk.trial()["restarts"] == 0
    walk.assert_whole()


@pytest.mark.parametrize(("head", "heads"), [("", 1), ("RANK = os.environ['RANK']", 2)])
def test_a_new_rank_is_warm_unless_the_imports_read_the_old_one(dettrain, shell, head, heads):
    shell.write("tool.py", f"import os\n{head}\n")
    shell.write("train.py", NEW_RANK)
    config = {"command": [sys.executable, "train.py"], "resume": "self", "resources": ELASTIC}
    leader = dettrain.start(dettrain.config(config), "-o", "run")
    leader.wait_for_output("rank 0 of 1")
    guest = dettrain.start("join", "run")
    guest.wait_for_output("rank 1 of 2")
    leader.send_signal(signal.SIGKILL)
    guest.wait_for_output("rank 0 of 1")
    assert len(set(re.findall(r"head (\d+)", guest.stdout))) == heads
    assert ("RANK has changed" in guest.stderr) == (heads == 2)


def test_a_leader_that_was_paused_changes_nothing_and_joins_again(shell, walk, tmp_path):
    old, new = start_with_guests(shell, walk, 1, timeouts=SOON)
    [paused_rank, _] = walk.walkers(walk.wait_for_steps(2), 2)
    old.send_signal(signal.SIGSTOP)
    walk.wait_for_steps(1)
    assert not is_alive(paused_rank.pid)
    assert "takes over as the leader" in new.stderr

    old.send_signal(signal.SIGCONT)
    walk.wait_for_steps(2)
    assert "no longer leads" in old.stderr
    walk.finish()
    assert "completed" in new.wait().stderr
    assert "completed" not in old.wait().stderr
    walk.assert_whole()


@pytest.mark.slow
def test_a_job_that_is_suspended_as_a_whole_loses_nobody(shell, walk):
    agents = start_with_guests(shell, walk, 1, timeouts=SOON)
    attempt = walk.wait_for_steps(2)
    everything = [pid for agent in agents for pid in [agent.pid, *descendants(agent.pid)]]
    for pid in everything:
        os.kill(pid, signal.SIGSTOP)
    shell.run("sleep", 5)  # past every limit that timeouts.node sets
    for pid in everything:
        os.kill(pid, signal.SIGCONT)
    assert walk.wait_for_steps(2) == attempt
    walk.finish()
    assert "lost" not in agents[0].wait().stderr
    walk.assert_whole()


def test_a_trial_that_cannot_shrink_stops_with_its_state_saved(shell, walk, slurm):
    job = slurm.start(*SRUN, "-N2", *walk.command(timeouts=NEVER))
    walk.wait_for_steps(2)
    os.kill(agent_on(slurm, "n1"), signal.SIGKILL)
    assert "needs 2 slots, and has 1 left" in job.wait(None).stderr
    assert "Exited with exit code 75" in job.stderr
    walk.finish()
    assert "continues from step" in slurm.run("srun", "-N2", *walk.command()).stderr
    walk.assert_whole()


def test_only_a_live_run_can_be_joined(dettrain):
    dettrain.run(dettrain.config({"command": "true"}), "-o", "run")
    assert "is not running" in dettrain.run("join", "run", status=2).stderr


def test_every_kind_of_death_leaves_the_weights_of_an_unbroken_run(start_slurm, dettrain, tmp_path):
    slurm = start_slurm(nodes=5)
    endless = Endless(dettrain, tmp_path)
    command = endless.command(resources={"slots_per_trial": 2}, timeouts=SOON, max_restarts=1)
    job = slurm.start(*SRUN, "-N5", "--mpi=pmix", *command)

    def workers_on(node):
        return running(slurm.cluster.hosts[node].pid, "dettrain-mlp")

    def wait_for_training(*nodes):
        wait_until(lambda: all(map(workers_on, nodes)), f"workers on {nodes}")
        endless.wait_for_checkpoint()

    wait_for_training("n1", "n2")
    os.kill(workers_on("n2")[0], signal.SIGKILL)
    job.wait_for_output("trial 1 restarts")
    wait_for_training("n1", "n2")
    os.kill(agent_on(slurm, "n2"), signal.SIGKILL)
    wait_for_training("n1", "n3")
    slurm.cluster.kill_node("n3")
    wait_for_training("n1", "n4")
    slurm.cluster.kill_node("n1")
    wait_for_training("n4", "n5")
    assert dettrain.status("run")["leader"] in ("n4", "n5")
    slurm.run("dettrain", "stop", "run")
    job.wait_for_output("stopped: asked by dettrain stop")

    assert dettrain.status("run")["trials"][0]["restarts"] == 1
    endless.assert_as_if_unbroken()


def test_a_trial_off_the_leaders_node_runs_on_through_its_death(slurm, walk, worker):
    faulty = f"[ $(hostname) != n1 ] || {{ echo Xid 79; exit 1; }}; exec {worker('walker')}"
    command = walk.command(
        command=faulty,
        resume="self",
        log_policies=[{"name": "bus", "pattern": r"Xid \d+", "action": "exclude_node"}],
        resources={"slots_per_trial": 2},
        timeouts=SOON,
    )
    job = slurm.start(*SRUN, "-N3", *command)
    attempt = walk.wait_for_steps(2)
    assert "trial 1 will avoid n1" in job.stderr
    assert [walker.host for walker in walk.walkers(attempt, 2)] == ["n2", "n3"]

    slurm.cluster.kill_node("n1")
    job.wait_for_output("lost task 0 on n1")
    assert walk.wait_for_steps(2) == attempt
    walk.finish()
    job.wait_for_output("completed")
    assert walk.path()[-1].attempt == attempt
    walk.assert_whole()


@pytest.mark.parametrize("victim", ["n1", pytest.param("n3", marks=pytest.mark.slow)])
def test_a_node_that_is_cut_off_ends_its_workers_and_comes_back(start_slurm, walk, victim):
    slurm = start_slurm(nodes=3)
    job = slurm.start(*SRUN, "-N3", *walk.command(resources=ELASTIC, timeouts=SOON))
    attempt = walk.wait_for_steps(3)
    slurm.cluster.cut_off(victim)
    # The side that holds the journal goes on, however small.
    walk.wait_for_steps(1 if victim == "n1" else 2, attempt)
    assert walk.status()["leader"] == "n1"
    slurm.cluster.reconnect(victim)
    walk.wait_for_steps(3)
    walk.finish()
    assert "is back" in job.wait().stderr
    assert walk.trial()["restarts"] == 0
    walk.assert_whole()


def test_a_joined_job_adds_its_nodes_until_it_ends(slurm, walk, shell):
    script = SOURCE_DIR / "contrib/sbatch/elastic.sbatch"
    sizes = ("--nodes=2", "--gpus-per-node=1")
    main = slurm.submit(*sizes, script, *walk.command(resources={"min_slots": 1})[1:])
    walk.wait_for_steps(2)
    guest = slurm.submit(*sizes, script, "join", "run")
    attempt = walk.wait_for_steps(4)
    assert [walker.host for walker in walk.walkers(attempt, 4)] == ["n1", "n2", "n3", "n4"]

    slurm.run("scancel", guest)
    walk.wait_for_steps(2, attempt)
    walk.finish()
    slurm.wait_for_job(main)
    assert slurm.job(guest)["Restarts"] == "0"
    assert walk.repeated_steps() == 0
    walk.assert_whole()


@pytest.mark.slow
def test_a_rebooted_node_joins_again(start_slurm, walk):
    slurm = start_slurm(nodes=2)
    job = slurm.start(*SRUN, "-N2", *walk.command(resources=ELASTIC, timeouts=SOON))
    walk.wait_for_steps(2)
    slurm.cluster.kill_node("n2")
    walk.wait_for_steps(1)
    # As Slurm would after SlurmdTimeout. A node that is back before then ends the whole step.
    slurm.cluster.head.administer("scontrol update NodeName=n2 State=DOWN Reason=silent")
    slurm.cluster.boot_node("n2")
    slurm.cluster.head.administer("scontrol update NodeName=n2 State=RESUME || true")
    guest = slurm.start("srun", "-w", "n2", "dettrain", "join", "run")
    walk.wait_for_steps(2)
    walk.finish()
    guest.wait()
    job.wait_for_output("completed")
    walk.assert_whole()


def test_launch_goes_on_between_its_least_and_most_nodes(start_slurm, dettrain, tmp_path):
    slurm = start_slurm(nodes=3)
    program = "echo size $WORLD_SIZE; until [ -e finish ]; do sleep 0.05; done"
    flags = ("--nnodes=2:3", "--nproc-per-node=2", "--rdzv-conf=last_call_timeout=1", "-o", "run")
    meeting = ("--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--rdzv-id=7")
    launch = ("dettrain", "launch", *flags, *meeting, "--no-python", "sh", "-c", program)
    nodes = {node: slurm.start(*launch, host=node) for node in ("n1", "n2")}
    nodes["n2"].wait_for_output("size 4\n", 2)
    nodes["n3"] = slurm.start(*launch, host="n3")
    for node in nodes.values():
        node.wait_for_output("size 6\n", 2)

    leader = dettrain.status("run")["leader"]
    os.kill(running(nodes[leader].pid, "dettrain")[0], signal.SIGKILL)
    nodes["n3"].wait_for_output("size 4\n", 2)
    nodes[leader] = slurm.start("dettrain", "join", "run", host=leader)
    nodes[leader].wait_for_output("size 6\n", 2)
    (tmp_path / "finish").touch()
    for node in nodes.values():
        node.wait()
    assert dettrain.status("run")["trials"][0]["restarts"] == 0


@pytest.mark.parametrize("leaders_lost", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_outlives_its_batch_host_and_frees_the_job(start_slurm, walk, worker, leaders_lost):
    slurm = start_slurm(nodes=3, slurm_conf=["SlurmdTimeout=5"])
    # Far more than the buffers on the way to the dead srun hold.
    chatty = f"[ $WORLD_SIZE != 2 ] || seq 2000000; exec {worker('walker')}"
    command = walk.command(command=chatty, resources=ELASTIC, timeouts=SOON)
    script = SOURCE_DIR / "contrib/sbatch/run.sbatch"
    job = slurm.submit("--nodes=3", "--gpus-per-node=1", script, *command[1:])
    walk.wait_for_steps(3)
    slurm.cluster.kill_node(slurm.job(job)["BatchHost"])
    walk.wait_for_steps(2)
    if leaders_lost == 2:
        os.kill(agent_on(slurm, walk.status()["leader"]), signal.SIGKILL)
        walk.wait_for_steps(1)
        wait_until(lambda: "down" in slurm.cluster.head.administer("sinfo"), "Slurm to notice")
    walk.finish()
    wait_until(lambda: slurm.job(job)["JobState"] != "RUNNING", "the job to be released")
    assert slurm.job(job)["Restarts"] == "0"
    walk.assert_whole()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-kill"]], ids=["by Slurm", "by dettrain"])
def test_a_job_that_needs_its_dead_node_is_requeued(start_slurm, walk, flags):
    slurm = start_slurm(nodes=3, slurm_conf=["KillWait=1"])
    command = walk.command(timeouts=SOON if flags else NEVER)
    job = slurm.submit("-N2", *flags, f"--wrap=srun {' '.join([*flags, *command])}")
    attempt = walk.wait_for_steps(2)
    slurm.cluster.kill_node("n2")
    if flags:
        wait_until(lambda: slurm.job(job)["Restarts"] == "1", "the requeue")
    slurm.cluster.head.administer("scontrol update NodeName=n2 State=DOWN Reason=silent")
    slurm.release_requeued(job)
    walk.wait_for_steps(2, attempt)
    walk.finish()
    assert "continues from step" in slurm.wait_for_job(job)
    assert slurm.job(job)["Restarts"] == "1"
    walk.assert_whole()
