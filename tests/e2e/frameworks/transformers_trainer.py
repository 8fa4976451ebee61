import torch
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, value):
        return {"loss": (self.weight * value).sum()}


model = Model()
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    per_device_train_batch_size=1,
    max_steps=1,
    optim="sgd",
    learning_rate=1,
    max_grad_norm=0,
    report_to="none",
)
Trainer(model, arguments, train_dataset=[{"value": n + 1.0} for n in range(4)]).train()
size = arguments.world_size
print(f"rank {arguments.process_index} of {size}: sum {-model.weight.item() * size:g}")
