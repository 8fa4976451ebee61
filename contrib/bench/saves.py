#!/usr/bin/env python3
"""Times a save beside dcp.async_save, and what reports and stop checks cost a step. See README."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

WORKER = Path(__file__).with_name("saves_worker.py")
CASES = ["10:8", "10:2000", "1000:8", "1000:4000", "4000:8", "4000:4000"]
# By then all the memory that the saves use has been touched, and the first checks are over.
WARM_UP_SAVES = 3


def run_worker(options: argparse.Namespace, *arguments: str, starts: int = 1) -> list[Any]:
    """The figures of every rank and attempt, in the order of the attempts."""
    figures = []
    with tempfile.TemporaryDirectory(dir=options.dir) as scratch:
        config = Path(scratch, "exp.yaml")
        command = [sys.executable, str(WORKER), *arguments]
        settings = {"command": command, "resources": {"slots_per_node": options.ranks}}
        config.write_text(json.dumps(settings))
        for _ in range(starts):
            launch = [options.dettrain, config, "-o", Path(scratch, "run")]
            done = subprocess.run(launch, capture_output=True, text=True, check=False)
            lines = [line.partition("figures ")[2] for line in done.stdout.splitlines()]
            if not any(lines) or (done.returncode and "as planned" not in done.stderr):
                sys.exit(done.stderr)
            if "straight to storage" in done.stderr:
                print("(short of memory: dettrain wrote straight to storage)")
            figures += [json.loads(line) for line in lines if line]
    return figures


def summarize(figures: list[Any], ranks: int) -> dict[str, Any]:
    """In ms. Ranks train in step, so the slowest counts."""
    saves = [
        {key: 1000 * max(rank["saves"][i][key] for rank in figures[:ranks]) for key in first}
        for i, first in enumerate(figures[0]["saves"])
    ]
    steady = saves[WARM_UP_SAVES:]
    restores = [1000 * row["restore"] for row in figures if "restore" in row]
    return {key: statistics.median(save[key] for save in steady) for key in saves[0]} | {
        "range": (min(save["lost"] for save in steady), max(save["lost"] for save in steady)),
        "first": saves[0]["lost"],
        "restore": [max(restores[i : i + ranks]) for i in range(0, len(restores), ranks)],
    }


def compare_saves(options: argparse.Namespace, case: str) -> None:
    megabytes, tensors = case.split(":")
    arguments = [f"--bytes={megabytes}000000", f"--tensors={tensors}"]
    arguments.append(f"--saves={WARM_UP_SAVES + options.saves}")
    results = {}
    for mode, name in (("ours", "dettrain"), ("peer", "dcp.async_save")):
        figures = run_worker(options, mode, *arguments, starts=2 if mode == "ours" else 1)
        row = results[mode] = summarize(figures, options.ranks)
        spread = "({:.1f} to {:.1f})".format(*row["range"])
        print(
            f"{megabytes:>5} {tensors:>7} {name:<14} {row['call']:7.1f} {row['lost']:7.1f} "
            f"{spread:<18} {row['first']:6.0f} {row['durable']:7.0f} "
            + " / ".join(f"{value:.0f}" for value in row["restore"]),
            flush=True,
        )
    target = 10 if options.gpu else 2
    call, lost = (results["peer"][key] / results["ours"][key] for key in ("call", "lost"))
    verdict = "within the noise" if lost < 0 else "met" if lost >= target else "MISSED"
    print(f"{'ratio':>19} {call:15.1f}x {lost:6.1f}x target {target}x: {verdict}", flush=True)


def time_step_cost(options: argparse.Namespace) -> None:
    for mode in ("float", "tensor"):
        [first] = (row for row in run_worker(options, mode) if row["rank"] == 0)
        worker, agent = first["worker"] * 1e6, first["agent"] * 1e6
        print(
            f"report of a {mode} and stop check, after a step of {first['step'] * 1e3:.2f} ms: "
            f"worker {worker:.1f} us + agent {agent:.1f} us = {(worker + agent) / 10:.2f}% of "
            f"1 ms; target 1%: {'met' if worker + agent < 10 else 'MISSED'}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="MB:TENSORS|step", default=["step", *CASES])
    parser.add_argument("--dettrain", default="dettrain", help="the program")
    parser.add_argument("--dir", help="where checkpoints go")
    parser.add_argument("--gpu", action="store_true", help="one rank on a GPU, not two on CPUs")
    parser.add_argument("--saves", type=int, default=5, help="how many to take the median of")
    options = parser.parse_args()
    options.ranks = 1 if options.gpu else 2
    if "step" in options.cases:
        time_step_cost(options)
    if cases := [case for case in options.cases if case != "step"]:
        print(
            "   MB tensors in ms:            call    lost (range)             first durable restore"
        )
    for case in cases:
        compare_saves(options, case)


if __name__ == "__main__":
    main()
