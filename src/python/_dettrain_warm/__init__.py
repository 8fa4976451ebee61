"""Warm starts: see dettrain-warm(7).

Python runs the user's script itself, as in a cold start. We watch its head from the side (head.py),
and where that ends, leave a copy of the process behind (pause.py), whose forks are the later
attempts (paused.py).

This runs before the script's directory is on sys.path, and a module that we import here can no
longer be shadowed by one of the user's. So we keep to those that Python has loaded by now, or has
built in: `_ast` and `_socket`, not `ast` and `socket`.
"""

import os

from . import store

OFFER_VARIABLE = "DETTRAIN_WARM"


def start() -> None:
    """Called by sitecustomize in every Python process of a worker."""
    if "MASTER_PORT" in os.environ:
        store.dial_only_when_listening()
    offer = os.environ.pop(OFFER_VARIABLE, None)
    if offer:
        from . import pause  # most processes have no use for it

        pause.accept_offer(offer)
