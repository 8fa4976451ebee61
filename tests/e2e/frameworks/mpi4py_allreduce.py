from mpi4py import MPI

world = MPI.COMM_WORLD
assert world.Split_type(MPI.COMM_TYPE_SHARED).size == 2
print(f"rank {world.rank} of {world.size}: sum {world.allreduce(world.rank + 1)}")
