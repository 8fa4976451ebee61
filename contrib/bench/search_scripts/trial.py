"""A short PyTorch trial. Usage: trial.py RATE"""

import sys

import torch


def train(rate: float) -> float:
    torch.manual_seed(0)
    inputs, labels = torch.randn(64, 32), torch.randint(10, (64,))
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    print(f"loss={train(float(sys.argv[1]))}")
