"""A worker's connection to its agent."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import _library, _saves
from ._library import Error, check, last_error, library, take_text
from ._loaders import shield_loaders
from ._reports import Reports
from ._shard import Shard
from ._workloads import Workloads


class InvalidHyperparameters(Exception):
    """Raise it inside `with dettrain.init()` to end the trial as invalid, with no restart."""


class Origin(NamedTuple):
    """The save that an attempt starts from."""

    step: int
    ranks: int  # how many made it
    foreign: bool  # it is another trial's: take its weights, and start at step 0
    directory: Path | None  # its files, if save_directory() made it


class Run:
    """Use it from one thread at a time. Every rank makes the collective calls, in one order."""

    def __init__(self) -> None:
        self._lib = library()
        handle = self._lib.init()
        if not handle:
            raise last_error()
        self._open: ctypes.c_void_p | None = ctypes.c_void_p(handle)
        self._users = 0
        info = self._lib.info(handle).contents
        self.rank: int = info.rank
        self.size: int = info.size
        self.local_rank: int = info.local_rank
        self.local_size: int = info.local_size
        self.cross_rank: int = info.cross_rank
        self.cross_size: int = info.cross_size
        self.device: str = f"cuda:{info.device}" if info.device >= 0 else "cpu"
        self.trial_id: int = info.trial_id
        self.attempt: int = info.attempt
        self.seed: int = info.seed
        self.test: bool = info.test
        self.managed: bool = info.managed
        self.trial_dir = Path(os.fsdecode(info.trial_dir))
        self.hparams: dict[str, Any] = self._settings(self._lib.hparams(handle))
        self.config: dict[str, Any] = self._settings(self._lib.config(handle))
        self.data: dict[str, Any] = self.config.get("data") or {}
        self._reports = Reports(self._open)
        self._saver = _saves.Saver()
        self._should_stop = self._lib.should_stop
        self._shield_loaders()

    def _settings(self, value: int | None) -> Any:
        return json.loads(take_text(self._lib.to_json(value))) or {}

    def _shield_loaders(self) -> None:
        if self.managed:
            shield_loaders()

    @property
    def _handle(self) -> ctypes.c_void_p:
        if not self._open:
            raise Error("the run is closed, or belongs to the process that forked this one")
        return self._open

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InvalidHyperparameters):
            self._give_up(_library.INVALID_HPARAMS, str(error) or "invalid hyperparameters")
        self.close()
        if isinstance(error, InvalidHyperparameters):
            raise SystemExit(1)

    def close(self) -> None:
        """Once for each init(); the end of the program does it too."""
        self._users -= 1
        if self._users <= 0:
            self._disconnect()

    def _disconnect(self) -> None:
        handle, self._open = self._open, None
        if handle:
            try:
                self._reports.flush()
            finally:
                self._lib.close(handle)

    def report(self, step: int, metrics: Mapping[str, Any], group: str = "training") -> None:
        """Records rank 0's numbers, which may be tensors. "validation" feeds the searcher."""
        if self.rank == 0 and (self._open or self._handle):
            self._reports.add(step, metrics, group)

    def set_total_steps(self, steps: int) -> None:
        """Gives the progress line its end."""
        check(self._lib.set_total_steps(self._handle, steps))

    def should_stop(self) -> bool:
        """Collective. True from the same call on, on every rank: save, then exit."""
        result: int = self._should_stop(self._open or self._handle)
        return result != 0 and check(result) > 0

    def give_up(self, reason: str, *, restart: bool = False) -> None:
        """Fails the attempt on all ranks, with `reason` shown once, and exits."""
        self._give_up(_library.FAILED if restart else _library.BAD_INPUT, reason)
        raise SystemExit(1)

    def _give_up(self, verdict: int, reason: str) -> None:
        self._lib.give_up(self._handle, verdict, reason.encode(errors="replace"))

    def save(
        self,
        step: int,
        state: Any,
        *,
        replicated: bool | Collection[Any] = False,
        keep: bool = False,
    ) -> None:
        """Collective. Copies the state into memory, from which the agents make it durable.

        `replicated` declares its tensors, or those under some keys, the same on all ranks. Unless
        `keep` is set, it is passed over if a newer save is ready before storage is.
        """
        self._saver.save(self._handle, step, state, replicated, keep, self._reports.flush)

    @contextlib.contextmanager
    def save_directory(self, step: int, *, keep: bool = False) -> Iterator[Path]:
        """Collective. A save of the files that any ranks write under the path, in the block."""
        handle = self._handle
        self._reports.flush()
        path = self._lib.directory_begin(handle, step)
        if not path:
            raise last_error()
        yield Path(os.fsdecode(path))
        check(self._lib.directory_commit(self._handle, _library.SAVE_KEEP if keep else 0))

    @property
    def origin(self) -> Origin | None:
        """None if the trial starts from nothing."""
        found = _library.Origin()
        if not check(self._lib.origin(self._handle, found)):
            return None
        directory = Path(os.fsdecode(found.directory)) if found.directory else None
        return Origin(found.step, found.ranks, found.foreign, directory)

    def restore(self, *, mesh: Any = None) -> Any:
        """What this rank saved last, with its tensors on the CPU; None at the first start.

        A rank that did not exist then gets rank 0's. DTensors are divided anew, over `mesh` or
        over all ranks.
        """
        self._shield_loaders()
        origin = self.origin
        if not origin:
            return None
        if origin.directory:
            raise Error("the save is a directory of files: call restore_directory()")
        rank = self.rank if self.rank < origin.ranks else 0
        state, movable = _saves.restore(self._handle, rank, origin.ranks, mesh)
        if origin.ranks != self.size and not movable and not origin.foreign and self.rank == 0:
            warnings.warn(
                f"{origin.ranks} ranks saved states of their own, and now there are {self.size}: "
                "each gets its own back, and any new one gets rank 0's",
                stacklevel=2,
            )
        return state

    def restore_directory(self) -> Path | None:
        """The verified files of the last save_directory(), to be read only; None at first."""
        origin = self.origin
        if origin and not origin.directory:
            raise Error("the save is not a directory of files: call restore()")
        return origin.directory if origin else None

    def barrier(self, *, local: bool = False) -> None:
        """Collective, like the three below: over all ranks, or with `local` over the node's."""
        check(self._lib.barrier(self._handle, local))

    def broadcast(self, value: Any = None, *, local: bool = False) -> Any:
        """The first rank's value, which may be anything small that save() takes."""
        first = (self.local_rank if local else self.rank) == 0
        text = _saves.to_text(value).encode() if first else b""
        size = ctypes.c_int64(len(text))
        check(self._lib.broadcast(self._handle, local, ctypes.byref(size), ctypes.sizeof(size)))
        data = ctypes.create_string_buffer(text, size.value)
        check(self._lib.broadcast(self._handle, local, data, size.value))
        return _saves.from_text(data.raw)

    def gather(self, value: Any, *, local: bool = False) -> list[Any] | None:
        """Every rank's value, in order, on the first rank; None on the others."""
        texts = self._exchange(self._lib.gather, value, local)
        first = (self.local_rank if local else self.rank) == 0
        return list(map(_saves.from_text, texts)) if first else None

    def allgather(self, value: Any, *, local: bool = False) -> list[Any]:
        return list(map(_saves.from_text, self._exchange(self._lib.allgather, value, local)))

    def _exchange(self, collective: Any, value: Any, local: bool) -> list[bytes]:
        text = _saves.to_text(value).encode()
        count = self.local_size if local else self.size
        size, sizes = ctypes.c_int64(len(text)), (ctypes.c_int64 * count)()
        check(self._lib.allgather(self._handle, local, ctypes.byref(size), 8, sizes))
        width = max(sizes)
        data = ctypes.create_string_buffer(width * count)
        check(collective(self._handle, local, text.ljust(width), width, data))
        view = memoryview(data)
        return [bytes(view[rank * width : (rank + 1) * width]) for rank in range(count)]

    def shard(self, records: int, global_batch_size: int, *, shuffle: bool = True) -> Shard:
        """This rank's part of a data set. The global batches are the same for any rank count."""
        self._shield_loaders()
        return Shard(records, global_batch_size, self.rank, self.size, shuffle, self.seed)

    def workloads(
        self,
        objects: Mapping[str, Any],
        *,
        records: int = 0,
        global_batch_size: int = 0,
        epochs: int = 0,
        replicated: bool | Collection[str] = False,
        mesh: Any = None,
    ) -> Workloads:
        """Restores the objects, which have state_dict() and load_state_dict(), and saves them when
        the config says so. `epochs` is the length where the config has no searcher.max_length.
        """
        batch_size = global_batch_size or self.hparams.get("global_batch_size", 0)
        course = _library.Course(records, batch_size, epochs, self.test)
        return Workloads(self, objects, course, replicated, mesh)


_current: Run | None = None


def _disown() -> None:
    if _current:
        _current._open = None


def _close_at_exit() -> None:
    if _current:
        _current._disconnect()


def init() -> Run:
    """Connects to the agent; under plain python, this is the only worker and nothing is kept.

    While a run is open, every call gives that one.
    """
    global _current  # noqa: PLW0603
    if _current is None:
        os.register_at_fork(after_in_child=_disown)
        atexit.register(_close_at_exit)
    if _current is None or not _current._open:
        _current = Run()
    _current._users += 1
    return _current
