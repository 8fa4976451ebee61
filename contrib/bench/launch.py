#!/usr/bin/env python3
"""Times launches and restarts under `dettrain launch` and torchrun. See README."""

import argparse
import contextlib
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

SCRIPTS = Path(__file__).resolve().with_name("launch_scripts")
OURS = "dettrain"
# torchrun at its best: whichever of these is faster counts.
PEERS = ["torchrun static", "torchrun c10d"]
PATIENCE_S = 120
TRAINING_BETWEEN_KILLS_S = 0.3
RESIDENT_TARGET_MB = 15


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Job:
    """One launch of a script that trains until it is ended."""

    def __init__(self, argv: list[str], env: dict[str, str], scratch: Path, ranks: int) -> None:
        self.marks, self.log = scratch / "marks", scratch / "log"
        self.marks.write_text("")
        self.ranks, self.seen = ranks, 0
        self.pids: dict[int, int] = {}
        env = env | {"BENCH_MARKS": str(self.marks)}
        with self.log.open("w") as log:
            self.started = time.monotonic()
            self.process = subprocess.Popen(argv, env=env, cwd=scratch, stdout=log, stderr=log)

    def next_first_step(self) -> float:
        """When the last rank of the next attempt took it."""
        deadline = time.monotonic() + PATIENCE_S
        while self.marks.read_text().count("\n") < self.seen + self.ranks:
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.process.args!r} took no step:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.02)
        rows = [line.split() for line in self.marks.read_text().splitlines()[self.seen :]]
        self.seen += self.ranks
        self.pids = {int(rank): int(pid) for rank, pid, _ in rows}
        return max(float(row[2]) for row in rows)

    def time_restart(self, victim: int) -> float:
        time.sleep(TRAINING_BETWEEN_KILLS_S)
        killed = time.monotonic()
        os.kill(self.pids[victim % self.ranks], signal.SIGKILL)
        return self.next_first_step() - killed

    def peak_resident_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

    def close(self) -> None:
        if self.process.poll() is None:
            self.process.terminate()
            # Lightning would take its time over TERM.
            for pid in self.pids.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.wait(PATIENCE_S)


def report(measure: str, theirs: float, ours: float, target: float, note: str = "") -> None:
    verdict = "met" if theirs / ours >= target else "MISSED"
    figures = f"{theirs * 1e3:12.0f}{ours * 1e3:12.1f}{theirs / ours:7.2f}"
    print(f"{measure:32}{figures}  {target:g}: {verdict}{note}", flush=True)


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.on_gpu = options.device == "gpu"
        self.ranks = 1 if self.on_gpu else 2
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        self.env = dict(os.environ) | {
            "CUDA_VISIBLE_DEVICES": gpu if self.on_gpu else "",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "PYTHON_EXEC": sys.executable,
            # With its default, a reused store, torchrun fails a third of its restarts.
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def command(self, launcher: str, restarts: int, *program: str) -> list[str]:
        common = [f"--nproc-per-node={self.ranks}", f"--max-restarts={restarts}", *program]
        if launcher == OURS:
            return [self.options.dettrain, "launch", *common]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--monitor-interval=0.01"]
        if launcher == "torchrun static":
            return [*torchrun, f"--master-port={free_port()}", *common]
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1", *common]

    @contextlib.contextmanager
    def job(self, launcher: str, script: str, restarts: int) -> Iterator[Job]:
        argv = self.command(launcher, restarts, str(SCRIPTS / f"with_{script}.py"))
        with contextlib.closing(Job(argv, self.env, self.scratch, self.ranks)) as job:
            yield job

    def time_no_op(self, launcher: str, *program: str) -> float:
        argv = self.command(launcher, 0, *program)
        started = time.monotonic()
        subprocess.run(argv, env=self.env, cwd=self.scratch, check=True, capture_output=True)
        return time.monotonic() - started

    def time_first_step(self, launcher: str, script: str) -> float:
        """With restarts allowed, so that ours pays for leaving its paused copies."""
        with self.job(launcher, script, 3) as job:
            return job.next_first_step() - job.started

    def race(self, measure: str, target: float, time_once: str, *arguments: str) -> None:
        """Medians. The launchers take turns, since a machine's speed drifts."""
        seconds: dict[str, list[float]] = {launcher: [] for launcher in [OURS, *PEERS]}
        for _ in range(self.options.rounds):
            for launcher, samples in seconds.items():
                samples.append(getattr(self, time_once)(launcher, *arguments))
        medians = {launcher: statistics.median(samples) for launcher, samples in seconds.items()}
        report(measure, min(medians[peer] for peer in PEERS), medians[OURS], target)

    def no_op(self) -> None:
        (self.scratch / "empty.py").write_text("")
        self.race("no-op, true", 30, "time_no_op", "--no-python", "true")
        self.race("no-op, empty script", 30, "time_no_op", "empty.py")

    def launch(self) -> None:
        for script in self.options.scripts:
            self.race(f"launch to first step, {script}", 1.4, "time_first_step", script)

    def time_restarts(self, launcher: str, script: str, kills: int) -> tuple[list[float], float]:
        """The budget is the number of kills, so a restart that fails ends the benchmark."""
        with self.job(launcher, script, kills) as job:
            job.next_first_step()
            return [job.time_restart(kill) for kill in range(kills)], job.peak_resident_mb()

    def restart(self) -> None:
        for script in self.options.scripts:
            # The static rendezvous cannot be given a fresh store.
            theirs, _ = self.time_restarts("torchrun c10d", script, self.options.peer_kills)
            ours, resident_mb = self.time_restarts(OURS, script, self.options.kills)
            small = "met" if resident_mb < RESIDENT_TARGET_MB else "MISSED"
            report(
                f"kill to next step, {script}",
                statistics.median(theirs),
                statistics.median(ours),
                10 if self.on_gpu else 20,
                f"; {len(ours)} of {self.options.kills} restarts, the slowest "
                f"{max(ours) * 1e3:.0f} ms; agent {resident_mb:.1f} MB, "
                f"{RESIDENT_TARGET_MB}: {small}",
            )


def main() -> None:
    measures, scripts = ["no-op", "launch", "restart"], ["ddp", "lightning", "trainer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--measures", nargs="+", choices=measures, default=measures)
    parser.add_argument("--scripts", nargs="+", choices=scripts, default=scripts)
    parser.add_argument("--dettrain", default="dettrain", help="the program to run")
    parser.add_argument("--rounds", type=int, default=5, help="launches of each launcher")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--peer-kills", type=int, default=7)
    options = parser.parse_args()
    if "/" in options.dettrain:
        options.dettrain = os.path.abspath(options.dettrain)

    print(f"{'measure':32}{'torchrun ms':>12}{'dettrain ms':>12}{'ratio':>7}  target")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for measure in options.measures:
            getattr(bench, measure.replace("-", "_"))()


if __name__ == "__main__":
    main()
