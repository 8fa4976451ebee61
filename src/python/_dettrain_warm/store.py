"""Rank 0 hosts each attempt's torch store, on a port of that attempt's own, so it starts empty.

A rank that dials before it listens is put to sleep by torch for about half a second, which is
several warm restarts. So the others knock first. They need no help from rank 0, which may be cold,
on another node, or using the port for a server of its own.
"""

from __future__ import annotations

import os
import time

from .imports import import_privately, observer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PATIENCE_S = 20  # after that, torch's own retries and messages take over
SHORTEST_PAUSE_S = 0.001


def wait_for_listener(host: str, port: int) -> None:
    sockets = import_privately("_socket")
    started = time.monotonic()
    while (waited := time.monotonic() - started) < PATIENCE_S:
        knock = sockets.socket(sockets.AF_INET6 if ":" in host else sockets.AF_INET)
        try:
            knock.settimeout(PATIENCE_S - waited)
            knock.connect((host, port))
            return
        except ConnectionRefusedError:
            time.sleep(max(SHORTEST_PAUSE_S, waited / 20))
        except OSError:
            return
        finally:
            knock.close()


def dial_only_when_listening() -> None:
    def wrap(rendezvous: Any) -> None:
        create = getattr(rendezvous, "_create_c10d_store", None)
        if create is None:
            return

        def create_store(hostname: str, port: int, rank: int, *rest: Any, **options: Any) -> Any:
            master = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
            if rank != 0 and master == (hostname, str(port)) and 0 < port < 1 << 16:
                wait_for_listener(hostname, port)
            return create(hostname, port, rank, *rest, **options)

        rendezvous._create_c10d_store = create_store

    observer.after_import("torch.distributed.rendezvous", wrap)
