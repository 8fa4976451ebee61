#!/bin/sh
# Prints where this worker was put, then runs its arguments, if any.
cores=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
echo "place host=$(hostname) rank=$RANK size=$WORLD_SIZE local_rank=$LOCAL_RANK" \
    "local_size=$LOCAL_WORLD_SIZE gpus=${CUDA_VISIBLE_DEVICES:-} cores=$cores"
exec "$@"
