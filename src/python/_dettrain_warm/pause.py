"""Where a worker's head ends: leaves a paused copy behind, and resumes in each fork of that."""

from __future__ import annotations

import atexit
import fcntl
import gc
import os
import signal
import sys

from . import ahead, hazards, inputs, paused, renewal, system
from .head import Head
from .imports import import_privately, observer
from .wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Request

KEEPER_EXTRA_FD = 4
CLEAR_OF_THE_USERS_FDS = 200
KEEPER_TOGGLE_SIGNAL = signal.SIGRTMIN + 10  # see keeper_main.c
NO_COLLECTIONS = 1 << 30  # as the collector's first threshold


def accept_offer(offer: str) -> None:
    """`offer` is WORKERS:AHEAD:PROGRAM: how many workers the node has, 1 if a module may be loaded
    ahead, and what the agent ran."""
    workers, may_load_ahead, program = offer.split(":", 2)
    if system.read(f"/proc/{os.getppid()}/comm") != b"keeper\n":
        return
    wire = Wire(fcntl.fcntl(KEEPER_EXTRA_FD, fcntl.F_DUPFD_CLOEXEC, CLEAR_OF_THE_USERS_FDS))
    os.close(KEEPER_EXTRA_FD)
    if is_this_interpreter(program):
        Pause(wire, int(workers), may_load_ahead == "1")
    else:
        wire.send("refused", f"{program} is a script, which a fork would not run")
        wire.close()


def is_this_interpreter(program: str) -> bool:
    places = [""] if "/" in program else os.environ.get("PATH", "").split(":")
    for path in (os.path.join(place, program) for place in places):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.samefile(path, "/proc/self/exe")
    return False


class Pause:
    def __init__(self, wire: Wire, workers: int, may_load_ahead: bool) -> None:
        self._wire = wire
        self._workers = workers
        self._may_load_ahead = may_load_ahead
        self._worker_pid = os.getpid()
        self._directory = os.getcwd()
        self._argv = system.read("/proc/self/cmdline").split(b"\0")[:-1]
        # The interpreter, its options, and the script or module.
        self._command = self._argv[: len(self._argv) - len(sys.argv) + 1]
        pairs = (entry.partition(b"=") for entry in system.read("/proc/self/environ").split(b"\0"))
        self._variables = {name: value for name, _, value in pairs if name}
        del self._variables[b"DETTRAIN_WARM"]
        self._inherited = system.descriptors()
        self._ahead_was_stale: bytearray | None = None
        self._renewal = renewal.Renewal()
        # Handlers run last to first, and the user's may open files.
        atexit.register(renewal.thaw_if_finalizers_wait)
        # Imports make little garbage, yet a quarter of their time goes on looking for it.
        self._gc_threshold = gc.get_threshold()[0]
        gc.set_threshold(NO_COLLECTIONS)
        self._head = Head(self._on_head_end)

    def _on_head_end(self, between_statements: bool, problem: str | None) -> None:
        loaded_ahead = False
        if not problem and between_statements and self._may_load_ahead:
            loaded_ahead = self._load_ahead()
        observer.sought = None
        self._renewal.stop_watching()
        self._head.output.stop()

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        request = None
        try:
            problem = problem or self._find_hazard()
            if loaded_ahead:
                # Shared with the copy and its forks.
                self._ahead_was_stale = import_privately("mmap").mmap(-1, 1)
            if not problem:
                problem, request = self._leave_copy()
        except Exception as error:  # no reason for the script to fail
            problem = f"it cannot be paused: {error}"
        if request:
            self._resume(request)
        else:
            if problem:
                self._wire.send("refused", problem)
            self._wire.close()
        if gc.get_threshold()[0] == NO_COLLECTIONS:
            gc.set_threshold(self._gc_threshold)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _find_hazard(self) -> str | None:
        if not hazards.find_before_fork(self._inherited, self._workers):
            return None
        gc.collect()  # it may be held by garbage alone
        return hazards.find_before_fork(self._inherited, self._workers)

    def _load_ahead(self) -> bool:
        if not ahead.is_worthwhile(self._head.outlines):
            return False
        try:
            # Our own use of these must not count as the script asking for what is hidden.
            for name in ("_ctypes", "_random", "_socket", "mmap"):
                import_privately(name)
            ahead.Ahead(self._start_over_cold).load()
        except Exception:  # the script meets it again if it does need the module
            return False
        return True

    def _leave_copy(self) -> tuple[str | None, Request | None]:
        """In this process, returns why there is no copy, if so. In a fork, returns its request."""
        libc = system.Libc()
        self._head.files.note_search_path()
        gc.freeze()
        verdict_in, verdict_out = os.pipe()
        toggle_keeper()
        try:
            go_between = libc.fork()
            if go_between == 0:
                os.close(verdict_out)
                return None, self._become_copy(libc, verdict_in)
            if not (problem := hazards.find_after_fork()):
                os.write(verdict_out, b"1")
        except OSError as error:
            go_between, problem = 0, f"it cannot be paused: {error}"
        os.close(verdict_in)
        os.close(verdict_out)
        if go_between:
            wait_for(go_between)
        toggle_keeper()
        return problem, None

    def _become_copy(self, libc: system.Libc, verdict: int) -> Request:
        """As an orphan, the copy goes to the agent. It must never run the script by accident."""
        try:
            if os.read(verdict, 1):
                os.close(verdict)
                os.setsid()
                if libc.fork() == 0:
                    self._renewal.take_stock()
                    return paused.serve(self._wire, libc, self._find_objection)
        except BaseException:
            os._exit(1)
        os._exit(0)

    def _is_given_anew(self, name: bytes) -> bool:
        return name.startswith(inputs.ATTEMPT_PREFIXES) or (
            name.startswith(inputs.PLACE_PREFIXES) and name not in self._head.variables_read
        )

    def _find_objection(self, request: Request) -> str | None:
        if self._ahead_was_stale and self._ahead_was_stale[0]:
            self._wire.send("not_ahead")
            return f"{ahead.MODULE} cannot be loaded ahead for it"
        if request.argv[: len(self._command)] != self._command:
            return "its command has changed"
        for name in sorted({*self._variables, *request.variables}):
            differs = self._variables.get(name) != request.variables.get(name)
            if differs and not self._is_given_anew(name):
                return f"{os.fsdecode(name)} has changed"
        return self._head.files.find_change()

    def _resume(self, request: Request) -> None:
        names = {*self._variables, *request.variables} - self._head.variables.written
        inputs.set_variables(
            {name: request.variables.get(name) for name in names if self._is_given_anew(name)}
        )
        self._worker_pid = os.getpid()
        self._argv, self._variables = request.argv, request.variables
        argv = list(map(os.fsdecode, request.argv))
        self._head.set_arguments(argv[len(self._command) :])
        getattr(sys, "orig_argv", [])[:] = argv
        for directory in self._head.temporary_directories:
            # An earlier attempt removes it at exit.
            os.makedirs(directory, 0o700, exist_ok=True)
        self._renewal.apply()
        self._head.output.replay()

    def _start_over_cold(self, reason: str) -> None:
        """What has been loaded cannot be loaded again in the same process."""
        if self._ahead_was_stale:
            self._ahead_was_stale[0] = 1
        if os.getpid() != self._worker_pid:
            return
        sys.stdout.flush()
        print(f"dettrain: the script starts over, cold: {reason}", file=sys.stderr, flush=True)
        os.chdir(self._directory)
        os.execve(sys.executable, self._argv, self._variables)


def toggle_keeper() -> None:
    os.kill(os.getppid(), KEEPER_TOGGLE_SIGNAL)
    signal.sigwait([KEEPER_TOGGLE_SIGNAL])


def wait_for(child: int) -> None:
    try:  # noqa: SIM105 (contextlib is not always loaded)
        os.waitpid(child, 0)
    except ChildProcessError:  # SIGCHLD is ignored, and it has ended
        pass
    # A handler of the script's must not hear of it.
    signal.sigtimedwait([signal.SIGCHLD], 0)
