import horovod.torch as hvd
import torch

hvd.init()
assert hvd.mpi_enabled()
assert (hvd.local_rank(), hvd.cross_rank()) == (hvd.rank() % 2, hvd.rank() // 2)
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
optimizer = hvd.DistributedOptimizer(
    torch.optim.SGD(model.parameters(), lr=1), named_parameters=model.named_parameters()
)
model(torch.tensor([hvd.rank() + 1.0])).backward()
optimizer.step()
print(f"rank {hvd.rank()} of {hvd.size()}: sum {-model.weight.item() * hvd.size():g}")
