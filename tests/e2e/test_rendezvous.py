"""Agents find each other, however they were started and whatever the network is like."""

import pytest

from cluster import NETWORKS
from support.places import PLACE, assert_reduced, hosts
from support.slurm import both_rendezvous

SHORT_TIMEOUT = "timeouts.rendezvous=2s"


@pytest.fixture(autouse=True)
def experiment(dettrain, worker):
    dettrain.config({"command": [PLACE, worker("allreduce")]})


def assert_one_world(output, expected_hosts):
    assert hosts(output) == expected_hosts
    assert_reduced(output, len(expected_hosts))


@pytest.mark.parametrize(
    ("launcher", "expected_hosts"),
    [
        ("srun -N4 --mpi=pmix", "n1 n2 n3 n4"),
        ("srun -N4", "n1 n2 n3 n4"),
        ("srun -N2 --mpi=pmi2", "n1 n2"),
        ("srun -N1", "n1"),
        ("srun -N1 --mpi=pmix", "n1"),
        ("srun -N2 --ntasks-per-node=2 --mpi=pmix", "n1 n1 n2 n2"),
        ("srun -N2 --ntasks-per-node=2", "n1 n1 n2 n2"),
        ("srun -N2 --ntasks-per-node=2 --distribution=cyclic", "n1 n1 n2 n2"),
        ("srun -N2 -n3", "n1 n1 n2"),
        ("salloc -N2 --ntasks-per-node=2 mpirun", "n1 n1 n2 n2"),
    ],
)
def test_launchers_form_one_world(slurm, launcher, expected_hosts):
    job = slurm.run(*launcher.split(), "dettrain", "exp.yaml")
    assert_one_world(job.stdout, expected_hosts.split())


# Under mpirun, SLURM_PROCID is the same in several ranks.
@pytest.mark.parametrize("launcher", ["srun", "srun --mpi=pmix", "mpirun"])
def test_launchers_in_a_batch_script_form_one_world(slurm, launcher):
    job = slurm.submit("-N2", "--ntasks-per-node=2", f"--wrap={launcher} dettrain exp.yaml")
    assert_one_world(slurm.wait_for_job(job), ["n1", "n1", "n2", "n2"])


@pytest.mark.smoke
def test_a_plain_shell_needs_no_launcher(dettrain):
    run = dettrain.run("exp.yaml", "--set", "resources.slots_per_node=2")
    assert len(hosts(run.stdout)) == 2
    assert_reduced(run.stdout, 2)


def test_mpirun_needs_no_slurm(shell):
    run = shell.run("mpirun", "--oversubscribe", "-n", 3, "dettrain", "exp.yaml")
    assert len(hosts(run.stdout)) == 3
    assert_reduced(run.stdout, 3)


@pytest.mark.parametrize(("mpi", "way"), [("--mpi=pmix", "MPI"), ("--mpi=none", "the file system")])
def test_agents_meet_through_mpi_where_it_works_and_leave_no_files(slurm, tmp_path, mpi, way):
    job = slurm.run("srun", "-N4", mpi, "dettrain", "exp.yaml")
    assert f"met through {way}" in job.stderr
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["exp-1"]


def test_agents_meet_through_files_when_mpi_stalls(start_slurm, dettrain):
    slurm = start_slurm(nodes=2, network="docker0")
    dettrain.config({"command": [PLACE]})
    misled = {"OMPI_MCA_btl_tcp_if_include": "docker0"}
    job = slurm.run("srun", "-N2", "--mpi=pmix", "dettrain", "exp.yaml", env=misled)
    assert hosts(job.stdout) == ["n1", "n2"]
    assert "met through the file system" in job.stderr


def test_task_zero_need_not_be_on_the_first_node(slurm, shell):
    order = shell.write("order", "n3\nn1\nn2\n")
    srun = ("srun", "-n3", "--distribution=arbitrary")
    job = slurm.run(*srun, "dettrain", "exp.yaml", env={"SLURM_HOSTFILE": str(order)})
    assert_one_world(job.stdout, ["n3", "n1", "n2"])


@both_rendezvous
@pytest.mark.parametrize("network", [name for name in NETWORKS if name != "plain"])
def test_networks_that_mislead(start_slurm, network, mpi):
    slurm = start_slurm(nodes=3, network=network)
    job = slurm.run("srun", "-N3", mpi, "dettrain", "exp.yaml")
    assert_one_world(job.stdout, ["n1", "n2", "n3"])


@both_rendezvous
def test_an_address_that_leads_nowhere_is_passed_over(start_slurm, mpi):
    slurm = start_slurm(nodes=2)
    # n1 prefers its fabric, and n2's packets for that get no answer.
    nodes = slurm.cluster.hosts
    nodes["n1"].administer("ip link add ib0 up type bridge; ip address add 10.43.0.1/24 dev ib0")
    nodes["n2"].administer("ip route add 10.43.0.0/24 via 10.42.9.9")
    job = slurm.run("srun", "-N2", mpi, "dettrain", "exp.yaml")
    assert_one_world(job.stdout, ["n1", "n2"])


@pytest.mark.parametrize("wish", ["data0", "10.43.0.0/16"])
def test_a_preferred_interface_is_used(start_slurm, dettrain, wish):
    slurm = start_slurm(nodes=2)
    for number in (1, 2):
        slurm.cluster.hosts[f"n{number}"].administer(
            "ip link add data0 up link eth0 type macvlan\n"
            f"ip address add 10.43.0.{number}/16 dev data0"
        )
    command = "echo network $MASTER_ADDR $GLOO_SOCKET_IFNAME"
    dettrain.config({"command": command, "resources": {"interfaces": [wish]}})
    job = slurm.run("srun", "-N2", "dettrain", "exp.yaml")
    assert job.stdout.count("network 10.43.0.1 data0\n") == 2


def test_a_task_that_cannot_connect_is_named(start_slurm):
    slurm = start_slurm(nodes=3)
    slurm.cluster.hosts["n3"].administer("ip route add unreachable 10.42.0.1")
    job = slurm.run("srun", "-N3", "dettrain", "exp.yaml", "--set", SHORT_TIMEOUT, status=1)
    assert "task 2 arrived but cannot connect (n3: " in job.stderr


def test_many_jobs_on_the_same_nodes_stay_apart(start_slurm, dettrain, worker, tmp_path):
    count = 8
    slurm = start_slurm(nodes=2, cpus=count)
    # No job goes on until all have workers, so all are alive together.
    meet = (
        f"touch up-$$-$(hostname); until [ $(ls up-* | wc -l) = {2 * count} ]; do sleep 0.1; done"
    )
    dettrain.config({"command": f"{meet}; {PLACE} {worker('allreduce')}"})
    jobs = [
        slurm.start("srun", "-N2", f"--mpi={mpi}", "dettrain", "exp.yaml")
        for mpi in ["pmix", "none"] * (count // 2)
    ]
    for job in jobs:
        assert_one_world(job.wait().stdout, ["n1", "n2"])
    assert len(list((tmp_path / "runs").glob("[!.]*"))) == count


@both_rendezvous
@pytest.mark.parametrize("absent", [0, 2])
def test_a_task_that_never_arrives_is_named(slurm, mpi, absent):
    # It stays until the others have ended: else Slurm's PMIx may kill the step for lack of it.
    task = f"""
        if [ $SLURM_PROCID = {absent} ]; then
            until [ $(ls | grep -c ^ended) = 3 ]; do sleep 0.05; done
        else
            dettrain exp.yaml --set {SHORT_TIMEOUT}; status=$?
            touch ended.$SLURM_PROCID; exit $status
        fi
    """
    job = slurm.run("srun", "-N4", mpi, "sh", "-c", task, status=1)
    assert job.stderr.count(f": task {absent} never arrived") == 1
    assert job.stdout == ""


@both_rendezvous
def test_a_run_directory_that_is_not_shared_says_so(slurm, mpi):
    arguments = ("exp.yaml", "-o", "/tmp/run", "--set", SHORT_TIMEOUT)
    job = slurm.run("srun", "-N2", mpi, "dettrain", *arguments, status=1)
    assert "/tmp/run is not shared" in job.stderr
    assert job.stdout == ""
