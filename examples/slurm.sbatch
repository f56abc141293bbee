#!/usr/bin/env bash
# Submit it from a workspace that all machines see. Submit it again to carry on.
# First, on a machine with the network: storyctl doctor --download --set rl.rewards=reco

#SBATCH --job-name=storyctl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue

set -euo pipefail
export HF_HUB_OFFLINE=1
# Seconds to save in after a signal. torch 2.11 ignores this, and allows 30.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=100
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

launch() {
    # Some releases of Slurm do not pass the job's --cpus-per-task on to srun.
    srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
        --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_PER_NODE:-gpu}" \
        --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first:${PORT:-29500}" \
        -m storyctl -- "$@"
}

launch extract
launch train --reward reco --run runs/reco
launch sample --run runs/reco --split test --output test.json
