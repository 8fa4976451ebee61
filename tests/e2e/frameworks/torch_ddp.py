import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
layer = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
model = torch.nn.parallel.DistributedDataParallel(layer)
model(torch.tensor([rank + 1.0])).backward()
print(f"rank {rank} of {size}: sum {layer.weight.grad.item() * size:g}")
dist.barrier()
dist.destroy_process_group()
