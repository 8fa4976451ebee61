"""The global random generators, which a resumed trial needs to repeat an unbroken one."""

from __future__ import annotations

import struct
import sys
from typing import Any


def random_state() -> dict[str, Any]:
    """Those of random, NumPy, torch and the current GPU, where in use; to be saved by each rank."""
    state: dict[str, Any] = {}
    if random := sys.modules.get("random"):
        version, words, gauss = random.getstate()
        state["python"] = (version, struct.pack(f"<{len(words)}I", *words), gauss)
    if numpy_random := sys.modules.get("numpy.random"):
        state["numpy"] = numpy_random.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_random_state(state: dict[str, Any]) -> None:
    if "python" in state:
        import random

        version, words, gauss = state["python"]
        random.setstate((version, struct.unpack(f"<{len(words) // 4}I", words), gauss))
    if "numpy" in state:
        import numpy

        numpy.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])
