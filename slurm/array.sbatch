#!/bin/bash
# One task for each fold; they go to RUN/task-0, RUN/task-1 and so on, for `giemsa compare RUN`:
#   sbatch array.sbatch --config cells --data.path DATA --run_dir RUN
# Or one task for each preset:
#   PRESETS="xception resnet18" sbatch --array=0-1 array.sbatch --data.path DATA --run_dir RUN
#SBATCH --job-name=giemsa
#SBATCH --array=0-4
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=02:00:00
# Five minutes before the limit a task saves and requeues itself.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

if [ -n "$PRESETS" ]; then
  read -ra presets <<<"$PRESETS"
  task=(--config "${presets[$SLURM_ARRAY_TASK_ID]}")
else
  # To run some folds again by themselves, set FOLDS to their full number.
  task=(--data.folds "${FOLDS:-$SLURM_ARRAY_TASK_COUNT}" --data.fold "$SLURM_ARRAY_TASK_ID")
fi
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" giemsa fit "${task[@]}" "$@"
