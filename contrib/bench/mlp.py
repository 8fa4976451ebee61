#!/usr/bin/env python3
"""Times a training step of dettrain-mlp beside PyTorch's, and prints a table. See README."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PEER = Path(__file__).with_name("mlp_torch.py")
FEATURES, CLASSES, RECORDS = 784, 10, 60 * 1024
CPU_RANKS = 2
WINDOWS = 5
OURS = "dettrain-mlp"

# The seconds a step in each window, for each contender.
Timings = dict[str, list[float]]


@dataclass(frozen=True)
class Case:
    hidden: tuple[int, ...]
    batch: int

    @staticmethod
    def parse(text: str) -> "Case":
        hidden, batch = text.split(":")
        return Case(tuple(int(width) for width in hidden.split("-")), int(batch))

    @property
    def widths(self) -> list[int]:
        return [FEATURES, *self.hidden, CLASSES]

    @property
    def flops(self) -> int:
        """Three products a layer, but the first needs no gradient for its input."""
        sizes = [inputs * outputs for inputs, outputs in itertools.pairwise(self.widths)]
        return 2 * self.batch * (3 * sum(sizes) - sizes[0])


CASES = ["512-512:128", "512-512:1024", "128:128", "256-256-256-256:256", "2048-2048:512"]

# The least that a peer's time over ours should be.
TARGETS = {
    ("512-512:128", "DDP"): 3.0,
    ("512-512:128", "one process"): 1.5,
    ("512-512:128", "sgemm floor"): 0.7,
    ("512-512:1024", "sgemm floor"): 0.7,
    ("512-512:128", "compiled graph"): 2.0,
    ("512-512:1024", "compiled graph"): 2.0,
}


def write_records(stem: Path, count: int) -> dict[str, str]:
    files = {name: f"{stem}-{name}.npy" for name in ("features", "labels")}
    random = np.random.default_rng(0)
    np.save(files["features"], random.integers(256, size=(count, FEATURES), dtype=np.uint8))
    np.save(files["labels"], random.integers(CLASSES, size=count))
    return files


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.on_gpu = options.device == "gpu"
        self.cores = sorted(os.sched_getaffinity(0))[: None if self.on_gpu else CPU_RANKS]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "OMP_"))}
        gpu = self.env.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        self.env |= {"CUDA_VISIBLE_DEVICES": gpu if self.on_gpu else "", "GLOO_SOCKET_IFNAME": "lo"}
        self.files = write_records(scratch / "train", RECORDS)
        self.few = write_records(scratch / "validation", CLASSES)

    def steps(self, case: Case) -> int:
        """Enough for a window of a tenth of a second or more."""
        step_s = 2e-5 + case.flops / 2e14 if self.on_gpu else 1e-4 + case.flops / 4e11
        return max(3, round(0.1 / step_s))

    def start(self, argv: list[str], cores: list[int], **env: str) -> "subprocess.Popen[str]":
        pinned = ["taskset", "-c", ",".join(map(str, cores)), *argv]
        return subprocess.Popen(
            pinned, env=self.env | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    @staticmethod
    def output(process: "subprocess.Popen[str]") -> str:
        stdout, stderr = process.communicate()
        if process.returncode != 0:
            sys.exit(f"{process.args!r} failed:\n{stderr}")
        return stdout

    def time_ours(self, case: Case) -> Timings:
        """By the times of its reports, so that everything a real run does is counted."""
        steps = self.steps(case)
        config = {
            "command": OURS,
            "data": {"train": self.files, "validation": self.few},
            "hyperparameters": {"hidden": case.hidden, "global_batch_size": case.batch},
            "searcher": {"name": "single", "max_length": {"batches": steps * (WINDOWS + 1)}},
            "scheduling_unit": steps,
            "resources": {"slots_per_node": 1 if self.on_gpu else CPU_RANKS},
        }
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            file, run = f"{directory}/exp.yaml", f"{directory}/run"
            Path(file).write_text(json.dumps(config))
            self.output(self.start([self.options.dettrain, file, "-o", run], self.cores))
            listing = self.start([self.options.dettrain, "metrics", run, "--json"], self.cores)
            rows = [json.loads(line) for line in self.output(listing).splitlines()]
        marks = [row["time"] for row in rows if row["group"] == "training"]
        return {OURS: [(end - start) / steps for start, end in itertools.pairwise(marks)]}

    def time_peer(self, case: Case, python: str, mode: str) -> Timings:
        groups = [[core] for core in self.cores] if mode == "ddp" else [self.cores]
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            job = {"widths": case.widths, "batch": case.batch, "flops": case.flops, **self.files}
            job |= {"steps": self.steps(case), "windows": WINDOWS, "store": f"{directory}/store"}
            ranks = [
                self.start(
                    [python, str(PEER), mode, json.dumps(job)],
                    cores,
                    RANK=str(rank),
                    WORLD_SIZE=str(len(groups)),
                    OMP_NUM_THREADS=str(len(cores)),
                    # Otherwise each step gets its gradients from the kernel, page by page.
                    MALLOC_MMAP_MAX_="0",
                    MALLOC_TRIM_THRESHOLD_=str(2**32),
                )
                for rank, cores in enumerate(groups)
            ]
            outputs = [self.output(rank) for rank in ranks]
        timings: Timings = json.loads(outputs[0].splitlines()[-1])  # after gloo's greeting
        return timings

    def measure(self, case: Case) -> dict[str, float]:
        """Medians. The contenders take turns, since a machine's speed drifts."""
        pooled: dict[tuple[str, str], list[float]] = defaultdict(list)
        for _, python in itertools.product(range(self.options.rounds), self.options.python):
            pooled[OURS, ""] += self.time_ours(case)[OURS]
            for mode in ["gpu"] if self.on_gpu else ["ddp", "threads"]:
                for name, seconds in self.time_peer(case, python, mode).items():
                    pooled[name, python] += seconds
        best: dict[str, float] = {}
        for (name, _), seconds in pooled.items():
            best[name] = min(best.get(name, np.inf), statistics.median(seconds))
        return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="WIDTH-WIDTH:BATCH")
    parser.add_argument("--dettrain", default="dettrain", help="the program to run")
    parser.add_argument(
        "--python", action="append", help="one with PyTorch; of several, the fastest counts"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    options.python = options.python or [sys.executable]
    if options.device == "cpu" and len(os.sched_getaffinity(0)) < CPU_RANKS:
        parser.error(f"the CPU benchmark needs {CPU_RANKS} cores")

    print(f"{'hidden:batch':21}{'peer':16}{'its us':>8}{'our us':>8}{'ratio':>7}  target")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for case in options.cases:
            seconds = bench.measure(Case.parse(case))
            ours = seconds.pop(OURS)
            for peer, theirs in seconds.items():
                line = f"{case:21}{peer:16}{theirs * 1e6:8.0f}{ours * 1e6:8.0f}{theirs / ours:7.2f}"
                if target := TARGETS.get((case, peer)):
                    line += f"  {target:g}: {'met' if theirs / ours >= target else 'MISSED'}"
                print(line, flush=True)


if __name__ == "__main__":
    main()
