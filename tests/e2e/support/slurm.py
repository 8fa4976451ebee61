"""A test's login to the Slurm cluster, as an ordinary user."""

import os
import re
from typing import Any

import pytest

from cluster import USER_ID, Cluster

from .environment import LOOPBACK_ONLY
from .shell import Process, Shell, Variables, Word
from .waiting import TIMEOUT_S, wait_until

ACTIVE_STATES = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}

both_rendezvous = pytest.mark.parametrize("mpi", ["--mpi=pmix", "--mpi=none"])


class Slurm:
    """The test's directory is the file system that all nodes share."""

    def __init__(self, cluster: Cluster, shell: Shell) -> None:
        self.cluster = cluster
        self._shell = shell
        os.chown(shell.cwd, USER_ID, USER_ID)

    def start(
        self, *argv: Word, env: Variables | None = None, host: str = "head", root: bool = False
    ) -> Process:
        prefix = self.cluster.hosts[host].prefix(self._shell.cwd, root=root)
        outside = dict.fromkeys([*LOOPBACK_ONLY, "CUDA_VISIBLE_DEVICES", "TMPDIR"])
        return self._shell.start(*prefix, *argv, env={**outside, "HOME": "/tmp", **(env or {})})

    def run(
        self, *argv: Word, status: int | None = 0, timeout_s: float = TIMEOUT_S, **options: Any
    ) -> Process:
        return self.start(*argv, **options).wait(status, timeout_s)

    def submit(self, *arguments: Word, **options: Any) -> int:
        """Runs sbatch, and returns the job's id."""
        return int(self.run("sbatch", "--parsable", *arguments, **options).stdout)

    def job(self, job: int) -> dict[str, str]:
        """The fields of `scontrol show job`."""
        return dict(
            re.findall(r"(\S+?)=(\S*)", self.cluster.head.administer(f"scontrol show job {job}"))
        )

    def output(self, job: int) -> str:
        """What a batch job has printed so far."""
        path = self._shell.cwd / self.job(job)["StdOut"]
        return path.read_text() if path.exists() else ""

    def wait_for_job(self, job: int, status: int = 0) -> str:
        """Fails the test unless the batch job ends with `status`. Returns its output."""
        wait_until(lambda: self.job(job)["JobState"] not in ACTIVE_STATES, f"job {job} to end")
        assert self.job(job)["ExitCode"] == f"{status}:0", self.output(job)
        return self.output(job)

    def wait_until_idle(self) -> None:
        """A job holds its nodes a little longer than srun lasts; the next would get others."""
        wait_until(lambda: not self.run("squeue", "--noheader").stdout, "the queue to empty")

    def release_requeued(self, job: int) -> None:
        """Spares a requeued job the two minutes that Slurm would have it wait."""
        wait_until(lambda: self.job(job)["JobState"] == "PENDING", f"job {job} to be requeued")
        # A job that starts in the second in which it was ended fails: "Job credential revoked".
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+1")
