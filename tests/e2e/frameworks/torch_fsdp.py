import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
model = torch.nn.Linear(1, size, bias=False)
torch.nn.init.zeros_(model.weight)
fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
model(torch.tensor([[rank + 1.0]])).sum().backward()
torch.optim.SGD(model.parameters(), lr=1).step()
print(f"rank {rank} of {size}: sum {-model.weight.to_local().item() * size:g}")
dist.barrier()
dist.destroy_process_group()
