"""What a head has read, and so depends on: variables, arguments and files."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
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
    b"PMIX_",
    b"OMPI_MCA_btl_vader_backing_directory",
    b"OMPI_MCA_btl_sm_backing_directory",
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


class WatchedVariables(dict):  # type: ignore[type-arg]
    """Stands in for the dictionary inside os.environ."""

    on_read: Callable[[bytes], None]
    written: set[bytes]

    def __getitem__(self, name: bytes) -> Any:
        # tqdm and others go through os.environ.items() for their own prefix.
        scanner = sys._getframe(1).f_back
        scanning = (
            scanner is not None
            and scanner.f_code.co_name == "__iter__"
            and scanner.f_back is not None
            and is_installed(scanner.f_back.f_code.co_filename)
        )
        if not scanning and name not in self.written:
            self.on_read(name)
        # on_read may return in a fork, with another environment.
        return dict.__getitem__(environment_data(), name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self.written.add(name)
        super().__setitem__(name, value)

    def __delitem__(self, name: bytes) -> None:
        self.written.add(name)
        super().__delitem__(name)


def environment_data() -> Variables:
    data: Variables = vars(os.environ)["_data"]
    return data


def _use_for_environment(data: Variables) -> None:
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = data


def watch_variables(on_read: Callable[[bytes], None]) -> None:
    watched = WatchedVariables(environment_data())
    watched.on_read, watched.written = on_read, set()
    _use_for_environment(watched)


def unwatch_variables() -> set[bytes]:
    """Returns those that were written meanwhile."""
    watched = environment_data()
    _use_for_environment(dict(watched.items()))
    return getattr(watched, "written", set())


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
