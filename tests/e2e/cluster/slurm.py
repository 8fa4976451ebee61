"""Slurm's daemons on those hosts: munged and slurmctld on the head, slurmd on n1, n2..."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from support.waiting import wait_until

from .host import NAMESPACES, SYSTEM_PATH, Host, write_accounts
from .network import HEAD, NETWORKS

SLURM_CONF = """\
ClusterName=test
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile=/run/cluster/head/slurmctld.log
SlurmdLogFile=/run/cluster/%n/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# The nodes claim more CPUs than the machine has.
SlurmdParameters=config_overrides
# Short waits, for the tests' sake.
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdTimeout=15
KillWait=5
ReturnToService=2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=10
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@dataclass(frozen=True)
class Settings:
    nodes: int = 4
    cpus: int = 4
    gpus: int = 2  # Slurm hands them out, but nothing can compute on them
    network: str = "plain"
    slurm_conf: Sequence[str] = ()  # lines that add to ours or override them
    plugstack: Sequence[str] = ()
    shared: Sequence[str] = ()  # what stays visible under /tmp, and to the ordinary user


def why_unavailable() -> str | None:
    if os.geteuid() != 0:
        return "the Slurm cluster needs root"
    for program in ("slurmctld", "slurmd", "srun", "munged", "ip", "nft", "unshare", "nsenter"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"the Slurm cluster needs {program}"
    probe = ["unshare", *NAMESPACES, "--fork", "true"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        return "the Slurm cluster needs the right to make namespaces"
    return None


class Cluster:
    def __init__(self, directory: Path) -> None:
        """Takes hold of the cluster that is up in `directory`."""
        self.directory = directory
        self.settings = Settings(**json.loads((directory / "settings.json").read_text()))
        self.network = NETWORKS[self.settings.network]
        self.nodes = [f"n{number + 1}" for number in range(self.settings.nodes)]
        self.hosts = {name: Host(directory, name) for name in [HEAD, *self.nodes]}
        self.head = self.hosts[HEAD]

    @classmethod
    @contextlib.contextmanager
    def up(cls, directory: Path, settings: Settings) -> Iterator["Cluster"]:
        """Starts one in an empty directory. It ends with the block, or with this process."""
        (directory / "settings.json").write_text(json.dumps(asdict(settings)))
        cluster = cls(directory)
        # Every host reads this pipe, and halts when its only writer is gone.
        os.mkfifo(directory / "lifeline", 0o600)
        lifeline = os.open(directory / "lifeline", os.O_RDWR)
        try:
            cluster._start()
            yield cluster
        finally:
            os.close(lifeline)
            for host in cluster.hosts.values():
                host.halt()

    def boot_node(self, name: str) -> None:
        node = self.hosts[name]
        self._boot(node)
        self.network.plug(self.head, node)
        devices = [f"mknod /run/gpu{gpu} c 1 {200 + gpu}" for gpu in range(self.settings.gpus)]
        node.administer("\n".join([*devices, "slurmd -b"]))

    def kill_node(self, name: str) -> None:
        """Cuts the power: the node's peers hear nothing, not even a reset."""
        self.network.unplug(self.head, self.hosts[name])
        self.hosts[name].halt()

    def cut_off(self, name: str) -> None:
        """Drops all that passes between a node and the other nodes. Slurm still reaches it."""
        family = "ip6" if self.network.ipv6 else "ip"
        peers = ", ".join(self.network.address(node) for node in self.nodes if node != name)
        self.hosts[name].administer(
            "nft add table inet cut\n"
            "nft add chain inet cut input '{ type filter hook input priority 0; }'\n"
            "nft add chain inet cut output '{ type filter hook postrouting priority 0; }'\n"
            f"nft add rule inet cut input {family} saddr '{{ {peers} }}' drop\n"
            f"nft add rule inet cut output {family} daddr '{{ {peers} }}' drop"
        )

    def reconnect(self, name: str) -> None:
        self.hosts[name].administer("nft delete table inet cut")

    def _wait_until_idle(self) -> None:
        def all_idle() -> bool:
            states = self.head.administer("sinfo --noheader --Node --partition=main --format=%t")
            return set(states.split()) == {"idle"}

        wait_until(all_idle, f"idle nodes (the logs are in {self.directory})")

    def _boot(self, host: Host) -> None:
        host.boot(self.network.hosts_file(host.name, list(self.hosts)), self.settings.shared)

    def _start(self) -> None:
        write_accounts(self.directory)
        (self.directory / "munge").mkdir()
        self._write_slurm_files()
        self._boot(self.head)
        self.network.make_switch(self.head)
        self.head.administer(
            "(umask 077; head -c 128 /dev/urandom >/run/munge.key)\n"
            "munged --force --key-file=/run/munge.key --seed-file=/run/munge.seed"
            " --log-file=/run/cluster/head/munged.log\n"
            "mkdir /run/slurmctld; slurmctld -c -i"
        )
        for name in self.nodes:
            self.boot_node(name)
        self._wait_until_idle()

    def _write_slurm_files(self) -> None:
        settings, address = self.settings, self.network.address
        resources = f"CPUs={settings.cpus} RealMemory=1024"
        resources += f" Gres=gpu:{settings.gpus}" if settings.gpus else ""
        files = {
            "slurm.conf": [
                f"SlurmctldHost={HEAD}({address(HEAD)})",
                *(f"NodeName={name} NodeAddr={address(name)} {resources}" for name in self.nodes),
                *(["CommunicationParameters=EnableIPv6,DisableIPv4"] if self.network.ipv6 else []),
                SLURM_CONF,
                *settings.slurm_conf,
            ],
            "gres.conf": [f"Name=gpu File=/run/gpu{gpu}" for gpu in range(settings.gpus)],
            "plugstack.conf": settings.plugstack,
            # No cgroup is used, but slurmd stops if it has to guess their version and cannot.
            "cgroup.conf": ["CgroupPlugin=cgroup/v1"],
        }
        (self.directory / "slurm").mkdir()
        for name, lines in files.items():
            (self.directory / "slurm" / name).write_text("".join(f"{line}\n" for line in lines))
