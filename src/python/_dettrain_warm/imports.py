"""Seeing imports happen, without changing them."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Observer:
    """A finder that finds nothing of its own."""

    def __init__(self) -> None:
        self.sought: set[str] | None = None  # if set, gets each module's last name
        self._callbacks: dict[str, Callable[[Any], None]] = {}

    def after_import(self, name: str, callback: Callable[[Any], None]) -> None:
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._callbacks[name] = callback

    def forget(self, name: str) -> None:
        self._callbacks.pop(name, None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self.sought is not None:
            self.sought.add(name.rpartition(".")[2])
        if name not in self._callbacks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                # Only a loader with a name belongs to this module alone.
                if getattr(spec.loader, "name", None) == name:
                    self._follow(spec.loader, self._callbacks[name])
                return spec
        return None

    @staticmethod
    def _follow(loader: Any, callback: Callable[[Any], None]) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            callback(module)

        loader.exec_module = exec_module


observer = Observer()
sys.meta_path.insert(0, observer)


_PRISTINE_PATH = list(sys.path)
_private: dict[str, Any] = {}


def import_privately(name: str) -> Any:
    """For a module of the standard library that is needed once the user's may shadow it."""
    if name not in _private:
        theirs, sys.path = sys.path, _PRISTINE_PATH
        try:
            _private[name] = __import__(name)
        finally:
            sys.path = theirs
    return _private[name]
