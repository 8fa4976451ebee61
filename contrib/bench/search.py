#!/usr/bin/env python3
"""Times searches, and compares their results with Ray Tune's and Optuna's. See README."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().with_name("search_scripts")
SEEDS = range(1, 21)
# Each is awk and, with ** for ^, Python: (formula, dimensions, lower bound, upper bound).
FUNCTIONS = {
    "Branin": ("(b-0.129185*a^2+1.591549*a-1)^2+9.602113*cos(a)+9.602113", 2, -5, 10),
    "six-hump camel": ("(4-2.1*a^2+a^4/3)*a^2+a*b+(4*b^2-4)*b^2+1.031629", 2, -3, 3),
    "Rosenbrock": ("100*((b-a^2)^2+(c-b^2)^2+(d-c^2)^2)+(1-a)^2+(1-b)^2+(1-c)^2", 4, -2, 2),
    "Styblinski-Tang": ("+".join(f"({x}^4-16*{x}^2+5*{x})/2+39.16617" for x in "abcde"), 5, -5, 5),
    "Rastrigin": ("+".join(f"{x}^2+10-10*cos(6.283185*{x})" for x in "abc"), 3, -3, 7),
    "sphere": ("+".join(f"{x}^2" for x in "abcdefgh"), 8, -3, 7),
    # The sampler's constants were chosen on the functions above, and not on these.
    "Himmelblau": ("(a^2+b-11)^2+(a+b^2-7)^2", 2, -5, 5),
    "Ackley": (
        "22.718282-20*exp(-0.1*sqrt(a^2+b^2+c^2+d^2))-exp(("
        + "+".join(f"cos(6.283185*{x})" for x in "abcd")
        + ")/4)",
        4,
        -15,
        30,
    ),
    "Zakharov": ("a^2+b^2+c^2+(a/2+b+1.5*c)^2+(a/2+b+1.5*c)^4", 3, -5, 10),
}


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


class Bench:
    def __init__(self, dettrain: str, scratch: Path) -> None:
        self.dettrain, self.scratch, self.run = dettrain, scratch, scratch / "run"
        self.slots = len(os.sched_getaffinity(0))
        self.env = dict(os.environ) | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}

    def search(self, command: list[str], searcher: dict[str, Any], **more: Any) -> float:
        """Returns the seconds from launch to exit."""
        config = {
            "command": command,
            "hyperparameters": {"rate": {"type": "log", "base": 10, "minval": -4, "maxval": -1}},
            "searcher": {"name": "random", **searcher},
            "resources": {"slots_per_node": self.slots},
        }
        if "metric" in searcher:
            config["metric_patterns"] = {"loss": r"loss=(\S+)", "step": r"step=(\d+)"}
        (self.scratch / "exp.yaml").write_text(json.dumps(config | more))
        shutil.rmtree(self.run, ignore_errors=True)
        began = time.monotonic()
        self.call([self.dettrain, "exp.yaml", "-o", str(self.run)])
        return time.monotonic() - began

    def call(self, argv: list[str], **env: str) -> str:
        done = subprocess.run(
            argv, cwd=self.scratch, env=self.env | env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"{argv} failed:\n{done.stderr[-4000:]}")
        return done.stdout

    def trials(self) -> list[dict[str, Any]]:
        return list(json.loads(self.call([self.dettrain, "status", "run", "--json"]))["trials"])

    def overhead(self) -> None:
        each = self.search(["true"], {"max_trials": 2000}) / 2000 * 1e3
        print(f"a trial of true: {each:.2f} ms; 3: {verdict(each < 3)}")
        busy = 10 / self.search(["sleep", "1"], {"max_trials": 10 * self.slots})
        print(f"slots busy with one-second trials: {busy:.1%}; 95%: {verdict(busy >= 0.95)}")

    def scale(self) -> None:
        for count in (10_000, 100_000):
            seconds = self.search(["true"], {"max_trials": count})
            entries = sum(1 for _ in self.run.rglob("*"))
            print(f"{count} trials: {seconds:.1f} s, {entries} files and directories", flush=True)

    def time_ray(self, count: int) -> float:
        # Ray asks outside hosts who it is, unless it has these settings; the namespace makes sure.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        (self.scratch / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
        inside = 'ip link set lo up && mount --bind hosts /etc/hosts && exec "$@"'
        isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", inside, "-"]
        output = self.call(
            [*isolated, sys.executable, str(SCRIPTS / "ray_tune.py"), str(count)],
            HOME=str(self.scratch),
            PYTHONPATH=str(SCRIPTS),
            RAY_TMPDIR=str(self.scratch),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        return float(output.split()[-1])

    def tune(self) -> None:
        command = [sys.executable, str(SCRIPTS / "trial.py"), "{{rate}}"]
        theirs = self.time_ray(100)
        ours = self.search(command, {"max_trials": 100, "metric": "loss"})
        ratio = theirs / ours
        print(f"100 trials: Ray Tune {theirs:.1f} s, dettrain {ours:.1f} s, {ratio:.2f} times")
        print(f"3 times: {verdict(ratio >= 3)}")

    def best_of(self, command: list[str], space: dict[str, Any], seed: int, **keys: Any) -> float:
        self.search(
            command,
            {"metric": "loss", "max_concurrent_trials": 1, **keys},
            hyperparameters=space,
            reproducibility={"experiment_seed": seed},
        )
        return float(min(trial["metric"] for trial in self.trials()))

    def tpe(self) -> None:
        print(f"{'median best of 100':20}{'Optuna':>10}{'dettrain':>10}")
        for name, (formula, dimensions, low, high) in FUNCTIONS.items():
            names = "abcdefgh"[:dimensions]
            space = {x: {"type": "double", "minval": low, "maxval": high} for x in names}
            values = [f"-v{x}={{{{{x}}}}}" for x in names]
            command = ["awk", *values, f'BEGIN {{ printf "loss=%.9g\\n", {formula} }}']
            ours = [self.best_of(command, space, s, sampler="tpe", max_trials=100) for s in SEEDS]
            theirs = [optuna_best(formula, names, low, high, seed) for seed in SEEDS]
            medians = statistics.median(theirs), statistics.median(ours)
            print(f"{name:20}{medians[0]:10.3g}{medians[1]:10.3g}", flush=True)


def optuna_best(formula: str, names: str, low: float, high: float, seed: int) -> float:
    import optuna  # type: ignore[import-not-found]

    def objective(trial: optuna.Trial) -> float:
        values = {x: trial.suggest_float(x, low, high) for x in names}
        return float(eval(formula.replace("^", "**"), dict(vars(math)), values))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=100)
    return float(study.best_value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=["overhead", "scale", "tune", "tpe"])
    parser.add_argument("--dettrain", default="dettrain")
    options = parser.parse_args()
    dettrain = os.path.abspath(shutil.which(options.dettrain) or options.dettrain)
    with tempfile.TemporaryDirectory() as scratch:
        for measure in options.measures:
            getattr(Bench(dettrain, Path(scratch)), measure)()


if __name__ == "__main__":
    main()
