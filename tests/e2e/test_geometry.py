"""Slots, cores and GPUs come from the allocation, and a wasteful one gets advice."""

import os
import re

import pytest

from support.places import PLACE, hosts, world

CORES = sorted(os.sched_getaffinity(0))[:2]
two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


@pytest.fixture(autouse=True)
def experiment(dettrain):
    dettrain.config({"command": [PLACE]})


def on_cores(cores):
    return ("taskset", "--cpu-list", ",".join(map(str, cores)))


def gpus_taken(output):
    return " ".join(f"{place.host}:{place.gpu}" for place in world(output))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("--gpus-per-node=2", "n1:0 n1:1 n2:0 n2:1"),
        ("--gres=gpu:1", "n1:0 n2:0"),
        ("--gpus=3", "n1:0 n1:1 n2:0"),
        ("--ntasks-per-node=2 --gpus-per-task=1", "n1:0 n1:1 n2:0 n2:1"),
        # Here the tasks of a node see the same GPUs.
        ("--ntasks-per-node=2 --gpus-per-node=2", "n1:0 n1:1 n2:0 n2:1"),
        ("--ntasks-per-node=2 --gpus-per-node=2 --mpi=pmix", "n1:0 n1:1 n2:0 n2:1"),
        ("--ntasks-per-node=3 --gpus-per-node=2", "n1:0 n1:1 n2:0 n2:1"),
    ],
)
def test_each_allocated_gpu_gets_one_worker(slurm, request_, expected):
    job = slurm.run("srun", "-N2", *request_.split(), "dettrain", "exp.yaml")
    assert gpus_taken(job.stdout) == expected


def test_gpus_that_were_not_allocated_are_left_alone(slurm):
    neighbour = slurm.start("srun", "-wn1", "--gpus=1", "sh", "-c", "echo up; sleep inf")
    neighbour.wait_for_output("up")
    job = slurm.run("srun", "-wn1", "--gpus=1", "dettrain", "exp.yaml")
    assert [place.gpus for place in world(job.stdout)] == [["1"]]


@pytest.mark.parametrize("visible", ["4,5", "5,2,3", "GPU-a,GPU-b", "MIG-GPU-a/1/0"])
def test_gpu_names_are_opaque(dettrain, visible):
    run = dettrain.run("exp.yaml", env={"CUDA_VISIBLE_DEVICES": visible})
    assert [place.gpu for place in world(run.stdout)] == visible.split(",")


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_no_gpus_means_one_slot(dettrain, visible):
    run = dettrain.run("exp.yaml", env={"CUDA_VISIBLE_DEVICES": visible})
    assert len(world(run.stdout)) == 1
    assert "(0 GPUs, " in run.stderr


def test_tasks_with_overlapping_gpu_masks_form_one_world(start_slurm):
    slurm = start_slurm(nodes=1, gpus=4)
    srun = ("srun", "-n4", "--gpus=4", "--gpu-bind=mask_gpu:0x3,0x3,0xc,0xc")
    assert gpus_taken(slurm.run(*srun, "dettrain", "exp.yaml").stdout) == "n1:0 n1:1 n1:2 n1:3"


def test_slots_per_node_counts_by_node_not_by_task(slurm):
    srun = ("srun", "-N2", "--ntasks-per-node=2")
    job = slurm.run(*srun, "dettrain", "exp.yaml", "--set", "resources.slots_per_node=3")
    assert hosts(job.stdout) == ["n1"] * 3 + ["n2"] * 3


@two_cores
def test_workers_stay_inside_the_affinity_mask(shell):
    slots = ("--set", "resources.slots_per_node=2")
    run = shell.run(*on_cores(CORES[1:]), "dettrain", "exp.yaml", *slots)
    assert [place.cores for place in world(run.stdout)] == [{CORES[1]}] * 2


@two_cores
def test_slots_divide_the_cores(shell):
    run = shell.run(*on_cores(CORES), "dettrain", "exp.yaml", "--set", "resources.slots_per_node=2")
    assert [place.cores for place in world(run.stdout)] == [{core} for core in CORES]


@two_cores
def test_tasks_with_the_same_mask_divide_the_cores(slurm):
    job = slurm.run("srun", "-N2", "--ntasks-per-node=2", *on_cores(CORES), "dettrain", "exp.yaml")
    assert [place.cores for place in world(job.stdout)] == [{core} for core in CORES] * 2


def test_the_geometry_is_printed_once(slurm):
    srun = ("srun", "-N2", "--ntasks-per-node=2", "--gpus-per-node=2")
    job = slurm.run(*srun, "dettrain", "exp.yaml")
    assert job.stderr.count("2 nodes, 4 tasks, 4 slots (4 GPUs, ") == 1


def corrected_command(output):
    commands = re.findall(r"^ +((?:srun|mpirun) .*)$", output, re.MULTILINE)
    assert len(commands) == 1, output
    return commands[0]


@two_cores
def test_one_cpu_for_several_gpus_gets_a_command_that_is_right(start_slurm):
    slurm = start_slurm(nodes=2, cpus=os.cpu_count(), slurm_conf=["TaskPlugin=task/affinity"])
    starved = slurm.run("srun", "-N2", "--gpus-per-node=2", "dettrain", "exp.yaml")
    assert "1 CPU for 2 GPUs" in starved.stderr

    slurm.wait_until_idle()
    corrected = slurm.run("sh", "-c", corrected_command(starved.stderr))
    assert gpus_taken(corrected.stdout) == "n1:0 n1:1 n2:0 n2:1"
    assert "srun" not in corrected.stderr


@two_cores
def test_a_corrected_command_keeps_the_number_of_slots(slurm):
    srun = ("srun", "-N2", "--ntasks-per-node=2")
    starved = slurm.run(*srun, *on_cores(CORES[:1]), "dettrain", "exp.yaml")
    slurm.wait_until_idle()
    corrected = slurm.run("sh", "-c", corrected_command(starved.stderr))
    assert hosts(corrected.stdout) == ["n1", "n1", "n2", "n2"]


def test_a_batch_script_without_srun_gets_a_command_that_is_right(slurm):
    sizes = ("-N2", "--gpus-per-node=2")
    alone = slurm.wait_for_job(slurm.submit(*sizes, "--wrap=dettrain exp.yaml"))
    assert gpus_taken(alone) == "n1:0 n1:1"

    corrected = slurm.wait_for_job(slurm.submit(*sizes, f"--wrap={corrected_command(alone)}"))
    assert gpus_taken(corrected) == "n1:0 n1:1 n2:0 n2:1"


def test_tasks_that_were_given_none_of_the_jobs_gpus_get_a_command_that_is_right(slurm):
    sizes = ("-N2", "--exclusive")
    without = slurm.wait_for_job(slurm.submit(*sizes, "--wrap=srun dettrain exp.yaml"))
    assert [place.gpus for place in world(without)] == [[], []]

    corrected = slurm.wait_for_job(slurm.submit(*sizes, f"--wrap={corrected_command(without)}"))
    assert gpus_taken(corrected) == "n1:0 n1:1 n2:0 n2:1"


@two_cores
def test_a_rank_that_mpirun_pinned_gets_a_command_that_is_right(shell):
    slots = ("--set", "resources.slots_per_node=2")
    pinned = shell.run("mpirun", "-n", 1, "--bind-to", "hwthread", "dettrain", "exp.yaml", *slots)
    first, second = world(shell.run("sh", "-c", corrected_command(pinned.stderr)).stdout)
    assert first.cores.isdisjoint(second.cores)
