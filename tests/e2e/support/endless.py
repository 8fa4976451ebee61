"""dettrain-mlp on two ranks, in the directory "run", until a test stops it."""

import json
from pathlib import Path
from typing import Any

from .cli import Dettrain
from .mlp import Experiment, assert_identical, checkpoint_tensors
from .waiting import wait_until

CHANGES = {"command": "dettrain-mlp", "min_checkpoint_period": {"batches": 5}}


class Endless:
    def __init__(self, dettrain: Dettrain, directory: Path) -> None:
        self._dettrain = dettrain
        self._experiment = Experiment(dettrain, directory)

    def command(self, **config: Any) -> list[str]:
        searcher = {"name": "single", "max_length": {"batches": 10**9}}
        config = {**self._experiment.config, **CHANGES, "searcher": searcher, **config}
        return ["dettrain", self._dettrain.config(config).name, "-o", "run"]

    def wait_for_checkpoint(self) -> None:
        """One that is newer than any so far."""
        before = self._saved_step()
        wait_until(lambda: self._saved_step() > before, "another checkpoint")

    def assert_as_if_unbroken(self) -> None:
        [last] = self._dettrain.checkpoints("run", "--latest", "--verify")
        unbroken = self._experiment.train("unbroken", last["step"], ranks=2, **CHANGES)
        assert_identical(checkpoint_tensors(last), unbroken)

    def _saved_step(self) -> int:
        # It fails until the run has begun.
        listing = self._dettrain.run("checkpoints", "run", "--json", status=None).stdout
        return max((json.loads(line)["step"] for line in listing.splitlines()), default=0)
