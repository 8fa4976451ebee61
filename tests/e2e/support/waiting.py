import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it is generous to busy machines.
TIMEOUT_S = float(os.environ.get("TEST_TIMEOUT_S", "120"))


def wait_until(probe: Callable[[], T | None], what: str, timeout_s: float = TIMEOUT_S) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.005
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.1)
    return value
