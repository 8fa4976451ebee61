"""What a process may hold that its copy would lack, or share with it."""

from __future__ import annotations

import os
import signal
import sys

from . import system

HARMLESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")
# It is stopped in a fork, which then does that work itself.
HARMLESS_THREAD = b"jemalloc_bg_thd\n"
MEMORY_SHARE = 4  # a node's paused processes hold at most one part in this many


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def find_before_fork(inherited: dict[int, str], workers: int) -> str | None:
    for number, target in system.descriptors().items():
        if inherited.get(number) != target and target not in HARMLESS_FILES:
            return f"its imports leave {target} open"
    for line in system.read("/proc/self/maps").splitlines():
        if b" rw-s " in line:
            return "its imports map shared memory"
    if has_children():
        return "its imports leave a process running"
    if any(any(signal.getitimer(timer)) for timer in (signal.ITIMER_REAL, signal.ITIMER_PROF)):
        return "its imports set a timer"
    if getattr(sys.modules.get("mpi4py.MPI"), "Is_initialized", bool)():
        return "its imports start MPI"
    size, allowed = system.private_bytes(), system.memory_limit_bytes() // MEMORY_SHARE // workers
    if size > allowed:
        return f"its imports take {size >> 20} MiB, and {allowed >> 20} MiB may be kept paused"
    return None


def find_after_fork() -> str | None:
    """Only now, because OpenBLAS ends its threads at a fork, and starts them again at need."""
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        name = system.read(f"/proc/self/task/{thread}/comm")
        # One that has been joined may still be listed, but has no memory.
        if name != HARMLESS_THREAD and system.read(f"/proc/self/task/{thread}/statm")[:1] > b"0":
            return "its imports leave a thread running"
    return None
