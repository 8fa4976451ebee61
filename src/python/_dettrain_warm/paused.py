"""The paused copy of a worker. For each attempt it forks a keeper, which forks the worker.

Every signal is blocked here, as in a keeper, so those that Slurm sends to a whole job do not count.
"""

from __future__ import annotations

import os
import signal

from . import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .wire import Request, Wire

NAME = b"dettrain-paused"  # src/agent/strays.c knows it
OOM_SCORE = "/proc/self/oom_score_adj"
KEEPER_AGENT_FD = 3
CANNOT_RUN_STATUS = 127


def serve(wire: Wire, libc: system.Libc, objection: Callable[[Request], str | None]) -> Request:
    """Returns only in a worker."""
    name, oom_score = system.read("/proc/self/comm").rstrip(b"\n"), system.read(OOM_SCORE)
    system.show_as(NAME, [NAME])
    # When memory runs out, this is the process to lose.
    system.try_to_write(OOM_SCORE, b"1000")
    null = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(null, number)
    os.close(null)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    wire.send("paused")

    while True:
        request = wire.receive()
        if reason := objection(request):
            wire.send("refused", reason)
            raise EOFError
        if libc.fork() == 0:
            break
        for descriptor in request.descriptors:
            os.close(descriptor)

    # From the fork, so that the agent can be sure that there is none if the socket closes first.
    wire.send("forked")
    wire.close()
    system.try_to_write(OOM_SCORE, oom_score)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    fork_under_keeper(libc, request)
    if on_child is not None:
        signal.signal(signal.SIGCHLD, on_child)
    system.show_as(name, request.argv)
    return request


def fork_under_keeper(libc: system.Libc, request: Request) -> None:
    """Leaves things as keeper_main.c would have. Returns only in the worker."""
    *stdio, agent = request.descriptors
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.setsid()
    libc.prctl(system.PR_SET_CHILD_SUBREAPER, 1)
    keeper = os.getpid()
    if worker := libc.fork():
        os.dup2(agent, KEEPER_AGENT_FD)
        if agent != KEEPER_AGENT_FD:
            os.close(agent)
        os.execve(request.keeper, [request.keeper, b"--adopt", b"%d" % worker], request.variables)
    libc.prctl(system.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != keeper:
        os._exit(CANNOT_RUN_STATUS)
    os.setpgid(0, 0)
    os.close(agent)
