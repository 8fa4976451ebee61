"""One rank of saves.py. Prints its figures as a line of JSON."""

import argparse
import json
import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

import dettrain

State = dict[str, torch.Tensor]


class Ours:
    def __init__(self, run: dettrain.Run) -> None:
        self.run = run
        self.step = 0

    def save(self, state: State) -> None:
        self.step += 1
        self.run.save(self.step, state, replicated=True)

    def is_durable(self) -> bool:
        checkpoints = self.run.trial_dir.parents[1] / "checkpoints/1"
        return (checkpoints / f"step-{self.step}-1.{self.step}").exists()


class Peer:
    """dcp.async_save at its best: one stager, whose shared and pinned memory is used again."""

    def __init__(self, root: Path, gpu: bool) -> None:
        self.root = root
        self.step = 0
        self.group: Any = dist.new_group(backend="gloo")
        options = StagingOptions(
            use_pinned_memory=gpu,
            use_shared_memory=True,
            use_async_staging=False,
            use_non_blocking_copy=gpu,
        )
        self.stager = DefaultStager(options)
        self.close = self.stager.close
        self.stager.close = lambda: None  # type: ignore[method-assign]
        self.upload: Any = None

    def save(self, state: State) -> None:
        if self.upload:
            self.upload.result()
        self.step += 1
        self.upload = dcp.async_save(  # type: ignore[attr-defined]
            state,
            checkpoint_id=self.root / str(self.step),
            process_group=self.group,
            async_stager=self.stager,
        )

    def is_durable(self) -> bool:
        return bool(self.upload.done())


def make_step(device: str) -> Callable[[], None]:
    """About a millisecond of work, which is over when it returns."""
    size, count = (256, 3) if device == "cpu" else (2048, 3)
    matrix = torch.randn(size, size, device=device)
    product = torch.empty_like(matrix)

    def step() -> None:
        for _ in range(count):
            torch.mm(matrix, matrix, out=product)
        if device != "cpu":
            torch.cuda.current_stream().synchronize()

    return step


def time_steps(step: Callable[[], None], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def time_save(saver: Ours | Peer, state: State, step: Callable[[], None]) -> dict[str, float]:
    """Trains until the save is durable. All the time that went to anything else counts as lost."""
    dist.barrier()
    before_s = time_steps(step, 100)
    dist.barrier()
    start = time.perf_counter()
    saver.save(state)
    call_s = time.perf_counter() - start
    steps = 0
    while not saver.is_durable():
        time_steps(step, 10)
        steps += 10
    durable_s = time.perf_counter() - start
    # Old checkpoints are removed behind the commit.
    time_steps(step, 50)
    spent_s = time.perf_counter() - start
    dist.barrier()
    step_s = (before_s + time_steps(step, 100)) / 2
    return {"call": call_s, "lost": spent_s - (steps + 50) * step_s, "durable": durable_s}


def time_restore(run: dettrain.Run, state: State, peer_dir: Path | None) -> float:
    dist.barrier()
    start = time.perf_counter()
    if peer_dir:
        dcp.load(state, checkpoint_id=peer_dir)  # type: ignore[attr-defined]
    else:
        for name, tensor in run.restore().items():
            state[name].copy_(tensor)
    if run.device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_saves(run: dettrain.Run, options: argparse.Namespace) -> dict[str, Any]:
    length = options.bytes // options.tensors // 4
    state = {
        f"layer{index}.weight": torch.full((length,), float(index), device=run.device)
        for index in range(options.tensors)
    }
    if run.origin:
        return {"restore": time_restore(run, state, None)}
    root = run.trial_dir / "peer"
    saver = Peer(root, run.device != "cpu") if options.mode == "peer" else Ours(run)
    step = make_step(run.device)
    time_steps(step, 100)
    saves = []
    for number in range(options.saves):
        saves.append(time_save(saver, state, step))
        if run.rank == 0:
            shutil.rmtree(root / str(number), ignore_errors=True)
    figures: dict[str, Any] = {"saves": saves}
    if isinstance(saver, Peer):
        figures["restore"] = time_restore(run, state, root / str(saver.step))
        saver.close()
    return figures


def agent_cpu_s() -> float:
    """With all its threads."""
    pid = os.getppid()
    while Path(f"/proc/{pid}/comm").read_text() not in ("dettrain\n", "lt-dettrain\n"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def measure_steps(run: dettrain.Run, options: argparse.Namespace) -> dict[str, Any]:
    """Times the calls where they stand, after a step has had its way with the caches."""
    work, clock = make_step(run.device), time.perf_counter
    loss = torch.rand((), device=run.device)
    rounds: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for number in range(6):
        calls, inside_s, agent_s = bool(number % 2), [], agent_cpu_s()
        for step in range(number * 1000, number * 1000 + 1000):
            work()
            value = loss if options.mode == "tensor" else 1 / (step + 3)
            start = clock()
            if calls:
                run.report(step, {"loss": value})
                run.should_stop()
            inside_s.append(clock() - start)
        time.sleep(0.5)  # for the agent to finish with them
        rounds[calls].append((statistics.mean(inside_s), (agent_cpu_s() - agent_s) / 1000))
    worker_s, agent_s = (
        statistics.median(row[i] for row in rounds[True])
        - statistics.median(row[i] for row in rounds[False])
        for i in (0, 1)
    )
    return {"worker": worker_s, "agent": agent_s, "step": time_steps(work, 200)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=["ours", "peer", "float", "tensor"])
    for name in ("--bytes", "--tensors", "--saves"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    with dettrain.init() as run:
        dist.init_process_group("gloo")
        measure = measure_saves if options.mode in ("ours", "peer") else measure_steps
        print("figures", json.dumps({"rank": run.rank, **measure(run, options)}), flush=True)
        dist.barrier()
        if options.mode == "ours" and run.attempt < 3:
            # The second attempt restores from memory, and the third, in a new run, from storage.
            run.give_up("as planned", restart=run.attempt == 1)


if __name__ == "__main__":
    main()
