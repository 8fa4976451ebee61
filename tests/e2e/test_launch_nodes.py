"""dettrain launch on several nodes: which agents belong together, and in what order."""

import json
import signal

import pytest

from support.places import PLACE, assert_reduced, hosts
from support.slurm import both_rendezvous
from support.waiting import wait_until

LAUNCH = ("dettrain", "launch", "--no-python")
SAY_PLACE = ("sh", "-c", "echo $0 is $GROUP_RANK $RANK/$WORLD_SIZE")
HOLD = ("sh", "-c", "echo size $WORLD_SIZE; until [ -e release ]; do sleep 0.05; done")


@pytest.fixture
def slurm(start_slurm):
    return start_slurm(nodes=2)


def wait_for_leader(directory):
    """Returns its process id, once it has offered to lead."""
    offers = wait_until(lambda: list(directory.glob("runs/.dettrain-meet-*.0")), "a leader")
    return json.loads(offers[0].read_text())["pid"]


@both_rendezvous
def test_under_slurm_no_flag_is_needed_and_useless_ones_are_named_once(slurm, tmp_path, mpi):
    useless = ("--monitor-interval=5", "--rdzv-conf=is_host=1", "--numa-binding=node")
    job = slurm.run("srun", "-N2", mpi, *LAUNCH, *useless, "--nproc-per-node=2", PLACE)
    assert hosts(job.stdout) == ["n1", "n1", "n2", "n2"]
    for name in ("--monitor-interval", "is_host of --rdzv-conf", "--numa-binding"):
        assert job.stderr.count(f"{name} has no meaning here") == 1
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_a_mistake_is_named_once(slurm):
    job = slurm.run("srun", "-N2", *LAUNCH, "--tee=9", PLACE, status=2)
    assert job.stderr.count("--tee is '9'") == 1


def test_a_node_that_lacks_something_says_so_and_ends_the_others(slurm):
    command = "[ $SLURM_PROCID = 1 ] || export CUDA_VISIBLE_DEVICES=0; exec $0 $@"
    job = slurm.run(
        "srun", "-N2", "sh", "-c", command, *LAUNCH, "--nproc-per-node=gpu", PLACE, status=2
    )
    assert "task 1: --nproc-per-node is gpu, but this task has no GPU" in job.stderr


def test_old_batch_scripts_work(slurm, shell, worker):
    launch = "dettrain launch --nnodes 2 --nproc_per_node 2 --no_python"
    program = f"{PLACE} {worker('allreduce')}"
    static = f"{launch} --master_addr n1 --master_port 29500 --node_rank"
    lines = [
        f"srun {launch} --rdzv_backend c10d --rdzv_id $RANDOM --rdzv_endpoint n1i:29500 {program}",
        f"srun {launch} --rdzv_backend etcd --rdzv_id 7 --rdzv_endpoint head:2379 {program}",
        f"srun bash -c '{static} $SLURM_NODEID {program}'",
        # The batch script's shell expands this one to 0 for both.
        f"srun {static} $SLURM_NODEID {program}",
        f"srun --ntasks-per-node=2 -n4 {launch} {program}",
        f"srun -N1 -n1 -wn2 {static} 1 {program} & {static} 0 {program}; wait $!",
        f"srun -N1 -n1 -wn1 {launch} {program} & srun -N1 -n1 -wn2 {launch} {program}; wait $!",
    ]
    body = "".join(f"{line}\necho next\n" for line in lines)
    script = shell.write("job.sh", f"#!/bin/bash -e\n{body}")
    outputs = slurm.wait_for_job(slurm.submit("-N2", "--exclusive", script))
    for output in outputs.split("next\n")[: len(lines)]:
        assert sorted(hosts(output)) == ["n1", "n1", "n2", "n2"]
        assert_reduced(output, 4)


def test_node_ranks_decide_the_order(slurm):
    command = f"dettrain launch --nnodes 2 --node-rank $((1 - SLURM_PROCID)) --no-python {PLACE}"
    job = slurm.run("srun", "-N2", "--mpi=pmix", "sh", "-c", command)
    assert hosts(job.stdout) == ["n2", "n1"]


@pytest.mark.parametrize("flag", ["--standalone", "--nnodes=1"])
def test_tasks_can_run_alone(slurm, flag):
    job = slurm.run("srun", "-N2", *LAUNCH, flag, "printenv", "WORLD_SIZE")
    assert job.stdout == "1\n1\n"
    assert job.stderr.count("a copy of its own") == 1


def test_nodes_on_one_host_keep_their_own_sizes_and_arguments(shell, tmp_path):
    first, second = (
        shell.start(
            *LAUNCH, "--nnodes=2", "--node-rank", rank, "--nproc-per-node", size, *SAY_PLACE, name
        )
        for name, rank, size in (("b", 1, 2), ("a", 0, 1))
    )
    assert "a is 0 0/3" in second.wait().stdout
    assert "b is 1 1/3" in first.wait().stdout
    assert "b is 1 2/3" in first.stdout
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_the_id_and_port_keep_launches_apart(shell):
    launches = {"a": ("x", 1), "b": ("y", 1), "c": ("x", 2)}
    nodes = [
        shell.start(
            *(*LAUNCH, "--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-id={run_id}"),
            *(f"--rdzv-endpoint=localhost:{port}", "sh", "-c", f"echo {name} $MASTER_PORT"),
        )
        for _ in range(2)
        for name, (run_id, port) in launches.items()
    ]
    assert len({node.wait().stdout.partition("] ")[2] for node in nodes}) == len(launches)


def test_a_started_launch_frees_its_endpoint(shell, tmp_path):
    flags = ("--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost")
    earlier = [shell.start(*LAUNCH, *flags, *HOLD) for _ in range(2)]
    for node in earlier:
        node.wait_for_output("size 2")
    for node in [shell.start(*LAUNCH, *flags, "true") for _ in range(2)]:
        node.wait()
    (tmp_path / "release").touch()
    for node in earlier:
        node.wait()


def test_two_slurm_jobs_with_one_endpoint_and_id_do_not_mix(slurm, shell, tmp_path):
    flags = "--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=head --rdzv-id=1"
    step = f"srun -N1 -n1 dettrain launch {flags} --no-python sh -c 'echo $0 $MASTER_PORT' port"
    late = "until [ -e release ]; do sleep 0.05; done"
    script = shell.write("job.sh", f"#!/bin/sh\n{step} &\necho up\n{late}\n{step} && wait $!\n")
    jobs = [slurm.submit("-N2", script) for _ in range(2)]
    wait_for_leader(tmp_path)
    wait_until(lambda: all("up" in slurm.output(job) for job in jobs), "both jobs")
    (tmp_path / "release").touch()
    for job in jobs:
        lines = slurm.wait_for_job(job).splitlines()
        ports = [line.split()[-1] for line in lines if "] port " in line]
        assert len(ports) == 2
        assert ports[0] == ports[1]


def test_a_node_rank_cannot_be_used_twice(shell, tmp_path):
    command = (*LAUNCH, "--nnodes=2", "--node-rank=0", "true")
    first = shell.start(*command)
    wait_for_leader(tmp_path)
    second = shell.run(*command, status=2)
    assert f"node rank 0 is already taken by process {first.pid}" in second.stderr


def test_what_a_killed_node_left_is_passed_over(slurm, tmp_path):
    command = (*LAUNCH, "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400", PLACE)
    slurm.start(*command, host="head")
    slurm.cluster.head.administer(f"kill -KILL {wait_for_leader(tmp_path)}")
    nodes = [slurm.start(*command, host=host) for host in ("n1", "n2")]
    assert sorted(hosts("".join(node.wait().stdout for node in nodes))) == ["n1", "n2"]


@pytest.mark.parametrize("address", ["N1.example", "10.42.0.1"])
def test_node_zero_may_call_itself_localhost(slurm, address):
    static = (*LAUNCH, "--nnodes=2", "--master-addr")
    nodes = [
        slurm.start(*static, "localhost", "--node-rank=0", PLACE, host="n1"),
        slurm.start(*static, address, "--node-rank=1", PLACE, host="n2"),
    ]
    assert hosts("".join(node.wait().stdout for node in nodes)) == ["n1", "n2"]


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_nodes_that_share_no_directory_say_so(slurm, backend):
    flags = ("--nnodes=2", "--rdzv-backend", backend, "--rdzv-endpoint=n1", "--rdzv-conf=timeout=1")
    nodes = [
        slurm.start(*LAUNCH, *flags, "-o/tmp/run", "--node-rank", rank, PLACE, host=f"n{rank + 1}")
        for rank in range(2)
    ]
    for node in nodes:
        assert "/tmp/run is not shared between the nodes" in node.wait(1).stderr


def test_an_elastic_launch_starts_with_fewer_nodes_and_grows(shell, tmp_path):
    flags = ("--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-conf=last_call_timeout=0")
    first = shell.start(*LAUNCH, *flags, *HOLD)
    first.wait_for_output("size 1")
    second = shell.start(*LAUNCH, *flags, *HOLD)
    for node in (first, second):
        node.wait_for_output("size 2")
    (tmp_path / "release").touch()
    for node in (first, second):
        node.wait()


def test_the_first_node_of_an_elastic_launch_can_be_replaced(shell, tmp_path):
    command = (*LAUNCH, "--nnodes=1:2", "--rdzv-backend=c10d", "--max-restarts=3", *HOLD)
    first = shell.start(*command)
    wait_for_leader(tmp_path)
    second = shell.start(*command)
    second.wait_for_output("size 2")
    (seat,) = tmp_path.glob("runs/.dettrain-meet-*.seat0")
    wait_until(lambda: "dir" in json.loads(seat.read_text()), "the seat to name the run")

    first.send_signal(signal.SIGKILL)
    second.wait_for_output("size 1")
    third = shell.start(*command)
    third.wait_for_output("size 2")
    (tmp_path / "release").touch()
    for node in (second, third):
        node.wait()


def test_a_replacement_that_comes_before_the_takeover_starts_no_second_run(shell, tmp_path):
    command = (*LAUNCH, "--nnodes=1:2", "--rdzv-backend=c10d", "--max-restarts=3")
    first = shell.start(*command, *HOLD)
    wait_for_leader(tmp_path)
    second = shell.start(*command, *HOLD)
    second.wait_for_output("size 2")
    (seat,) = tmp_path.glob("runs/.dettrain-meet-*.seat0")
    wait_until(lambda: "dir" in json.loads(seat.read_text()), "the seat to name the run")

    second.send_signal(signal.SIGSTOP)
    first.send_signal(signal.SIGKILL)
    first.wait(None)
    hasty = shell.run(*command, "--rdzv-conf=timeout=0.2,last_call_timeout=0", "true", status=1)
    assert "has lost its leader, but not all its nodes" in hasty.stderr
    third = shell.start(*command, *HOLD)
    second.send_signal(signal.SIGCONT)
    third.wait_for_output("size 2")
    (tmp_path / "release").touch()
    for node in (second, third):
        node.wait()
    assert len(list((tmp_path / "runs").glob("[!.]*"))) == 1


def test_a_requeued_job_runs_its_script_again(slurm, shell):
    script = "echo incarnation ${SLURM_RESTART_COUNT:=0}; [ $SLURM_RESTART_COUNT = 1 ] || sleep inf"
    batch = shell.write("job.sh", f"#!/bin/sh\nsrun dettrain launch --no-python sh -c '{script}'\n")
    job = slurm.submit("-N2", "--requeue", batch)
    wait_until(lambda: slurm.output(job).count("incarnation 0") == 2, "both workers")
    slurm.run("scontrol", "requeue", job)
    slurm.release_requeued(job)
    assert slurm.wait_for_job(job).count("incarnation 1") == 2
