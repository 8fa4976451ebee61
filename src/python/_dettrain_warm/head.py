"""Watches a worker's head, and ends it before what another attempt might do otherwise."""

from __future__ import annotations

import _thread
import os
import sys

from . import inputs
from .imports import observer
from .rule import Outline
from .tripwire import Tripwires

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

# A fork would lack what these make.
UNREPEATABLE = frozenset(["os.fork", "os.forkpty"])
# Libraries do these to learn about the machine. The user's code does them for their effect.
EFFECTS = frozenset(
    """
    os.chmod os.link os.listdir os.mkdir os.posix_spawn os.remove os.rename os.rmdir os.scandir
    os.symlink os.system socket.__new__ subprocess.Popen
    """.split()  # noqa: SIM905
)
WATCHED = UNREPEATABLE | EFFECTS | {"exec", "open", "tempfile.mkdtemp"}


def culprit(frame: FrameType | None) -> str:
    """On whose behalf `frame` runs: "importer", "library" or "user"."""
    while frame:
        path = frame.f_code.co_filename
        if path.startswith(("<frozen importlib", "<frozen zipimport", inputs.OURS)):
            return "importer"
        if frame.f_code.co_name == "<module>":
            # What a module of the user's calls at its top level has passed the rule.
            return "library"
        if not inputs.is_installed(path):
            return "user"
        frame = frame.f_back
    return "importer"


class Output:
    """What the head prints through Python, so that each attempt can print it again."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, bytes]] = []
        self._streams = [stream for stream in (sys.stdout, sys.stderr) if stream]
        self._buffers: list[Any] = [stream.buffer for stream in self._streams]
        for buffer in self._buffers:
            self._tap(buffer)

    def _tap(self, buffer: Any) -> None:
        write = buffer.write

        def write_and_keep(data: bytes) -> Any:
            if "write" in vars(buffer):
                self._pieces.append((buffer, bytes(data)))
            return write(data)

        buffer.write = write_and_keep

    def stop(self) -> None:
        for stream in (*self._streams, sys.stdout, sys.stderr):
            try:  # noqa: SIM105 (contextlib is not always loaded)
                stream.flush()
            except (AttributeError, OSError, ValueError):
                pass
        for buffer in self._buffers:
            del buffer.write

    def replay(self) -> None:
        for buffer, data in self._pieces:
            buffer.write(data)
            buffer.flush()


class Head:
    """`on_end` is called once. It is told whether that is between two statements of the user's,
    and why the head is of no use, if so. It returns in this process, and in every fork."""

    def __init__(self, on_end: Callable[[bool, str | None], None]) -> None:
        self._on_end = on_end
        self._watching = True
        self.files = inputs.Files()
        self.outlines: list[Outline] = []
        self.output = Output()
        self.temporary_directories: list[str] = []
        self._tripwires = Tripwires(self._end)

        observer.sought = self.files.sought
        self.variables_read: set[bytes] = set()
        self.variables = inputs.WatchedVariables(self._on_variable)
        self._own_arguments = sys.argv
        self._watched_arguments = sys.argv = inputs.WatchedArguments(sys.argv)
        self._watched_arguments.on_read = self._end
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        observer.after_import("torch._C", self._watch_cuda)
        observer.after_import("threading", self._watch_threads)

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in WATCHED and self._watching:
                self._on_event(event, arguments, sys._getframe().f_back)

        sys.addaudithook(on_event)

    def set_arguments(self, arguments: list[str]) -> None:
        self._own_arguments[1:] = self._watched_arguments[1:] = arguments

    def _end_before(self, owner: Any, name: str) -> None:
        function = getattr(owner, name, None)
        if not self._watching or function is None:
            return

        def end_and_call(*arguments: Any) -> Any:
            self._end()
            return function(*arguments)

        setattr(owner, name, end_and_call)
        self._wrapped.append((owner, name, function, end_and_call))

    def _watch_threads(self, threading: Any) -> None:
        """Not every Python has an audit event for this."""
        self._end_before(getattr(threading, "Thread", None), "start")

    def _watch_cuda(self, extension: Any) -> None:
        """Even asking whether there is a GPU makes CUDA useless in a fork."""
        self._end_before(extension, "_cuda_getDeviceCount")
        self._end_before(extension, "_cuda_init")

    def _end(self, reached: FrameType | None = None, problem: str | None = None) -> None:
        if not self._watching:
            return
        self._watching = False
        for owner, name, function, wrapper in self._wrapped:
            if getattr(owner, name) is wrapper:
                setattr(owner, name, function)
        if _thread.get_native_id() != os.getpid():
            problem = "its imports leave a thread running"
        if self._tripwires.someone_else_traces():
            problem = "it runs under a debugger or another tracer"
        if not self._tripwires.clear(reached):
            problem = problem or "the end of its imports could not be found"
        self.variables.stop()
        if self.variables.is_copy_kept():
            problem = "its imports keep a copy of the environment"
        if sys.argv is self._watched_arguments:
            self._own_arguments[:] = sys.argv[:]
            sys.argv = self._own_arguments
        else:
            problem = "its imports replace sys.argv"
        self._on_end(reached is not None, problem)

    def _on_variable(self, name: bytes) -> None:
        if name.startswith(inputs.ATTEMPT_PREFIXES):
            self._end()
        elif self._watching:
            self.variables_read.add(name)

    def _on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event == "exec":
            self._on_exec(arguments[0], frame)
        elif event == "tempfile.mkdtemp":
            self.temporary_directories.append(os.path.abspath(os.fsdecode(arguments[0])))
        elif event in UNREPEATABLE or (cause := culprit(frame)) == "user":
            self._end()
        elif event == "open" and cause == "library" and not isinstance(arguments[0], int):
            self._on_open(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])

    def _on_open(self, path: str, flags: int) -> None:
        is_temporary = flags & os.O_EXCL or path.startswith(tuple(self.temporary_directories))
        if is_temporary or path.startswith(("/dev/", "/proc/", "/sys/")):
            return
        if flags & (os.O_WRONLY | os.O_RDWR) and not os.path.isdir(path):
            self._end()
        elif not inputs.is_installed(path) and not os.path.isdir(path):
            self.files.note(path)

    def _on_exec(self, code: CodeType, caller: FrameType | None) -> None:
        path = getattr(code, "co_filename", "<")
        is_main = path == getattr(sys.modules["__main__"], "__file__", None)
        if not is_main and inputs.is_installed(path):
            return
        if not is_main and culprit(caller) != "importer":
            # Generated code may have any name. A file that is run some other way is not checked.
            if os.path.isfile(path):
                self._end()
            return
        self.files.note(path)
        try:
            with open(path, "rb") as file:
                outline = Outline(file.read(), path, is_main)
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._end()
            return
        self.outlines.append(outline)
        if self._tripwires.someone_else_traces():
            self._end()
        elif outline.stop_line:
            self._tripwires.expect(code, outline)
