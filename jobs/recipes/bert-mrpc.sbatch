#!/bin/bash
# bert-base-cased on MRPC, on 2 A100. It requeues itself until the run is done.
# Options of sbatch go before the script's name; those after it override bert-mrpc.yaml.
#
#   sbatch bert-mrpc.sbatch --data train.tsv --eval-data test.tsv --out run
#
#SBATCH --job-name=bert-mrpc
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a copy of this script, so the module says where the recipe is; else it is a checkout's.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train --config "${LOCKSTEP_JOBS:-jobs}/recipes/bert-mrpc.yaml" "$@"
