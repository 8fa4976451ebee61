"""Lends the library device memory from torch's allocator, where it cannot cause a failure.

The block is freed as soon as the copies are queued. When torch runs short, it waits for the device
and releases such blocks before it gives up. The block belongs to the side stream, so that no tensor
of the job's is ever carved from it and keeps it alive.
"""

from __future__ import annotations

from typing import Any

import torch

from ._library import SaveOptions

# Tensors come and go by a few bytes; one block should serve them all.
_GRAIN_BYTES = 2 << 20


class Lender:
    def __init__(self, device: int) -> None:
        self.device = device
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._wanted = self._allowed = 0
        self._block: torch.Tensor | None = None

    def describe(self, options: SaveOptions) -> None:
        options.device = self.device
        options.stream = torch.cuda.current_stream(self.device).cuda_stream
        options.side_stream = self._side.cuda_stream

    def lend(self, size: Any) -> int | None:
        wanted = -(-size[0] // _GRAIN_BYTES) * _GRAIN_BYTES
        if wanted != self._wanted:
            # NCCL and other libraries allocate behind torch's back, and cannot take it back.
            free, _ = torch.cuda.mem_get_info(self.device)
            self._wanted, self._allowed = wanted, min(wanted, free // 2)
        while self._allowed >= _GRAIN_BYTES:
            try:
                with torch.cuda.stream(self._side):
                    self._block = torch.empty(self._allowed, dtype=torch.uint8, device=self.device)
            except torch.cuda.OutOfMemoryError:
                self._allowed //= 2
            else:
                # Under torch's deterministic mode, empty() queues a fill.
                torch.cuda.current_stream(self.device).wait_stream(self._side)
                size[0] = self._allowed
                return self._block.data_ptr()
        return None

    def take_back(self) -> None:
        self._block = None
