#!/bin/bash
# Llama 2 7B on samsum, on 8 A100-80. It requeues itself until the run is done.
# Options of sbatch go before the script's name; those after it override llama2-samsum.yaml.
#
#   sbatch llama2-samsum.sbatch --data train.jsonl --eval-data validation.jsonl --out run
#
#SBATCH --job-name=llama2-samsum
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a copy of this script, so the module says where the recipe is; else it is a checkout's.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train --config "${LOCKSTEP_JOBS:-jobs}/recipes/llama2-samsum.yaml" "$@"
