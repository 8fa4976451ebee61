"""A run of workers/walker.c, which goes on until a test lets it finish."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .cli import Dettrain
from .waiting import wait_until


class Footprint(NamedTuple):
    attempt: int
    size: int
    step: int


@dataclass(frozen=True)
class Walker:
    host: str
    pid: int


class Walk:
    def __init__(self, dettrain: Dettrain, directory: Path, program: Path, run: str) -> None:
        self._dettrain = dettrain
        self._directory = directory
        self._program = program
        self.run = run

    def command(self, **config: Any) -> list[str]:
        file = self._dettrain.config({"command": [self._program], **config}, f"{self.run}.yaml")
        return ["dettrain", file.name, "-o", self.run]

    def path(self) -> list[Footprint]:
        file = self._directory / self.run / "trials/1/path"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [Footprint(*map(int, line.split())) for line in lines]

    def wait_for_steps(self, size: int, after_attempt: int = 0) -> int:
        """Until it has taken some more at this size. Returns the attempt that did."""
        before = len(self.path())

        def walking() -> int | None:
            recent = self.path()[before:][-15:]
            steady = len(recent) == 15 and recent[0].attempt == recent[-1].attempt > after_attempt
            return recent[-1].attempt if steady and recent[-1].size == size else None

        return wait_until(walking, f"steps at size {size}, after attempt {after_attempt}")

    def walkers(self, attempt: int, size: int) -> list[Walker]:
        """In rank order."""

        def all_logged() -> list[Any]:
            logs = self._dettrain.run("logs", self.run).stdout
            found = re.findall(rf"attempt {attempt} rank (\d+) from \d+ on (\S+) pid (\d+)", logs)
            return sorted(found) if len(found) == size else []

        return [Walker(host, int(pid)) for _, host, pid in wait_until(all_logged, "the logs")]

    def status(self) -> Any:
        return self._dettrain.status(self.run)

    def trial(self) -> Any:
        return self.status()["trials"][0]

    def finish(self) -> None:
        (self._directory / "finish").touch()

    def repeated_steps(self) -> int:
        return len(self.path()) - self.path()[-1].step

    def assert_whole(self, state: str = "completed") -> None:
        """No two attempts overlapped, the state went through every step, and the end is saved."""
        path = self.path()
        for earlier, later in itertools.pairwise(path):
            assert later.attempt > earlier.attempt or later == earlier._replace(
                step=earlier.step + 1
            )
        assert self.status()["state"] == state
        [latest] = self._dettrain.checkpoints(self.run, "--latest", "--verify")
        assert latest["step"] == path[-1].step
        reports = self._dettrain.metrics(self.run, "training")
        steps = [row["step"] for row in reports]
        assert steps == sorted(set(steps))
        assert steps[-1] == path[-1].step
        assert [row["metrics"]["sum"] for row in reports] == [n * (n + 1) / 2 for n in steps]
