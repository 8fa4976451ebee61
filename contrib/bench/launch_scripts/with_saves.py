"""with_saves.py WAY PERIOD: an MLP under DDP that saves every PERIOD steps (0: never), by
torch.save or by dettrain, and resumes. Rank 0 logs its steps for faults.py, in the file "steps"."""

import contextlib
import itertools
import os
import sys
import time
from typing import Any

import mark
import torch
import torch.distributed as dist
from torch import nn

WAY, PERIOD = sys.argv[1], int(sys.argv[2])


class TorchSaves:
    """At its cheapest: one rank writes, and nothing waits for the disk."""

    def restore(self) -> Any:
        with contextlib.suppress(FileNotFoundError):
            return torch.load("state.pt")
        return None

    def save(self, step: int, state: Any, *, replicated: bool) -> None:
        if dist.get_rank() == 0:
            torch.save(state, "draft.pt")
            os.replace("draft.pt", "state.pt")


def open_saves() -> Any:
    if WAY == "torch":
        return TorchSaves()
    import dettrain  # it is on the path only under dettrain

    return dettrain.init()


def main() -> None:
    saves = open_saves()
    dist.init_process_group("gloo")
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    step = 0
    if state := saves.restore():
        step = state["step"]
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optim"])
    log = os.open("steps", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    features = torch.randn(128, 784)
    for age in itertools.count():
        began = time.monotonic()
        optimizer.zero_grad()
        # New labels keep the gradients from shrinking into denormals, which are slow.
        loss = nn.functional.cross_entropy(model(features), torch.randint(10, [128]))
        torch.autograd.backward(loss)
        optimizer.step()
        step += 1
        mark.first_step()
        if dist.get_rank() == 0:
            os.write(log, f"{step} {age} {time.monotonic() - began}\n".encode())
        if PERIOD and step % PERIOD == 0:
            state = {"step": step, "model": model.state_dict(), "optim": optimizer.state_dict()}
            saves.save(step, state, replicated=True)


if __name__ == "__main__":
    main()
