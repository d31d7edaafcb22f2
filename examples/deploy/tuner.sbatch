#!/bin/bash
# Makes a Ray cluster of a Slurm job's nodes, and runs `tuner search` or `tuner tune` on it. For example:
#   sbatch examples/deploy/tuner.sbatch search --device cuda --suite cholesky15
# First activate an environment that has this package and that every node can read.
# A job on one node needs no script: sbatch --gpus=1 --cpus-per-task=16 --wrap 'tuner search --suite cholesky15'
#SBATCH --job-name=tuner
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=2:00:00
# Shortly before the time limit, the command is told to stop, and publishes the shapes that it has finished.
#SBATCH --signal=B:TERM@120
set -euo pipefail
command=${1:?name a command, as in: sbatch tuner.sbatch search --suite cholesky15}

# Other jobs may share these nodes, so this one has a token, a port and a folder for Ray's logs of its own.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/tmp/tuner-$SLURM_JOB_ID
port=$((20000 + SLURM_JOB_ID % 10000))
address=$(hostname):$port

# Ray would count all of a node's cores. It finds the job's GPUs by itself, in $CUDA_VISIBLE_DEVICES.
node=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=268435456)
node+=(--min-worker-port=0 --max-worker-port=0)
# Each node of Ray is a step of the job, so that Slurm ends it when the job ends.
step=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  "${node[@]}" --head --port="$port" --include-dashboard=false &
until ray health-check --address="$address" 2>/dev/null; do
  kill -0 $! # fails the job if the head has ended
  sleep 1
done

others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" "${node[@]}" --address="$address" &
fi

# The command takes up each node as it joins.
exec tuner "$command" --ray-address "$address" "${@:2}"
