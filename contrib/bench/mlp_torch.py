"""The peer of mlp.py: dettrain-mlp's model in PyTorch.

Prints a JSON object that gives, for each way of running it, the seconds a step in each window.
"""

# Which of PyTorch's functions have types differs from release to release.
# mypy: allow-untyped-calls

import argparse
import itertools
import json
import os
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

Step = Callable[[], object]


def build(widths: list[int]) -> torch.nn.Module:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1])


def time_windows(step: Step, steps: int, windows: int) -> list[float]:
    marks = []
    for _ in range(windows + 1):
        for _ in range(steps):
            step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        marks.append(time.perf_counter())
    return [(end - start) / steps for start, end in itertools.pairwise(marks)]


def cpu_step(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor, rows: int) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    batches = itertools.cycle(torch.randperm(len(y)).split(rows))

    def step() -> None:
        batch = next(batches)
        optimizer.zero_grad()
        torch.autograd.backward(cross_entropy(model(x.index_select(0, batch)), y[batch]))
        optimizer.step()

    return step


def sgemm_floor(flops: float, windows: int) -> list[float]:
    """What `flops` take at the rate of a large product."""
    a, b, product = torch.rand(3, 1024, 1024)
    seconds = time_windows(lambda: torch.mm(a, b, out=product), 5, windows)
    return [each * flops / (2 * 1024**3) for each in seconds]


def gpu_step(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor, compile_adam: bool) -> Step:
    """Always on one batch, so it does not pay for drawing one."""
    optimizer = torch.optim.Adam(model.parameters(), fused=not compile_adam, capturable=True)
    loss = torch.compile(lambda: cross_entropy(model(x), y), dynamic=False)
    update = torch.compile(lambda: optimizer.step(), disable=not compile_adam)  # noqa: PLW0108

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss())
        update()

    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay(_owner_of_the_graphs_memory: Step = step) -> None:
        graph.replay()

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["threads", "ddp", "gpu"])
    parser.add_argument("job", type=json.loads)
    arguments = parser.parse_args()
    job = arguments.job
    x = torch.from_numpy(np.load(job["features"])) / 255
    y = torch.from_numpy(np.load(job["labels"]))
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    rows = job["batch"] // ranks
    torch.set_flush_denormal(True)

    def measure(step: Step) -> list[float]:
        return time_windows(step, job["steps"], job["windows"])

    results = {}
    if arguments.mode == "threads":
        results["one process"] = measure(cpu_step(build(job["widths"]), x, y, rows))
    elif arguments.mode == "ddp":
        dist.init_process_group("gloo", f"file://{job['store']}", rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(
            build(job["widths"]), gradient_as_bucket_view=True, static_graph=True
        )
        results["DDP"] = measure(cpu_step(model, x, y, rows))
        results["sgemm floor"] = sgemm_floor(job["flops"] / ranks, job["windows"])
        dist.barrier()
        dist.destroy_process_group()
    else:
        torch.set_float32_matmul_precision("high")
        x, y = x[:rows].cuda(), y[:rows].cuda()
        ways = [measure(gpu_step(build(job["widths"]).cuda(), x, y, way)) for way in (False, True)]
        results["compiled graph"] = min(ways, key=np.median)
    if rank == 0:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
