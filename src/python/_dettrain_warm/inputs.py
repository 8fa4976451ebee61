"""What a head has read, and so depends on: variables, arguments and files."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    Variables = dict[bytes, bytes]

# A fork is given these anew. C code may have read any other unseen, so the rest must not change.
ATTEMPT_PREFIXES = (
    b"MASTER_",
    b"TORCHELASTIC_RESTART_COUNT",
    b"TORCHELASTIC_ERROR_FILE",
    b"DETTRAIN_WORKER",
    b"DETTRAIN_TRIAL_",
    b"DETTRAIN_HPARAMS",
    b"DETTRAIN_SEED",
    b"JAX_COORDINATOR_",
    b"PMI_",
    b"PMIX_",
    b"OMPI_MCA_btl_vader_backing_directory",
    b"OMPI_MCA_btl_sm_backing_directory",
)

# These change when a trial shrinks or grows. A fork is given them anew too, unless the head read
# one that has changed. C code reads them on joining a group, which a head that is kept has not.
PLACE_PREFIXES = (
    *(b"RANK", b"WORLD_SIZE", b"LOCAL_WORLD_SIZE", b"LOCAL_SIZE", b"CROSS_RANK", b"CROSS_SIZE"),
    *(b"GROUP_RANK", b"GROUP_WORLD_SIZE", b"ROLE_RANK", b"ROLE_WORLD_SIZE"),
    *(b"SLURM_PROCID", b"SLURM_NODEID", b"SLURM_NTASKS", b"SLURM_NPROCS", b"SLURM_NNODES"),
    *(b"SLURM_TASKS_PER_NODE", b"SLURM_STEP_NUM_", b"SLURM_STEP_TASKS_PER_NODE", b"SLURM_STEP_ID"),
    *(b"OMPI_", b"GLOO_SOCKET_IFNAME", b"NCCL_SOCKET_"),
)

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
OURS = os.path.dirname(os.path.dirname(__file__)) + "/"


def is_installed(path: str) -> bool:
    """Anything else is the user's own, editable installations included."""
    return (
        "/site-packages/" in path
        or "/dist-packages/" in path
        or path.startswith((STANDARD_LIBRARY, OURS, "<"))
    )


def environment_data() -> Variables:
    data: Variables = vars(os.environ)["_data"]
    return data


class WatchedVariables(dict):  # type: ignore[type-arg]
    """Stands in for the dictionary inside os.environ, until `stop`.

    tqdm, fsspec and others go through all variables in search of their own. That does not count as
    reading the attempt's, if they let go of them.
    """

    def __init__(self, on_read: Callable[[bytes], None]) -> None:
        super().__init__(environment_data())
        self.written: set[bytes] = set()
        self._on_read = on_read
        self._unscanned: list[bytes] = []  # the next one last
        self._lending = False
        self._lent: list[str] = []
        self._decode = vars(os.environ)["decodevalue"]
        vars(os.environ).update(_data=self, decodevalue=self._decode_and_note)
        vars(os.environb).update(_data=self)

    def stop(self) -> None:
        data = dict(self.items())
        vars(os.environ).update(_data=data, decodevalue=self._decode)
        vars(os.environb).update(_data=data)

    def __iter__(self) -> Iterator[bytes]:
        self._unscanned = list(self.keys())[::-1] if is_library_function(sys._getframe(1)) else []
        return super().__iter__()

    def __getitem__(self, name: bytes) -> Any:
        if self._unscanned[-1:] == [name]:
            self._lending = self._unscanned.pop().startswith(ATTEMPT_PREFIXES)
        elif name not in self.written:
            self._on_read(name)
        # That may have returned in a fork, with another environment.
        return dict.__getitem__(environment_data(), name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self.written.add(name)
        super().__setitem__(name, value)

    def __delitem__(self, name: bytes) -> None:
        self.written.add(name)
        super().__delitem__(name)

    def _decode_and_note(self, value: bytes) -> str:
        text: str = self._decode(value)
        # Shorter strings are shared by the whole interpreter.
        if self._lending and len(text) > 1:
            self._lent.append(text)
        self._lending = False
        return text

    def is_copy_kept(self) -> bool:
        def is_held() -> bool:
            unheld, *counts = map(sys.getrefcount, [object(), *self._lent])
            return any(count > unheld + 1 for count in counts)

        if is_held():
            gc.collect()
        return is_held()


def is_library_function(frame: FrameType | None) -> bool:
    """Of the code that is using os.environ. At a module's top level, a copy is made to be kept."""
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    if not frame or frame.f_code.co_name == "<module>":
        return False
    return is_installed(frame.f_code.co_filename)


def set_variables(values: dict[bytes, bytes | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


class WatchedArguments(list):  # type: ignore[type-arg]
    """Stands in for sys.argv."""

    on_read: Callable[[], None]

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.on_read()
        return super().__getitem__(index)


def _reports_read(name: str) -> Any:
    def method(self: WatchedArguments, *arguments: Any) -> Any:
        self.on_read()
        return getattr(list, name)(self, *arguments)

    return method


for _name in (
    *("__add__", "__contains__", "__eq__", "__iter__", "__len__", "__repr__", "__reversed__"),
    *("append", "copy", "count", "extend", "index", "insert", "pop", "remove"),
):
    setattr(WatchedArguments, _name, _reports_read(_name))


def fingerprint(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Files:
    """The files that a head read, and the directories where it looked for modules."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, tuple[int, ...] | None] = {}
        self._modules: dict[str, set[str]] = {}
        self.sought: set[str] = set()

    def note(self, path: str) -> None:
        path = os.path.abspath(path)
        if path not in self._fingerprints:
            self._fingerprints[path] = fingerprint(path)

    def note_search_path(self) -> None:
        for directory in map(os.path.abspath, map(str, list(sys.path_importer_cache))):
            if not is_installed(directory + "/"):
                self._modules[directory] = self._sought_in(directory)
            elif directory.endswith("-packages"):
                # It changes when anything is installed or removed.
                self.note(directory)

    def _sought_in(self, directory: str) -> set[str]:
        """The run's own output changes these directories all the time, so names are compared."""
        try:
            names = os.listdir(directory)
        except OSError:
            return set()
        return {
            name
            for name in names
            if name.partition(".")[0] in self.sought
            and (
                name.endswith((".py", ".pyc", ".so"))
                or os.path.exists(f"{directory}/{name}/__init__.py")
            )
        }

    def find_change(self) -> str | None:
        for path, before in self._fingerprints.items():
            if fingerprint(path) != before:
                return f"{path} has changed"
        for directory, names in self._modules.items():
            if differing := self._sought_in(directory) ^ names:
                return f"{directory}/{min(differing)} has come or gone"
        return None
