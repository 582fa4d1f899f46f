#!/bin/bash
# OLMo 7B on Dolma token files, on 4 A100-40. It requeues itself until the run is done.
# Options of sbatch go before the script's name; those after it override olmo-dolma.yaml.
#
#   sbatch olmo-dolma.sbatch --data dolma/ --out run
#
#SBATCH --job-name=olmo-dolma
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@900
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a copy of this script, so the module says where the recipe is; else it is a checkout's.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train --config "${LOCKSTEP_JOBS:-jobs}/recipes/olmo-dolma.yaml" "$@"
