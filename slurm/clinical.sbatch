#!/bin/bash
# The clinical job, on CPUs. Activate giemsa's environment, then:
#   sbatch clinical.sbatch --data.path TABLE --run_dir RUN
#SBATCH --job-name=giemsa-clinical
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=01:00:00
# Before the limit the job requeues itself. The search has no checkpoint within it, so leave it time to end.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" giemsa fit --config clinical "$@"
