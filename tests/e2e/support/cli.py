"""The dettrain command, run on this machine."""

import json
import os
import textwrap
from pathlib import Path
from typing import Any

from .shell import Process, Shell, Word


class Dettrain:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def config(self, content: str | dict[str, Any], name: str = "exp.yaml") -> Path:
        """Writes an experiment, given as YAML text or as its values."""
        if isinstance(content, str):
            return self._shell.write(name, textwrap.dedent(content))
        return self._shell.write(name, json.dumps(content, indent=2, default=os.fspath) + "\n")

    def start(self, *arguments: Word, **options: Any) -> Process:
        return self._shell.start("dettrain", *arguments, **options)

    def run(self, *arguments: Word, **options: Any) -> Process:
        return self._shell.run("dettrain", *arguments, **options)

    def status(self, run: Word) -> Any:
        return json.loads(self.run("status", run, "--json").stdout)

    def metrics(self, run: Word, group: str | None = None) -> list[Any]:
        return [row for row in self._rows("metrics", run) if group in (None, row["group"])]

    def checkpoints(self, run: Word, *flags: str) -> list[Any]:
        return self._rows("checkpoints", run, *flags)

    def _rows(self, *arguments: Word) -> list[Any]:
        return [json.loads(line) for line in self.run(*arguments, "--json").stdout.splitlines()]
