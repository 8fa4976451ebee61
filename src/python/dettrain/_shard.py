"""Which records a rank works on at each step: see dettrain/shard.h."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

from . import _library
from ._library import check, library


class Shard:
    """This rank's part of each global batch. The step is its only position."""

    def __init__(
        self, records: int, global_batch_size: int, rank: int, size: int, shuffle: bool, seed: int
    ) -> None:
        self._shard = _library.Shard(records, global_batch_size, rank, size, shuffle, seed)
        self.steps_per_epoch: int = check(library().shard_steps_per_epoch(self._shard))

    def batch(self, step: int) -> list[int]:
        """The indices at `step`, which counts from 0 across epochs. May be empty."""
        indices = (ctypes.c_int64 * library().shard_capacity(self._shard))()
        return list(indices[: check(library().shard_batch(self._shard, step, indices))])

    def weight(self, step: int) -> float:
        """Multiply this rank's mean loss by it, for DDP's average to be the global batch's mean."""
        total = check(library().shard_global_count(self._shard, step))
        return float(len(self.batch(step)) * self._shard.size / total)

    def batches(self, start: int = 0, stop: int | None = None) -> Batches:
        """A DataLoader's batch_sampler for these steps; by default, to the end of the epoch."""
        epoch = self.steps_per_epoch
        return Batches(self, range(start, (start // epoch + 1) * epoch if stop is None else stop))


class Batches:
    """A rank that has no record at some step gets record 0, with weight 0, to keep in step."""

    def __init__(self, shard: Shard, steps: range) -> None:
        self._shard = shard
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[list[int]]:
        return (self._shard.batch(step) or [0] for step in self.steps)
