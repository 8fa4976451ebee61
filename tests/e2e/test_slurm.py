"""The main job on Slurm, and how starts, jobs and run directories belong together."""

import pytest

from support.build import SOURCE_DIR
from support.places import PLACE, hosts
from support.slurm import both_rendezvous
from support.waiting import wait_until

UNTIL_RELEASED = "echo started; until [ -e release ]; do sleep 0.05; done"


def runs(directory):
    return sorted((directory / "runs").glob("[!.]*"))


@both_rendezvous
def test_four_nodes_learn_fashion_mnist(slurm, dettrain, mpi):
    example = SOURCE_DIR / "contrib/examples/fashion-mnist.yaml"
    # Larger batches mean fewer reductions over TCP, which take most of the time here.
    changes = [
        "--set=hyperparameters.global_batch_size=512",
        "--set=hyperparameters.learning_rate=2e-3",
        "--set=reproducibility.experiment_seed=1",
    ]
    slurm.run("srun", "-N4", mpi, "dettrain", example, "-o", "run", *changes, timeout_s=600)
    assert dettrain.status("run")["state"] == "completed"
    epochs = dettrain.metrics("run", "validation")
    assert len(epochs) == 3
    assert epochs[-1]["metrics"]["accuracy"] >= 0.85


def test_the_shipped_batch_script_runs_an_experiment(slurm, dettrain):
    dettrain.config({"command": [PLACE]})
    job = slurm.submit(SOURCE_DIR / "contrib/sbatch/run.sbatch", "exp.yaml", "-o", "my run")
    assert hosts(slurm.wait_for_job(job)) == ["n1", "n1", "n2", "n2"]
    assert dettrain.status("my run")["state"] == "completed"


@pytest.mark.parametrize("launcher", ["srun", "srun --mpi=pmix", "mpirun"])
def test_a_config_error_is_printed_once(slurm, dettrain, tmp_path, launcher):
    dettrain.config("command: hostname\nmax_restart: 3\n")
    allocation = ("salloc", "-N2", "--ntasks-per-node=2")
    job = slurm.run(*allocation, *launcher.split(), "dettrain", "exp.yaml", status=2)
    assert job.stderr.count("exp.yaml:2") == 1
    assert "max_restarts" in job.stderr
    assert runs(tmp_path) == []


@pytest.mark.parametrize(
    "script",
    [
        "srun dettrain exp.yaml && srun dettrain exp.yaml",
        "srun sh -c 'dettrain exp.yaml && dettrain exp.yaml'",
        "srun --mpi=pmix sh -c 'dettrain exp.yaml && dettrain exp.yaml'",
        "mpirun dettrain exp.yaml && mpirun dettrain exp.yaml",
        "dettrain exp.yaml && dettrain exp.yaml",
    ],
)
def test_each_start_in_a_job_gets_a_new_directory(slurm, dettrain, tmp_path, script):
    dettrain.config({"command": "echo $WORLD_SIZE >>{{trial_dir}}/sizes"})
    slurm.wait_for_job(slurm.submit("-N2", f"--wrap={script}"))
    assert [dettrain.status(run)["state"] for run in runs(tmp_path)] == ["completed"] * 2
    size = 1 if script.startswith("dettrain") else 2
    sizes = [path.read_text().split() for path in tmp_path.glob("runs/**/sizes")]
    assert sizes == [[str(size)] * size] * 2


@both_rendezvous
def test_a_refused_start_does_not_spoil_the_next_in_its_step(slurm, dettrain, mpi):
    dettrain.config({"command": [PLACE]})
    job = slurm.run("srun", "-N4", mpi, "sh", "-c", "dettrain absent.yaml; dettrain exp.yaml")
    assert hosts(job.stdout) == ["n1", "n2", "n3", "n4"]


@both_rendezvous
def test_a_requeued_job_finds_its_own_directories(slurm, dettrain, tmp_path, mpi):
    note = "echo ${SLURM_RESTART_COUNT:-0} >>{{trial_dir}}/lives"
    dettrain.config({"name": "exp", "command": note}, "first.yaml")
    second = {"name": "exp", "command": f"{note}; {UNTIL_RELEASED}", "resume": "self"}
    dettrain.config(second, "second.yaml")
    script = f"srun {mpi} dettrain first.yaml && srun {mpi} dettrain second.yaml"
    job = slurm.submit("-N2", f"--wrap={script}")
    wait_until(lambda: slurm.output(job).count("started\n") == 2, "the second run's workers")
    before = runs(tmp_path)

    slurm.run("scontrol", "requeue", job)
    slurm.release_requeued(job)
    (tmp_path / "release").touch()
    slurm.wait_for_job(job)

    assert runs(tmp_path) == before
    lives = sorted(path.read_text().split() for path in tmp_path.glob("runs/**/lives"))
    assert lives == [["0", "0"], ["0", "0", "1", "1"]]


@both_rendezvous
def test_a_second_start_on_a_live_run_is_refused_on_all_its_tasks(slurm, dettrain, tmp_path, mpi):
    dettrain.config({"command": UNTIL_RELEASED})
    first = slurm.start("srun", "-N2", mpi, "dettrain", "exp.yaml", "-o", "run")
    first.wait_for_output("started\n", 2)

    second = slurm.run("srun", "-N2", mpi, "sh", "-c", "dettrain exp.yaml -o run; echo status $?")
    assert second.stdout.splitlines() == ["status 2"] * 2
    assert second.stderr.count("is still running") == 1

    (tmp_path / "release").touch()
    first.wait()
    assert dettrain.status("run")["state"] == "completed"
