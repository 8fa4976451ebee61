#!/bin/bash
# An experiment that starts on as many nodes as are free, goes on when some die, and takes in more:
#
#   sbatch contrib/sbatch/elastic.sbatch exp.yaml -o DIR --set resources.min_slots=2
#   sbatch contrib/sbatch/elastic.sbatch join DIR
#
# The second command adds another job's nodes to the live run, for as long as that job lasts.
# run.sbatch explains the other options.
#
#SBATCH --job-name=dettrain
#SBATCH --nodes=1-4
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

exec srun --no-kill --kill-on-bad-exit=0 --wait=0 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" dettrain "$@"
