"""A training loop that the config drives, through the sequencer of dettrain/sequencer.h."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _library
from ._library import Error, check, last_error, library, take_text
from ._random import random_state, set_random_state

if TYPE_CHECKING:
    from ._run import Run

_OURS = "dettrain"


class Workload:
    """A stretch of training, whose steps it yields, or a validation."""

    def __init__(self, run: Run, training: bool, step: int, until: int) -> None:
        self.training = training
        self.step = step  # how many batches have been trained
        self._run = run
        self._until = until
        self._stopped = False
        self._sums: dict[str, list[Any]] = {}

    def __iter__(self) -> Iterator[int]:
        while self.step < self._until and not self._stopped:
            yield self.step
            self.step += 1
            self._stopped = self._run.should_stop()

    def add(self, metrics: Mapping[str, Any], weight: float = 1) -> None:
        """Their weighted means, over the workload and over all ranks, are reported at its end."""
        for name, value in metrics.items():
            detached = value.detach().float() if hasattr(value, "detach") else value
            total = self._sums.setdefault(name, [0, 0])
            total[0] = total[0] + (detached if weight == 1 else detached * weight)
            total[1] += weight

    def _report(self) -> dict[str, float]:
        own = {name: [float(part) for part in total] for name, total in self._sums.items()}
        ranks = self._run.allgather(own)
        means = {}
        for name in {name: None for sums in ranks for name in sums}:
            total, weight = (sum(sums[name][i] for sums in ranks if name in sums) for i in (0, 1))
            means[name] = total / weight if weight else math.nan
        if means:
            self._run.report(self.step, means, "training" if self.training else "validation")
        return means


class Workloads:
    """Yields what to do next. `step` is where training stands; `total_steps`, where it ends."""

    def __init__(
        self,
        run: Run,
        objects: Mapping[str, Any],
        course: _library.Course,
        replicated: bool | Collection[str],
        mesh: Any,
    ) -> None:
        for name, value in objects.items():
            stateful = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
            if not stateful or name == _OURS:
                raise TypeError(f"{name} needs state_dict(), load_state_dict() and its own name")
        self._run = run
        self._objects = objects
        self._replicated = list(objects) if replicated is True else replicated
        self._random: dict[str, Any] = {}
        self._sequencer = library().sequencer_create(library().config(run._handle), course)
        if not self._sequencer:
            raise last_error()
        weakref.finalize(self, library().sequencer_destroy, self._sequencer)
        self.total_steps: int = library().sequencer_total_steps(self._sequencer)
        self.stopped = False  # early, to be continued
        run.set_total_steps(self.total_steps)
        self._restore(mesh)

    @property
    def step(self) -> int:
        return int(library().sequencer_next(self._sequencer).step)

    def _restore(self, mesh: Any) -> None:
        origin = self._run.origin
        state = self._run.restore(mesh=mesh)
        if not origin:
            return
        if origin.foreign:
            # Only weights: an optimizer's state would bring the other trial's learning rate.
            wanted = [name for name, value in self._objects.items() if hasattr(value, "parameters")]
        else:
            wanted = [*self._objects, _OURS]
        if missing := [name for name in wanted if not isinstance(state, dict) or name not in state]:
            self._run.give_up(f"the save that the trial starts from has no {missing[0]!r}")
        for name in wanted:
            if name != _OURS:
                self._objects[name].load_state_dict(state.pop(name))
        if not origin.foreign:
            note = state[_OURS]["sequencer"].encode()
            check(library().sequencer_resume(self._sequencer, origin.step, note))
            self._random = state[_OURS]["random"] if self._run.rank < origin.ranks else {}

    def _save(self, step: int, keep: bool) -> None:
        state = {name: value.state_dict() for name, value in self._objects.items()}
        note = take_text(library().sequencer_note(self._sequencer))
        state[_OURS] = {"sequencer": note, "random": random_state()}
        self._run.save(step, state, replicated=self._replicated, keep=keep)
        library().sequencer_saved(self._sequencer)

    def _conclude(self, work: Workload) -> None:
        if work.step < work._until and not work._stopped:
            raise Error("a training workload was left unfinished: use `for step in work`")
        means = work._report()
        if work.training:
            library().sequencer_trained(self._sequencer, work.step)
        else:
            metric = self._run.config.get("searcher", {}).get("metric")
            library().sequencer_validated(self._sequencer, means.get(metric, math.nan))
        if work._stopped:
            self.stopped = self.step < self.total_steps
            library().sequencer_stop(self._sequencer)

    def __iter__(self) -> Iterator[Workload]:
        # Only now, because making a DataLoader's iterator draws from torch's generator.
        set_random_state(self._random)
        self._random = {}
        while (todo := library().sequencer_next(self._sequencer)).kind != _library.TERMINATE:
            if todo.kind == _library.CHECKPOINT:
                self._save(todo.step, bool(todo.save_flags & _library.SAVE_KEEP))
                continue
            work = Workload(self._run, todo.kind == _library.TRAIN, todo.step, todo.until)
            yield work
            self._conclude(work)
