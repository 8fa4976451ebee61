"""Unchanged programs on two Slurm nodes with two workers each, and the variables that they read.

In each script of frameworks/, the ranks contribute 1, 2, 3 and 4, mostly as gradients, and print
what the framework made of them.
"""

import sys

import pytest

from support.build import BUILD_DIR, SOURCE_DIR
from support.places import PLACE, assert_reduced, hosts
from support.slurm import both_rendezvous
from support.waiting import TIMEOUT_S

SCRIPTS = SOURCE_DIR / "tests/e2e/frameworks"
# `make check-slow` installs these.
PYTHON = BUILD_DIR / "frameworks/venv/bin/python"
MPICH_PYTHON = BUILD_DIR / "frameworks/horovod/bin/python"

SRUN = ("srun", "-N2")
LAUNCH = ("dettrain", "launch", "--nproc-per-node=2")
TWO_SLOTS = {"resources": {"slots_per_node": 2}}
SAVE_VARIABLES = ["sh", "-c", "env -0 >variables.$RANK"]

PMI_GREETING = """\
import os, socket
host, port = os.environ["PMI_PORT"].split(":")
answers = []
for pmi_id in (os.environ["PMI_ID"], "-1"):
    server = socket.create_connection((host, int(port))).makefile("rw")
    print(f"cmd=initack pmiid={pmi_id}", file=server, flush=True)
    answers.append(" ".join(server.readline() for _ in range(3)).split())
print(*answers[0], "|", " ".join(answers[1]))
"""


@pytest.fixture(scope="module")
def extensions_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extensions")
    directory.chmod(0o777)
    return directory


@pytest.fixture(autouse=True)
def compile_extensions_once(shell, extensions_dir):
    """On CPUs, DeepSpeed compiles one at its first start, with the ninja that it brings."""
    shell.env["TORCH_EXTENSIONS_DIR"] = str(extensions_dir)
    shell.env["PATH"] += f":{PYTHON.parent}"


def launch(slurm, script, python=sys.executable, srun=SRUN):
    # Four imports of a large framework share the machine's few cores.
    options = {"env": {"PYTHON_EXEC": str(python)}, "timeout_s": 5 * TIMEOUT_S}
    return slurm.run(*srun, *LAUNCH, SCRIPTS / script, **options).stdout


def saved_variables(directory):
    texts = [path.read_text() for path in sorted(directory.glob("variables.*"))]
    return [dict(entry.split("=", 1) for entry in text.split("\0")[:-1]) for text in texts]


def test_ddp_where_each_node_resolves_its_name_to_loopback(start_slurm):
    slurm = start_slurm(nodes=2, network="loopback-names")
    assert_reduced(launch(slurm, "torch_ddp.py"), 4)


def test_fsdp_from_a_config_where_interfaces_have_other_names(start_slurm, dettrain):
    slurm = start_slurm(nodes=2, network="mixed-interfaces")
    dettrain.config({"command": ["python", SCRIPTS / "torch_fsdp.py"], **TWO_SLOTS})
    assert_reduced(slurm.run(*SRUN, "--mpi=pmix", "dettrain", "exp.yaml").stdout, 4)


@both_rendezvous
def test_mpi_in_c(start_slurm, worker, mpi):
    job = start_slurm(nodes=2).run(*SRUN, mpi, *LAUNCH, "--no-python", PLACE, worker("allreduce"))
    assert hosts(job.stdout) == ["n1", "n1", "n2", "n2"]
    assert_reduced(job.stdout, 4)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["ipv6-only", "docker0"])
@pytest.mark.parametrize("script", ["torch_ddp.py", "jax_distributed.py"])
def test_networks_that_mislead(start_slurm, script, network):
    assert_reduced(launch(start_slurm(nodes=2, network=network), script, PYTHON), 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "python"),
    [
        ("lightning_trainer.py", PYTHON),
        ("transformers_trainer.py", PYTHON),
        ("deepspeed_zero.py", PYTHON),
        ("jax_distributed.py", PYTHON),
        ("mpi4py_allreduce.py", PYTHON),
        ("mpi4py_allreduce.py", MPICH_PYTHON),
        ("horovod_torch.py", MPICH_PYTHON),
    ],
    ids=lambda value: value if isinstance(value, str) else value.parts[-3],
)
def test_frameworks_through_launch(start_slurm, script, python):
    assert_reduced(launch(start_slurm(nodes=2), script, python, (*SRUN, "--mpi=pmix")), 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "launcher"),
    [
        ("lightning_trainer.py", "srun -N2 --ntasks-per-node=2"),
        ("deepspeed_zero.py", "salloc -N2 mpirun --bind-to none"),
        ("jax_distributed.py", "salloc -N2 mpirun --bind-to none"),
        ("mpi4py_allreduce.py", "srun -N2"),
    ],
)
def test_frameworks_from_a_config(start_slurm, dettrain, script, launcher):
    dettrain.config({"command": [PYTHON, SCRIPTS / script], **TWO_SLOTS})
    argv = (*launcher.split(), "dettrain", "exp.yaml")
    assert_reduced(start_slurm(nodes=2).run(*argv, timeout_s=5 * TIMEOUT_S).stdout, 4)


@pytest.mark.slow
def test_jax_gets_a_new_coordinator_after_a_restart(start_slurm):
    program = f"{PYTHON} {SCRIPTS}/jax_distributed.py"
    script = f"if [ $TORCHELASTIC_RESTART_COUNT = 0 ]; then {program} >&2; exit 1; fi; {program}"
    command = (*LAUNCH, "--max-restarts=1", "--no-python", "sh", "-c", script)
    assert_reduced(start_slurm(nodes=2).run(*SRUN, *command, timeout_s=5 * TIMEOUT_S).stdout, 4)


@pytest.mark.slow
def test_mpich_gets_a_new_world_after_an_abort(start_slurm):
    program = (
        "import os; from mpi4py import MPI; world = MPI.COMM_WORLD\n"
        "if (world.rank, os.environ['TORCHELASTIC_RESTART_COUNT']) == (3, '0'): world.Abort(7)\n"
        "print(f'rank {world.rank} of {world.size}: sum {world.allreduce(world.rank + 1)}')"
    )
    command = (*LAUNCH, "--max-restarts=1", "--no-python", MPICH_PYTHON, "-c", program)
    job = start_slurm(nodes=2).run(*SRUN, *command)
    assert "called MPI_Abort with code 7" in job.stderr
    assert_reduced(job.stdout, 4)


def test_only_a_ranks_own_id_opens_the_pmi_server(shell):
    shell.write("greet.py", PMI_GREETING)
    run = shell.run(*LAUNCH, "greet.py")
    assert sorted(run.stdout.splitlines()) == [
        f"[{rank}] cmd=initack cmd=set size=2 cmd=set rank={rank} | " for rank in range(2)
    ]


def test_slurms_variables_describe_the_worker(start_slurm, dettrain, tmp_path):
    slurm = start_slurm(nodes=2)
    dettrain.config({"command": SAVE_VARIABLES})
    slurm.run(*SRUN, "--gpus=3", "--mpi=pmix", "dettrain", "exp.yaml")
    workers = saved_variables(tmp_path)
    expected = {
        "SLURM_PROCID": "0 1 2",
        "SLURM_LOCALID": "0 1 0",
        "SLURM_NODEID": "0 0 1",
        "SLURM_NTASKS": "3 3 3",
        "SLURM_TASKS_PER_NODE": "2,1 2,1 2,1",
        "OMPI_COMM_WORLD_LOCAL_RANK": "0 1 0",
        "CROSS_SIZE": "2 1 2",
        "CUDA_VISIBLE_DEVICES": "0,1 0,1 0",
    }
    assert {name: " ".join(worker[name] for worker in workers) for name in expected} == expected
    assert not any(worker["PMIX_NAMESPACE"].startswith("slurm") for worker in workers)

    (coordinator,) = {worker["JAX_COORDINATOR_ADDRESS"] for worker in workers}
    host, port = coordinator.split(":")
    assert host == workers[0]["MASTER_ADDR"]
    assert port != workers[0]["MASTER_PORT"]


def test_a_worker_can_call_scontrol_on_its_job(start_slurm):
    command = ("--no-python", "sh", "-c", "scontrol show job $SLURM_JOB_ID")
    job = start_slurm(nodes=2).run(*SRUN, *LAUNCH, *command)
    assert job.stdout.count("JobState=RUNNING") == 4


def test_mpiruns_identity_does_not_reach_workers(shell, dettrain, tmp_path):
    dettrain.config({"command": SAVE_VARIABLES, **TWO_SLOTS})
    tuning = ("--mca", "btl_tcp_eager_limit", "65536")
    shell.run("mpirun", "-n", 1, *tuning, "dettrain", "exp.yaml")
    workers = saved_variables(tmp_path)
    assert [worker["OMPI_COMM_WORLD_RANK"] for worker in workers] == ["0", "1"]
    for worker in workers:
        assert worker["OMPI_MCA_btl_tcp_eager_limit"] == "65536"
        assert not [name for name in worker if name.startswith(("OMPI_MCA_orte", "SLURM_"))]


def test_a_wrapper_and_variables_reach_every_worker(start_slurm, dettrain, tmp_path):
    slurm = start_slurm(nodes=2)
    variables = ["SHARD=$HOME/part-${RANK}", "NCCL_SOCKET_IFNAME=ib", "SLURM_NTASKS=9"]
    dettrain.config(
        {
            "wrapper": ["env", "WRAPPED=trial {{trial_id}}"],
            "command": SAVE_VARIABLES,
            "environment": {"environment_variables": variables},
            **TWO_SLOTS,
        }
    )
    slurm.run(*SRUN, "dettrain", "exp.yaml")
    workers = saved_variables(tmp_path)
    assert [worker["SHARD"] for worker in workers] == [f"/tmp/part-{rank}" for rank in range(4)]
    names = ("WRAPPED", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "SLURM_NTASKS")
    assert {tuple(worker[name] for name in names) for worker in workers} == {
        ("trial 1", "ib", "eth0", "9")
    }
