#!/bin/bash
# Trains on CPUs, and requeues itself until the run is done. Options of sbatch,
# such as --account and --partition, go before the script's name and override those below.
#
#   module load lockstep
#   sbatch cpu.sbatch --config recipe.yaml --out run
#
#SBATCH --job-name=lockstep
#SBATCH --nodes=1
# A rank for each socket or NUMA domain, with a thread for each of its cores.
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --mem=0
#SBATCH --time=04:00:00
# The ranks save and stop on this warning. It must leave time for a step and a checkpoint.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Some versions of srun do not inherit --cpus-per-task.
exec lockstep-requeue srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train "$@"
