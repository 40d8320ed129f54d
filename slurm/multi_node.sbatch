#!/bin/bash
# Several nodes, with one task for each GPU. Activate giemsa's environment, then:
#   sbatch multi_node.sbatch --config cells --data.path DATA --run_dir RUN
#SBATCH --job-name=giemsa
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=02:00:00
# Five minutes before the limit the job saves and requeues itself.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# --wait=0: the first rank writes the report after the others have left.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 --wait=0 \
  giemsa fit "$@" --config multi_node \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
