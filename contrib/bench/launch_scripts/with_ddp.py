"""An MLP under plain DDP. It trains until it is ended."""

import os

import mark
import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    dist.init_process_group("nccl" if on_gpu else "gloo")
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.Adam(model.parameters())
    features, labels = torch.randn(128, 784).to(device), torch.randint(10, [128]).to(device)
    while True:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(features), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        loss.item()
        mark.first_step()


if __name__ == "__main__":
    main()
