#!/bin/bash
# Llama 13B teaches 7B, on 2 nodes of 8 V100-32. It requeues itself until the run is done.
# Options of sbatch go before the script's name; those after it override minillm-distill.yaml.
#
#   sbatch minillm-distill.sbatch --model 7b/model --teacher 13b/model --data dolly.jsonl --out run
#
#SBATCH --job-name=minillm-distill
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a copy of this script, so the module says where the recipe is; else it is a checkout's.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train --config "${LOCKSTEP_JOBS:-jobs}/recipes/minillm-distill.yaml" "$@"
