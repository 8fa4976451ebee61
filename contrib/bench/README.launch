Launches and restarts
=====================

    contrib/bench/launch.py cpu --dettrain build/bin/dettrain
    contrib/bench/launch.py gpu --dettrain build/bin/dettrain --measures restart --scripts ddp \
        --kills 10 --peer-kills 2

Run it with a Python that has PyTorch, Lightning, Transformers and accelerate. The same scripts
(launch_scripts/) run under `dettrain launch` and torchrun: two gloo ranks with one thread each, or
one rank on a GPU. torchrun polls every 10 ms and has a fresh store for each attempt; for launches,
the faster of its static and c10d rendezvous counts. A restart is timed from SIGKILL to one worker
until every rank has taken a step. The restart budget equals the number of kills, so one failed
restart ends the benchmark.

Figures are medians, on two virtual AMD EPYC cores, in a network namespace with only loopback:
Python 3.11, PyTorch 2.16, Lightning 2.6, Transformers 5.27. Other work shared the cores, and its
load varied within each run, so both the times and the ratios are rough.

    measure                         torchrun  dettrain  ratio  target      samples   load
    no-op, `true`                    1440 ms     31 ms  46     30: met     3, 3      3
    no-op, empty script              1551 ms     51 ms  30.4   30: met     3, 3      3
      another run                    1524 ms     87 ms  17.6   30: MISSED  5, 5      5 to 8
    launch to first step, DDP        3769 ms   3136 ms  1.20   1.4: MISSED 3, 3      5
    launch to first step, Lightning  4123 ms   2595 ms  1.59   1.4: met    3, 3      4
    launch to first step, Trainer    3764 ms   2192 ms  1.72   1.4: met    3, 3      3 to 4
    kill to next step, DDP           8054 ms    271 ms  30     20: met     3, 200    6
    kill to next step, Lightning     9233 ms    489 ms  18.9   20: MISSED  3, 200    6 to 16
      another run                    3605 ms    184 ms  19.6   20: MISSED  5, 20     5 to 8
    kill to next step, Trainer       8299 ms    158 ms  53     20: met     5, 20     5 to 8

The agent's peak resident size was 6.1 MB, against a target of 15. DDP and Lightning each came back
from 200 of 200 kills. The Trainer came back from 196 of 196, in a run that was then stopped.
The GPU row has not been measured.
