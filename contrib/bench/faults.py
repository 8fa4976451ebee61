#!/usr/bin/env python3
"""Times what killed agents and workers cost under `dettrain launch` and torchrun. See README."""

import argparse
import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from launch import OURS, SCRIPTS, Bench, Job, free_port, report
from torch.distributed import TCPStore  # type: ignore[attr-defined]

PEER = "torchrun c10d"
# Whole seconds above 0 are all that it takes, and with one attempt it loses living agents.
TUNED_TIMERS = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=2"
KILL_PERIOD_S = 10
SETTLING_S = 1
GOODPUT_TARGET = 0.97
SLOW_FIRST_STEPS = 2  # of an attempt: DDP arranges its buckets


class Yield(NamedTuple):
    steps_per_s: float
    training_share: float  # of the time: in steps that were kept, less the launcher's CPU time


def kept_steps_s(job: Job) -> list[float]:
    """How long each step took, up to the one that the job is at."""
    seconds: list[float] = []
    rows = [line.split() for line in job.marks.with_name("steps").read_text().split("\n")[:-1]]
    usual = statistics.median(float(row[2]) for row in rows)
    for step, age, took in rows:
        seconds[int(step) - 1 :] = [usual if int(age) < SLOW_FIRST_STEPS else float(took)]
    return seconds


def launcher_cpu_s(job: Job) -> float:
    fields = Path(f"/proc/{job.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Faults(Bench):
    @contextlib.contextmanager
    def start(self, argv: list[str], ranks: int) -> Iterator[Job]:
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as directory,
            contextlib.closing(Job(argv, self.env, Path(directory), ranks)) as job,
        ):
            yield job

    def agent_command(self, launcher: str, port: int) -> list[str]:
        flags = ["--nnodes=1:2", "--nproc-per-node=1", "--max-restarts=3", "--rdzv-backend=c10d"]
        flags += [f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=bench"]
        script = str(SCRIPTS / "with_ddp.py")
        if launcher == OURS:
            run = str(self.scratch / f"run-{time.monotonic_ns()}")
            return [self.options.dettrain, "launch", *flags, "-o", run, script]
        flags += ["--monitor-interval=0.01", "--local-addr=127.0.0.1"]
        flags += [f"--rdzv-conf=is_host=0,{TUNED_TIMERS}"]
        return [sys.executable, "-m", "torch.distributed.run", *flags, script]

    def time_agent_kill(self, launcher: str, rank: int) -> float:
        """Two agents have a worker each. The one with this rank dies, and the other goes on."""
        port = free_port()
        argv = self.agent_command(launcher, port)
        # In one of torchrun's agents, where it is by default, the store would end the job with it.
        _store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
        with self.start(argv, 1) as first, self.start(argv, 1) as second:
            while first.pids.keys() | second.pids.keys() != {0, 1}:
                for job in (first, second):
                    job.next_first_step()
            victim, survivor = (first, second) if rank in first.pids else (second, first)
            time.sleep(SETTLING_S)
            killed = time.monotonic()
            victim.process.kill()
            # torchrun would leave it running, and notice nothing.
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim.pids[rank], signal.SIGKILL)
            return survivor.next_first_step() - killed

    def agent(self) -> None:
        print(f"{'measure':32}{'torchrun ms':>12}{'dettrain ms':>12}{'ratio':>7}  target")
        for measure, rank in (("agent killed", 1), ("leader killed", 0)):
            turns = [
                (self.time_agent_kill(PEER, rank), self.time_agent_kill(OURS, rank))
                for _ in range(self.options.rounds)
            ]
            theirs, ours = zip(*turns, strict=True)
            slowest = f"; our slowest {max(ours) * 1e3:.0f} ms, its fastest {min(theirs) * 1e3:.0f}"
            report(measure, statistics.median(theirs), statistics.median(ours), 10, slowest)

    def measure_yield(self, launcher: str, period: int) -> Yield:
        """With a period of 0 it never saves, and is never killed."""
        way = OURS if launcher == OURS else "torch"
        program = str(SCRIPTS / "with_saves.py"), way, str(period)
        with self.start(self.command(launcher, self.options.kills, *program), self.ranks) as job:
            job.next_first_step()
            time.sleep(SETTLING_S)
            began, skipped, cpu_s = time.monotonic(), len(kept_steps_s(job)), launcher_cpu_s(job)
            for kill in range(self.options.kills if period else 0):
                sleep_until(began + (kill + 0.5) * KILL_PERIOD_S)
                os.kill(job.pids[kill % self.ranks], signal.SIGKILL)
                job.next_first_step()
            sleep_until(began + self.options.kills * KILL_PERIOD_S)
            spent_s, kept = time.monotonic() - began, kept_steps_s(job)[skipped:]
            return Yield(len(kept) / spent_s, (sum(kept) - launcher_cpu_s(job) + cpu_s) / spent_s)

    def goodput(self) -> None:
        """Each launcher is held against its own unbroken run."""
        periods = {OURS: self.options.periods, PEER: self.options.peer_periods}
        runs: dict[tuple[str, int], list[Yield]] = defaultdict(list)
        for _ in range(self.options.rounds):
            for launcher, candidates in periods.items():
                for period in [0, *candidates]:
                    runs[launcher, period].append(self.measure_yield(launcher, period))
        means = {key: Yield(*map(statistics.mean, zip(*runs[key], strict=True))) for key in runs}

        print(f"{'launcher':16}{'period':>7}{'steps/s':>9}{'by rate':>9}{'by share':>10}")
        lost = dict.fromkeys(periods, 1.0)
        for (launcher, period), mean in means.items():
            by_rate, by_share = (a / b for a, b in zip(mean, means[launcher, 0], strict=True))
            figures = f"{mean.steps_per_s:9.1f}{by_rate:9.1%}{by_share:10.1%}"
            print(f"{launcher:16}{period or 'never':>7}{figures}")
            if period:
                lost[launcher] = min(lost[launcher], 1 - by_share)
        tenth = "met" if lost[OURS] <= lost[PEER] / 10 else "MISSED"
        enough = "met" if 1 - lost[OURS] >= GOODPUT_TARGET else "MISSED"
        print(f"time lost, by share: {lost[OURS]:.1%} against {lost[PEER]:.1%}; a tenth: {tenth}")
        print(f"goodput, by share: {1 - lost[OURS]:.1%}; {GOODPUT_TARGET:.0%}: {enough}")


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["agent", "goodput"])
    parser.add_argument("--dettrain", default="dettrain", help="the program to run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kills", type=int, default=3, help="in each run of goodput")
    for flag, default in (("--periods", [8, 16]), ("--peer-periods", [30, 60])):
        parser.add_argument(
            flag, type=int, nargs="+", default=default, help="steps between saves; the best counts"
        )
    parser.set_defaults(device="cpu")
    options = parser.parse_args()
    if "/" in options.dettrain:
        options.dettrain = os.path.abspath(options.dettrain)
    with tempfile.TemporaryDirectory() as scratch:
        getattr(Faults(options, Path(scratch)), options.measure)()


if __name__ == "__main__":
    main()
