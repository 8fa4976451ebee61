"""Keeps DataLoader's processes alive through Slurm's SIGTERM, which goes to every process of a job.

torch gives them a handler that dies of it, and then fails the worker before it can save.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from ._library import library

_LOOP = "torch.utils.data._utils.worker"
_SIGNALS = "torch.utils.data._utils.signal_handling"


def _shielded_loop(worker_pid: int, *arguments: Any, **options: Any) -> None:
    """Runs in the loader's process, whether that was forked or spawned."""
    __import__(_LOOP)
    signals: Any = sys.modules[_SIGNALS]
    set_handlers = signals._set_worker_signal_handlers

    def set_handlers_and_shield() -> None:
        set_handlers()
        library().shield_helper(worker_pid)

    signals._set_worker_signal_handlers = set_handlers_and_shield
    loop = sys.modules[_LOOP]
    getattr(loop, "_unshielded_loop", loop._worker_loop)(*arguments, **options)


def shield_loaders() -> None:
    """For loaders that start from now on. Does nothing before torch is imported."""
    loop: Any = sys.modules.get(_LOOP)
    known = hasattr(sys.modules.get(_SIGNALS), "_set_worker_signal_handlers")
    if known and hasattr(loop, "_worker_loop") and not hasattr(loop, "_unshielded_loop"):
        loop._unshielded_loop = loop._worker_loop
        loop._worker_loop = functools.partial(_shielded_loop, os.getpid())
