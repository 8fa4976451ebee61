"""Runs at the start of every Python process of a dettrain worker."""

import faulthandler
import os
import signal
import sys
from importlib import machinery, util

import _dettrain_warm

# The agent sends this, only to processes that catch it, to have their stacks printed.
STACK_SIGNAL = signal.SIGRTMIN + 9


def run_hidden_sitecustomize() -> None:
    """Python runs only the first module of this name, and the user may have one too."""
    here = os.path.dirname(os.path.realpath(__file__))
    rest = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = machinery.PathFinder.find_spec("sitecustomize", rest)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = util.module_from_spec(spec)
        spec.loader.exec_module(module)


faulthandler.register(STACK_SIGNAL, file=2, all_threads=True)
run_hidden_sitecustomize()
_dettrain_warm.start()
