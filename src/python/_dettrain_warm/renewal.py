"""Gives a fork anew what a cold start would have had of its own."""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time

from .imports import import_privately, observer
from .inputs import STANDARD_LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TWISTER_WORDS = 624
TWISTS_SEARCHED = 256


def was_only_drawn_from(first: tuple[int, ...], now: tuple[int, ...]) -> bool:
    """Whether one Mersenne Twister key follows from another, rather than from a new seed."""
    twister = import_privately("_random").Random(0)
    twister.setstate((*first, TWISTER_WORDS))
    for _ in range(TWISTS_SEARCHED):
        if twister.getstate()[:TWISTER_WORDS] == now:
            return True
        twister.getrandbits(32 * TWISTER_WORDS)
    return False


def numpy_key(random: Any) -> tuple[int, ...]:
    state = random.get_state(legacy=False)["state"]
    return tuple(state["key"].tolist()) if "key" in state else ()


# For each global generator: its module, what marks its seed, whether two marks come from one seed,
# and how to seed it from the system.
GENERATORS: dict[str, tuple[Callable[..., Any], Callable[..., bool], Callable[..., Any]]] = {
    "random": (
        lambda random: random.getstate()[1][:TWISTER_WORDS],
        was_only_drawn_from,
        lambda random: random.seed(),
    ),
    "numpy.random": (numpy_key, was_only_drawn_from, lambda random: random.seed()),
    "torch": (
        lambda torch: torch.default_generator.initial_seed(),
        # Some releases start with the same seed in every process.
        lambda first, now: first == now != 67280421310721,
        lambda torch: torch.default_generator.seed(),
    ),
}


class Renewal:
    def __init__(self) -> None:
        self._first_marks: dict[str, tuple[Any, Any]] = {}
        self._fork_hooks: list[dict[str, Any]] = []
        self._unseeded: list[str] = []
        self._torch_threads = 0
        for name in GENERATORS:
            observer.after_import(name, self._note_generator)
        self._register_at_fork = os.register_at_fork
        os.register_at_fork = self._note_fork_hooks

    def _note_generator(self, module: Any) -> None:
        try:  # noqa: SIM105 (contextlib is not always loaded)
            self._first_marks[module.__name__] = module, GENERATORS[module.__name__][0](module)
        except AttributeError:  # a module of the user's has that name
            pass

    def _note_fork_hooks(self, **hooks: Any) -> None:
        """Libraries use these to renew ids. The standard library's would undo a seed."""
        self._register_at_fork(**hooks)
        path = sys._getframe(1).f_code.co_filename
        if "-packages/" in path or not path.startswith((STANDARD_LIBRARY, "<")):
            self._fork_hooks.append(hooks)

    def stop_watching(self) -> None:
        if os.register_at_fork == self._note_fork_hooks:
            os.register_at_fork = self._register_at_fork
        for name in GENERATORS:
            observer.forget(name)

    def take_stock(self) -> None:
        for name, (module, first) in self._first_marks.items():
            mark, same_seed, _ = GENERATORS[name]
            if same_seed(first, mark(module)):
                self._unseeded.append(name)
        if "torch" in self._first_marks:
            self._torch_threads = self._first_marks["torch"][0].get_num_threads()

    def apply(self) -> None:
        for name in self._unseeded:
            GENERATORS[name][2](self._first_marks[name][0])
        if self._torch_threads:
            # LLVM's OpenMP reads its variables again after a fork.
            torch = self._first_marks["torch"][0]
            if torch.get_num_threads() != self._torch_threads:
                torch.set_num_threads(self._torch_threads)
        renew_standard_library()
        for hooks in self._fork_hooks:
            for moment in ("before", "after_in_child"):
                hooks.get(moment, bool)()


def renew_standard_library() -> None:
    if hasattr(process := sys.modules.get("multiprocessing.process"), "current_process"):
        process.current_process().authkey = os.urandom(32)  # type: ignore[union-attr]
    if hasattr(threading := sys.modules.get("threading"), "main_thread"):
        threading.main_thread()._native_id = _thread.get_native_id()  # type: ignore[union-attr]
    if started := getattr(sys.modules.get("logging"), "_startTime", None):
        now = time.time_ns() if isinstance(started, int) else time.time()
        vars(sys.modules["logging"])["_startTime"] = now


def thaw_if_finalizers_wait() -> None:
    """At exit. What the head made is frozen, so that the collector neither spends time on it nor
    makes a fork copy it. But a frozen module would keep a file that was never closed from being
    flushed, and nanobind would print its frozen objects as leaks."""
    if any(kind.__module__ == "nanobind" for kind in type.__subclasses__(type)):
        gc.unfreeze()
        return
    young = gc.get_objects()
    finalized = {kind for kind in set(map(type, young)) if hasattr(kind, "__del__")}
    for thing in young:
        if type(thing) in finalized and not is_spent(thing):
            gc.unfreeze()
            return


def is_spent(thing: Any) -> bool:
    kind = type(thing)
    if kind.__name__ == "generator":
        return thing.gi_frame is None
    try:
        return kind.__module__ == "_io" and thing.closed
    except ValueError:  # detached
        return True
