#!/bin/bash
# LoRA on Phi-3-small, on 4 GPUs of 24 GB. It requeues itself until the run is done.
# Options of sbatch go before the script's name; those after it override phi3-lora.yaml.
#
#   sbatch phi3-lora.sbatch --data chats.json --out run
#
#SBATCH --job-name=phi3-lora
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a copy of this script, so the module says where the recipe is; else it is a checkout's.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train --config "${LOCKSTEP_JOBS:-jobs}/recipes/phi3-lora.yaml" "$@"
