"""Tells launch.py that a worker has taken its first step. Nothing here is for dettrain."""

import functools
import os
import time


@functools.cache
def first_step() -> None:
    with open(os.environ["BENCH_MARKS"], "a") as marks:
        marks.write(f"{os.environ['RANK']} {os.getpid()} {time.monotonic()}\n")
