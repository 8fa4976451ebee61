import deepspeed
import torch

model = torch.nn.Linear(1, 8, bias=False)
torch.nn.init.zeros_(model.weight)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=1),
    config={
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2},
        "zero_allow_untested_optimizer": True,
    },
)
rank, size = engine.global_rank, engine.world_size
engine.backward(engine(torch.tensor([rank + 1.0])).sum())
engine.step()
print(f"rank {rank} of {size}: sum {-model.weight.mean().item() * size:g}")
