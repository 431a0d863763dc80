#!/usr/bin/env bash
# Rollyard on Slurm. This has not been run on a real installation.
#
#   sbatch examples/clusters/slurm.sh arm-reach runs/arm-reach stop.seconds=3000
#
# The nodes share your home folder, and with it the token and the environment that holds `rollyard`.
# Submit it again, or let Slurm requeue it, and the run goes on from its last checkpoint.
#SBATCH --job-name=rollyard
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
experiment=$1 run=$2
shift 2

# This script runs on the first node. That keeps four CPUs for the learner.
port=$((20000 + SLURM_JOB_ID % 5000 * 2))
address=$(
    rollyard cluster up --port "$port" --job-port $((port + 1)) \
        --cpus $((SLURM_CPUS_PER_TASK - 4)) --json |
        python -c 'import json, sys; print(json.load(sys.stdin)["address"])'
)
trap 'rollyard cluster down' EXIT

others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    rollyard cluster join "$address" --cpus "$SLURM_CPUS_PER_TASK" --block &

# Training starts at once, and takes the other nodes in as they join.
if [ -e "$run/experiment.yaml" ]; then
    rollyard resume "$run" workers=auto "$@" --address "$address" &
else
    rollyard train "$experiment" workers=auto "$@" --out "$run" --address "$address" &
fi
trainer=$!
trap 'kill "$trainer"; wait "$trainer"' TERM
wait "$trainer"
