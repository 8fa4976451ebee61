"""Reports, checkpoints and stops for a training script: see dettrain-python(3).

Importing this loads no library and connects to nothing, so a process can be forked afterwards.
"""

from ._library import Error
from ._random import random_state, set_random_state
from ._run import InvalidHyperparameters, Origin, Run, init
from ._shard import Batches, Shard
from ._workloads import Workload, Workloads

__all__ = [
    "Batches",
    "Error",
    "InvalidHyperparameters",
    "Origin",
    "Run",
    "Shard",
    "Workload",
    "Workloads",
    "init",
    "random_state",
    "set_random_state",
]
