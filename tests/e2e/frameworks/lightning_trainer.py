import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


model = Model()
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, max_steps=1)
trainer.fit(model, torch.utils.data.DataLoader([1.0, 2.0, 3.0, 4.0]))
size = trainer.world_size
print(f"\nrank {trainer.global_rank} of {size}: sum {-model.weight.item() * size:g}")
