# mypy: ignore-errors
# The linters run without the slow tests' packages.
"""An MLP under Lightning. It trains until it is ended."""

import os
from typing import Any

import lightning
import mark
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        mark.first_step()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    records = TensorDataset(torch.randn(1024, 784), torch.randint(10, [1024]))
    trainer = lightning.Trainer(
        strategy="ddp", devices=int(os.environ["WORLD_SIZE"]), max_epochs=-1, barebones=True
    )
    trainer.fit(Model(), DataLoader(records, batch_size=128))
