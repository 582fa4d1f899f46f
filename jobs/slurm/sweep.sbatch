#!/bin/bash
# Trains one run for each line of a list of settings, as the tasks of a job array. Each task has its
# own folder in --out, and requeues itself until its run is done. Options of sbatch, such as
# --account, --mem and --gpus-per-node=1, go before the script's name and override those below.
#
#   module load lockstep
#   sbatch --array="$(lockstep-sweep settings.txt)" sweep.sbatch settings.txt --config recipe.yaml --out sweep
#
#SBATCH --job-name=lockstep
# Tasks share nodes, so this asks for no whole node's memory.
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# The ranks save and stop on this warning. It must leave time for a step and a checkpoint.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A_%a.log

# Some versions of srun do not inherit --cpus-per-task.
exec lockstep-sweep "$1" lockstep-requeue srun --kill-on-bad-exit \
  --cpus-per-task="$SLURM_CPUS_PER_TASK" lockstep train "${@:2}"
