"""The first process of a host: arranges its mounts, then reaps orphans until the cluster ends.

Usage: init.py NAME CLUSTER_DIRECTORY SHARED_DIRECTORY...
"""

import ctypes
import os
import signal
import socket
import stat
import sys
from pathlib import Path

MS_BIND = 0x1000
MS_REC = 0x4000
PRIVATE = [Path("/tmp"), Path("/dev/shm"), Path("/run")]
libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: Path, kind: str = "", flags: int = 0) -> None:
    if libc.mount(source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), f"cannot mount {source}", str(target))


def closed_ancestors(shared: list[Path]) -> set[Path]:
    """Directories, such as /root, that would keep an ordinary user from a shared one."""
    return {
        parent
        for path in shared
        for parent in path.parents
        if not parent.stat().st_mode & stat.S_IXOTH
    }


def arrange_mounts(name: str, directory: Path, shared: list[Path]) -> None:
    binds = {path: path for path in sorted(shared)} | {
        Path("/run/cluster"): directory,
        Path("/run/munge"): directory / "munge",
        Path("/etc/slurm"): directory / "slurm",
        Path("/etc/hosts"): directory / name / "hosts",
        **{Path("/etc") / file.name: file for file in (directory / "etc").iterdir()},
    }
    # Descriptors still reach the sources once their paths are covered.
    sources = {target: os.open(source, os.O_PATH) for target, source in binds.items()}
    for path in sorted({*PRIVATE, *closed_ancestors(shared)}):
        path.mkdir(parents=True, exist_ok=True)
        mount("tmpfs", path, "tmpfs")
    for target, source in sources.items():
        if not target.exists():
            target.mkdir(parents=True)
        mount(f"/proc/self/fd/{source}", target, flags=MS_BIND | MS_REC)
    mount("proc", Path("/proc"), "proc")
    mount("sysfs", Path("/sys"), "sysfs")


def main() -> None:
    name, directory, *shared = sys.argv[1:]
    os.umask(0o022)
    lifeline = os.open(Path(directory, "lifeline"), os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(lifeline, True)
    outer_pid = os.readlink("/proc/self")
    socket.sethostname(name)
    arrange_mounts(name, Path(directory), [Path(path) for path in shared])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print(outer_pid, flush=True)
    os.read(lifeline, 1)


if __name__ == "__main__":
    main()
