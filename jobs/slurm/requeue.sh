#!/usr/bin/env bash
# Installed as lockstep-requeue. Runs a training command in a Slurm batch job, and puts the job back
# in the queue if the run stopped unfinished: with exit code 75, or at the job's time limit.
# shellcheck disable=SC2317  # It takes the trap handlers for unreachable.
set -uo pipefail

readonly USAGE='lockstep-requeue LAUNCHER... lockstep train ... --out DIR'
readonly STOPPED=75 MOST_RESTARTS_IN_PLACE=3

say() { echo "lockstep-requeue: $*" >&2; }
refuse() { say "error: $*" && exit 2; }

# A busy controller drops requests.
patiently() {
  local pause
  for pause in 1 2 4 8 16; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

job_state() { patiently squeue --noheader --states=all --jobs="$job" --format='%T %r'; }

requeue() {
  say "requeueing job $job: $1"
  patiently scontrol requeue "$job" || say "Slurm refused; submit the same command again to resume"
}

# A job too short to reach a checkpoint would otherwise spend the allocation on starting up.
require_progress() {
  local checkpoints=("$out"/checkpoints/step-????????) from=nothing
  [[ ! -d ${checkpoints[-1]} ]] || from=${checkpoints[-1]##*/}
  local entry="job $job restarts from $from"
  mkdir -p -- "$out" && echo "$entry" >>"$out/restarts.log" || exit 1
  if (($(grep -cxF "$entry" <"$out/restarts.log") > MOST_RESTARTS_IN_PLACE)); then
    say "error: job $job has restarted $MOST_RESTARTS_IN_PLACE times from $from without a new" \
      "checkpoint; give it more --time, or more seconds in --signal"
    exit 1
  fi
}

# srun takes SLURM_MPI_TYPE, or else the site's MpiDefault. Many sites leave that at none, which
# joins no tasks, so the best plugin on offer then stands in.
choose_mpi_plugin() {
  [[ -z ${SLURM_MPI_TYPE:-} ]] || return 0
  local site offered plugin
  site=$(patiently scontrol show config | awk '$1 == "MpiDefault" { print $3 }')
  [[ $site == @(|none|'(null)') ]] || return 0
  offered=$(srun --mpi=list 2>&1)
  for plugin in pmix pmi2; do
    if grep -qw "$plugin" <<<"$offered"; then
      export SLURM_MPI_TYPE=$plugin
      return
    fi
  done
}

# Slurm sends TERM on scancel, on a requeue of its own and at the time limit. Only the last needs
# a requeue, and at once, since KILL follows whether or not the ranks have saved.
on_term() {
  trap '' TERM
  interrupted=true terminated=true
  [[ $(job_state) != *' TimeLimit' ]] || requeue "it reached its time limit"
}

# For --signal=B:USR1, which reaches this shell alone.
on_usr1() {
  interrupted=true
  kill -USR1 "$launcher" 2>/dev/null
}

if [[ ${1:---help} == --help ]]; then
  echo "Usage, in a batch script: $USAGE"
  exit $(($# == 0 ? 2 : 0))
fi
[[ -n ${SLURM_JOB_ID:-} ]] || refuse "expected to run in a Slurm job; submit the script with sbatch"
job=$SLURM_JOB_ID
# The plain number of an array's last task means the whole array.
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

out='' previous=''
for word; do
  [[ $previous != --out ]] || out=$word
  [[ $word != --out=* ]] || out=${word#--out=}
  previous=$word
done
[[ -n $out ]] || refuse "expected --out DIR on the command line, as in: $USAGE"
((${SLURM_RESTART_COUNT:-0} == 0)) || require_progress
[[ ${1##*/} != srun ]] || choose_mpi_plugin

say "job $job, start $((${SLURM_RESTART_COUNT:-0} + 1)), on ${SLURM_JOB_NODELIST:-?}, $(date '+%F %T')"
terminated=false interrupted=true
"$@" &
launcher=$!
trap on_term TERM
trap on_usr1 USR1
# A signal ends the wait early.
while $interrupted; do
  interrupted=false
  wait "$launcher"
  status=$?
done

# A cancelled job's ranks exit with 75 too, and a requeue would bring it back to life.
if ((status == STOPPED)) && ! $terminated && [[ $(job_state) != @(COMPLETING|CANCELLED)* ]]; then
  $terminated || requeue "the run stopped before its end"
fi
exit "$status"
