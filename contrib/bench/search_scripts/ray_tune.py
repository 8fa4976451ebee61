"""trial.py under Ray Tune. Prints the seconds after ray.init(). Usage: ray_tune.py TRIALS"""

import os
import socket
import sys
import time

import ray  # type: ignore[import-not-found]
from ray import tune


def trainable(config: dict[str, float]) -> None:
    from trial import train

    tune.report({"loss": train(config["rate"])})


if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray probes the network, so this runs only where there is nothing but loopback")
ray.init(num_cpus=len(os.sched_getaffinity(0)), include_dashboard=False, log_to_driver=False)
began = time.monotonic()
results = tune.Tuner(
    trainable,
    param_space={"rate": tune.loguniform(1e-4, 1e-1)},
    tune_config=tune.TuneConfig(num_samples=int(sys.argv[1]), reuse_actors=True),
    run_config=tune.RunConfig(verbose=0),
).fit()
elapsed = time.monotonic() - began
ray.shutdown()
if results.num_errors:
    sys.exit("trials failed")
print(elapsed)
