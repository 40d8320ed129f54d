#!/bin/bash
# One GPU. Activate giemsa's environment, then:
#   sbatch one_gpu.sbatch --config cells --data.path DATA --run_dir RUN
#SBATCH --job-name=giemsa
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=02:00:00
# Five minutes before the limit the job saves and requeues itself.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" giemsa fit "$@"
