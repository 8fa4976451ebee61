"""The calls of the C library that Python lacks, and this process as /proc shows it."""

from __future__ import annotations

import os

from .imports import import_privately

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STAT_FIELDS_BEFORE_ARGUMENTS = 45  # counted from the state


class Libc:
    def __init__(self) -> None:
        ctypes = import_privately("_ctypes")
        # Called with the interpreter's lock held.
        flags = ctypes.FUNCFLAG_CDECL | ctypes.FUNCFLAG_PYTHONAPI
        function: Any = type(ctypes.CFuncPtr)("Function", (ctypes.CFuncPtr,), {"_flags_": flags})
        program = ctypes.dlopen(None)
        self._fork = function(ctypes.dlsym(program, "fork"))
        self._prctl = function(ctypes.dlsym(program, "prctl"))

    def fork(self) -> int:
        """An exact copy. os.fork would reseed `random` and reset locks that our callers hold."""
        pid: int = self._fork()
        if pid < 0:
            raise OSError("cannot fork")
        return pid

    def prctl(self, option: int, value: int) -> None:
        self._prctl(option, int(value), None, None, None)


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def try_to_write(path: str, data: bytes, offset: int = 0) -> None:
    try:
        with open(path, "r+b", buffering=0) as file:
            if offset:
                file.seek(offset)
            file.write(data)
    except OSError:
        pass


def descriptors() -> dict[int, str]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        if os.path.lexists(link := f"/proc/self/fd/{name}"):
            found[int(name)] = os.readlink(link)
    return found


def show_as(name: bytes, argv: list[bytes]) -> None:
    """For ps and pgrep. The command line is cut to the room that the first one took."""
    try_to_write("/proc/self/comm", name)
    fields = read("/proc/self/stat").rpartition(b")")[2].split()
    start, end = map(int, fields[STAT_FIELDS_BEFORE_ARGUMENTS:][:2] or [b"0", b"0"])
    if start:
        line = b"\0".join(argv)[: end - start - 1]
        try_to_write("/proc/self/mem", line.ljust(end - start, b"\0"), start)


def private_bytes() -> int:
    resident, shared = read("/proc/self/statm").split()[1:3]
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


def memory_limit_bytes() -> int:
    """The node's memory, or less if any control group above us says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        steps = path.rstrip("/").split("/")
        for depth in range(1, len(steps) + 1):
            text = read(f"/sys/fs/cgroup/{controllers}/{'/'.join(steps[:depth])}/{name}")
            if text.strip().isdigit():
                limits.append(int(text))
    return min(limits)
