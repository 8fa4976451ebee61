import jax
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize()
rank, size = jax.process_index(), jax.process_count()
print(f"rank {rank} of {size}: sum {process_allgather(jax.numpy.array(rank + 1)).sum()}")
