#!/bin/bash
# giemsa diagnose on one GPU. Activate giemsa's environment, then:
#   sbatch diagnose.sbatch [--ckpt_path CKPT] --data.path PHOTOS --run_dir RUN
# For more GPUs, raise --ntasks-per-node and --gpus-per-node together, or --nodes. They share the photographs.
#SBATCH --job-name=giemsa-diagnose
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
# The cores decode photographs while the GPU scores.
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=02:00:00
# A minute before the limit the job requeues itself, and then scores only the photographs that are left.
#SBATCH --signal=USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

# --wait=0: the first rank writes the report after the others have left.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 --wait=0 \
  giemsa diagnose "$@" --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
