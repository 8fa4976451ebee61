"""The test cluster has the properties that other tests count on."""

import pytest

from cluster import USER_ID


def sorted_lines(process):
    return sorted(process.stdout.splitlines())


@pytest.mark.smoke
def test_jobs_run_as_an_ordinary_user_on_nodes_with_private_scratch_space(slurm, tmp_path):
    script = "touch {.,/tmp,/dev/shm}/from-$(hostname); id -u"
    assert sorted_lines(slurm.run("srun", "-N4", "bash", "-c", script)) == [str(USER_ID)] * 4
    assert len(list(tmp_path.glob("from-*"))) == 4
    for private in ("/tmp", "/dev/shm"):
        seen = slurm.cluster.hosts["n2"].path(private).glob("from-*")
        assert [path.name for path in seen] == ["from-n2"]


def test_slurm_hands_out_gpus(slurm):
    job = slurm.run("srun", "-n2", "-N1", "--gpus-per-task=1", "printenv", "CUDA_VISIBLE_DEVICES")
    assert sorted_lines(job) == ["0", "1"]


@pytest.mark.parametrize(
    ("network", "probe", "expected"),
    [
        ("loopback-names", "hostname -i", ["127.0.1.1"] * 2),
        ("mixed-interfaces", "ls /sys/class/net | grep ^e", ["ens5", "eth0"]),
        ("docker0", "hostname -I | cut -d' ' -f1", ["172.17.0.1"] * 2),
        ("ipv6-only", "echo $(hostname -I)", ["fd00:42::1", "fd00:42::2"]),
    ],
)
def test_networks_have_their_traps(start_slurm, network, probe, expected):
    slurm = start_slurm(nodes=2, network=network)
    assert sorted_lines(slurm.run("srun", "-N2", "sh", "-c", probe)) == expected


def test_a_killed_node_is_silent_until_it_boots(start_slurm):
    slurm = start_slurm(nodes=2)
    connect = ("timeout", "0.5", "bash", "-c", "exec 3<>/dev/tcp/n2/6818")
    slurm.run(*connect)
    slurm.cluster.kill_node("n2")
    slurm.run(*connect, status=124)
    slurm.cluster.boot_node("n2")
    assert sorted_lines(slurm.run("srun", "-N2", "hostname")) == ["n1", "n2"]
