"""Loads torch._dynamo ahead of need.

An optimizer or DDP imports it on first use, which takes as long as importing torch. It is the one
thing that we run out of order, so it stays hidden until the script asks for it, and is used only if
what it read is then still the same.
"""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from . import inputs
from .imports import import_privately

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .rule import Outline

MODULE = "torch._dynamo"
LAZY_IN_TORCH = ("_dynamo", "_inductor")  # torch imports these when they are missed
SIGNS_OF_USE = rb"\boptim\b|DistributedDataParallel|torch\.compile|FullySharded|fully_shard|Trainer"
SIGNS_OF_SETTINGS = (
    rb"""environ(\[|\.setdefault\()\s*["'](TORCH(INDUCTOR|DYNAMO|_COMPILE|_DYNAMO|_FAKE|_LOGS)"""
    rb"""|INDUCTOR|AOT|TRITON|SYMPY|TMP|TEMP|CXX)"""
    rb"""|environ\[\s*[^"'\s][^\]\n]*\]\s*=[^=]|environ\.update|load_dotenv|putenv"""
)


def is_worthwhile(outlines: list[Outline]) -> bool:
    """Whether the user's source looks as if it will need the module, and not configure it first."""
    torch = sys.modules.get("torch")
    if MODULE in sys.modules or not hasattr(torch, "compile"):
        return False
    search = import_privately("re").search
    yet_to_run = b"\n".join(
        line
        for outline in outlines
        for number, line in enumerate(outline.source.splitlines(), 1)
        if line[:1].isspace() or number >= (outline.stop_line or sys.maxsize)
    )
    return any(search(SIGNS_OF_USE, outline.source) for outline in outlines) and not search(
        SIGNS_OF_SETTINGS, yet_to_run
    )


class Ahead:
    """A finder and loader for the hidden modules. `on_stale` gets a reason, and need not return."""

    def __init__(self, on_stale: Callable[[str], None]) -> None:
        self._on_stale = on_stale
        self._search_path = list(sys.path)
        self._read: dict[bytes, bytes | None] = {}
        self._written: dict[bytes, bytes | None] = {}
        self._filters: list[Any] = []
        self._hidden: dict[str, Any] = {}
        self._specs: dict[str, ModuleSpec | None] = {}
        self._revealed = self._exiting = False

    def load(self) -> None:
        warnings, random, tempfile = map(import_privately, ("warnings", "random", "tempfile"))
        filters, random_state, directory = (
            list(warnings.filters),
            random.getstate(),
            tempfile.tempdir,
        )
        modules, variables = set(sys.modules), dict(os.environb)
        watched = inputs.WatchedVariables(
            lambda name: self._read.update({name: variables.get(name)})
        )
        try:
            __import__(MODULE)
        finally:
            watched.stop()

        self._written = {name: os.environb.get(name) for name in watched.written}
        inputs.set_variables({name: variables.get(name) for name in watched.written})
        self._filters = [entry for entry in warnings.filters if entry not in filters]
        warnings.filters[:] = filters
        random.setstate(random_state)
        tempfile.tempdir = directory
        self._hidden = {
            name: sys.modules.pop(name) for name in list(sys.modules) if name not in modules
        }
        for name in LAZY_IN_TORCH:
            if f"torch.{name}" in self._hidden:
                vars(sys.modules["torch"]).pop(name, None)
        sys.meta_path.insert(0, self)
        # Before the hidden modules' own handlers, which may import.
        atexit.register(setattr, self, "_exiting", True)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._hidden:
            return None
        real = self._specs[name] = getattr(self._hidden[name], "__spec__", None)
        spec = ModuleSpec(name, self, origin=real and real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real and real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        if not self._exiting and (change := self._find_change()):
            self._on_stale(change)
        module = self._hidden.pop(spec.name)
        if not self._revealed:
            self._reveal()
        return module

    def exec_module(self, module: Any) -> None:
        module.__spec__ = self._specs[module.__spec__.name]

    def _reveal(self) -> None:
        """All but MODULE itself, so that the check is made again when that is asked for."""
        self._revealed = True
        for name in [name for name in self._hidden if name != MODULE]:
            module = sys.modules.setdefault(name, self._hidden.pop(name))
            if name.startswith("torch.") and name[len("torch.") :] in LAZY_IN_TORCH:
                setattr(sys.modules["torch"], name[len("torch.") :], module)
        inputs.set_variables(self._written)
        self._read.update(self._written)
        warnings = import_privately("warnings")
        warnings.filters[:0] = self._filters
        warnings._filters_mutated()

    def _find_change(self) -> str | None:
        for variable, value in self._read.items():
            if os.environb.get(variable) != value:
                return f"it sets {os.fsdecode(variable)} before it imports {MODULE}"
        added = [entry for entry in sys.path if entry not in self._search_path]
        for name in self._hidden if added else ():
            rival = None if "." in name else PathFinder.find_spec(name, added)
            if rival and rival.origin:
                return f"it may mean {rival.origin} by {name}"
        return None
