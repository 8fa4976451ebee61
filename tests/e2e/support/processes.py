"""The processes below one that a test started."""

from pathlib import Path


def stat_fields(pid: int) -> list[str]:
    """From the state on; empty once it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return stat_fields(pid)[:1] not in ([], ["Z"])


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        if fields := stat_fields(int(entry.name)):
            children.setdefault(int(fields[1]), []).append(int(entry.name))
    found = list(children.get(root, []))
    for pid in found:
        found += children.get(pid, [])
    return found


def read_proc(pid: int, name: str) -> list[str]:
    """The entries of `cmdline` or `environ`."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return [""]


def running(root: int, program: str) -> list[int]:
    """Those of root's descendants that run a program of this name."""
    return [pid for pid in descendants(root) if Path(read_proc(pid, "cmdline")[0]).name == program]
