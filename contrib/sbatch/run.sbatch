#!/bin/bash
# One experiment, on all that the job is given:
#
#   sbatch contrib/sbatch/run.sbatch exp.yaml [-o DIR] [--set KEY=VALUE]...
#
# Fit the sizes to your nodes, here or on sbatch's command line.
#
#SBATCH --job-name=dettrain
#SBATCH --nodes=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00
#
# dettrain starts the workers, one for each GPU, so one task on each node is enough.
#SBATCH --ntasks-per-node=1
#
# Without this, a requeued job overwrites its earlier output.
#SBATCH --open-mode=append

# In some releases of Slurm, srun does not inherit --cpus-per-task.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" dettrain "$@"
