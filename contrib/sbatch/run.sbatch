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
# The job outlives a node, and may requeue itself, adding to its output: see dettrain-faults(7).
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

# The first three keep the other tasks alive when one is lost, whatever the site's defaults.
# In some releases of Slurm, srun does not inherit --cpus-per-task.
exec srun --no-kill --kill-on-bad-exit=0 --wait=0 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" dettrain "$@"
