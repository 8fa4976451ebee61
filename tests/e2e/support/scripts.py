"""Python scripts as workers."""

import textwrap
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from .build import BUILD_DIR, SOURCE_DIR
from .cli import Dettrain
from .shell import Process, Shell

PACKAGE_PATH = str(BUILD_DIR / "libexec/dettrain/python")


class Scripts:
    """Runs source text inside `with dettrain.init() as run`, after the imports in `head`."""

    def __init__(self, dettrain: Dettrain, shell: Shell) -> None:
        self._dettrain = dettrain
        self._shell = shell
        shell.env["PYTHONPATH"] = str(SOURCE_DIR / "tests/e2e")

    def config(
        self, source: str, slots: int = 1, extra: Any = None, head: str = "", **hparams: Any
    ) -> Path:
        body = textwrap.indent(textwrap.dedent(source), "    ")
        text = f"import os\nimport dettrain\n{head}\nwith dettrain.init() as run:\n{body}\n"
        self._shell.write("script.py", text)
        return self._dettrain.config(
            {
                "command": "python script.py",
                "hyperparameters": hparams,
                "resources": {"slots_per_node": slots},
                **(extra or {}),
            }
        )

    def start(self, source: str, run: str = "run", env: Any = None, **settings: Any) -> Process:
        return self._dettrain.start(self.config(source, **settings), "-o", run, env=env)

    def run(self, source: str, status: int = 0, **settings: Any) -> Process:
        return self.start(source, **settings).wait(status)

    def stored(self, run: str = "run") -> dict[str, dict[str, Any]]:
        """The tensors in each file of the latest checkpoint."""
        [last] = self._dettrain.checkpoints(run, "--latest", "--verify")
        return {file.stem: load_file(file) for file in Path(last["path"]).glob("*.safetensors")}
