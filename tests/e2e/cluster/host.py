"""One machine of the cluster: its own network, name, processes, /tmp, /dev/shm and /run."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

USER = "trainer"
USER_ID = 20001
NAMESPACES = ["--net", "--uts", "--mount", "--ipc", "--pid"]
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
TIMEOUT_S = 60


def write_accounts(directory: Path) -> None:
    """The files that every host gets in /etc: an ordinary user, and no name service."""
    etc = directory / "etc"
    etc.mkdir()
    added = {
        "passwd": f"{USER}:x:{USER_ID}:{USER_ID}::/tmp:/bin/sh",
        "group": f"{USER}:x:{USER_ID}:",
    }
    for name, line in added.items():
        (etc / name).write_text(f"{line}\n{Path('/etc', name).read_text()}")
    (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")


def identity(pid: int) -> str | None:
    """A process's id and start time, which no later process shares."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else f"{pid} {fields[19]}"


class Host:
    """Its state is in the cluster's directory, so any process can take hold of it."""

    def __init__(self, cluster_directory: Path, name: str) -> None:
        self.name = name
        self.directory = cluster_directory / name

    @property
    def is_up(self) -> bool:
        record = self.directory / "init"
        return record.exists() and identity(self.pid) == record.read_text()

    @property
    def pid(self) -> int:
        return int((self.directory / "init").read_text().split()[0])

    def boot(self, hosts_file: str, shared: Sequence[str]) -> None:
        if self.is_up:
            raise RuntimeError(f"{self.name} is up already")
        self.directory.mkdir(exist_ok=True)
        (self.directory / "hosts").write_text(hosts_file)
        init = [sys.executable, "-I", "-S", str(Path(__file__).with_name("init.py"))]
        init += [self.name, str(self.directory.parent), *shared]
        with subprocess.Popen(
            ["setsid", "--fork", "unshare", *NAMESPACES, "--fork", *init],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as starter:
            assert starter.stdout
            answer = starter.stdout.readline()
            if not answer.strip().isdigit():
                raise RuntimeError(f"{self.name} did not boot: {answer}{starter.stdout.read()}")
        (self.directory / "init").write_text(str(identity(int(answer))))

    def halt(self) -> None:
        """Ends every process on the host at once."""
        if not self.is_up:
            return
        with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(self.pid)) as init:
            signal.pidfd_send_signal(init.fileno(), signal.SIGKILL)
            if not select.select([init], [], [], TIMEOUT_S)[0]:
                raise TimeoutError(f"{self.name} did not halt")

    def prefix(self, cwd: Path, *, root: bool = False) -> list[str]:
        """What to put before a command to run it here."""
        if not self.is_up:
            raise RuntimeError(f"{self.name} is down")
        user = [] if root else [f"--setuid={USER_ID}", f"--setgid={USER_ID}"]
        return ["nsenter", f"--target={self.pid}", *NAMESPACES, *user, "env", f"--chdir={cwd}"]

    def administer(self, script: str) -> str:
        """Runs shell commands as root, and returns their output."""
        done = subprocess.run(
            [*self.prefix(Path("/"), root=True), "sh", "-ec", script],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"on {self.name}: {script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def path(self, inside: str) -> Path:
        """Where one of the host's private files is seen from outside."""
        return Path(f"/proc/{self.pid}/root{inside}")
