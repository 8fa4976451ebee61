"""Commands that a test runs. Each wait has a deadline, and none outlives the test."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .waiting import TIMEOUT_S, wait_until

Word = str | int | Path
Variables = Mapping[str, str | None]  # None unsets one


class Process:
    """Its output goes to files, so it never blocks and can be read while it runs."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: dict[str, str], log: Path) -> None:
        self._argv = argv
        self._logs = log.with_suffix(".out"), log.with_suffix(".err")
        with self._logs[0].open("ab") as out, self._logs[1].open("ab") as err:
            self._child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def stdout(self) -> str:
        return self._logs[0].read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._logs[1].read_bytes().decode(errors="replace")

    @property
    def status(self) -> int | None:
        """None while it runs; minus the signal that killed it."""
        return self._child.poll()

    def wait(self, status: int | None = 0, timeout_s: float = TIMEOUT_S) -> "Process":
        """Fails the test unless it ends with `status`; None accepts any."""
        self._child.wait(timeout_s)
        assert status in (None, self.status), f"expected status {status} of {self}"
        return self

    def wait_for_output(self, text: str, count: int = 1) -> None:
        def printed() -> bool:
            ended = self.status is not None
            found = (self.stdout + self.stderr).count(text) >= count
            assert found or not ended, f"expected {text!r} from {self}"
            return found

        wait_until(printed, f"{count} of {text!r} in the output")

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """Ends its whole process group."""
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._child.wait(TIMEOUT_S)

    def __str__(self) -> str:
        return (
            f"$ {shlex.join(self._argv)}\nstatus: {self.status}\n"
            f"stdout:\n{self.stdout[-3000:]}\nstderr:\n{self.stderr[-6000:]}"
        )


class Shell:
    """Runs commands in the test's own directory."""

    def __init__(self, cwd: Path, logs: Path, env: Variables) -> None:
        self.cwd = cwd
        self.env = dict(env)
        self.processes: list[Process] = []
        self._logs = logs

    def start(self, *argv: Word, env: Variables | None = None) -> Process:
        merged = {**self.env, **(env or {})}
        process = Process(
            [str(word) for word in argv],
            self.cwd,
            {name: value for name, value in merged.items() if value is not None},
            self._logs / str(len(self.processes)),
        )
        self.processes.append(process)
        return process

    def run(
        self,
        *argv: Word,
        env: Variables | None = None,
        status: int | None = 0,
        timeout_s: float = TIMEOUT_S,
    ) -> Process:
        return self.start(*argv, env=env).wait(status, timeout_s)

    def write(self, name: str, text: str) -> Path:
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def close(self) -> None:
        for process in self.processes:
            process.kill()
