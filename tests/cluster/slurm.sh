#!/usr/bin/env bash
# Runs an installed build on a real Slurm cluster of two nodes, which it starts and stops. Every run
# must end with the bits of one plain rank. Without the rights to start a cluster it reports a skip.
# Usage: slurm.sh [BUILD_FOLDER]
set -euo pipefail
# shellcheck source=tests/cluster/checks.sh
source "$(dirname "$0")/checks.sh"

build=$(realpath "${1:-$checkout/build}")
[[ -x $build/bin/lockstep ]] || fail "found no $build/bin/lockstep; run modules/build.sh cpu"
cluster() { "$checkout/tests/cluster/slurm-local.sh" "$1" "$work/cluster" "${@:2}"; }
login() { cluster run "$@"; }

trap 'cluster down 2>/dev/null || true; rm -rf "$work"' EXIT
cluster up || {
  (($? == 77)) || exit 1
  skipped=1
  finish
  exit
}

cd "$work"
cmake --install "$build" --prefix "$work/prefix" >/dev/null
export PATH=$work/prefix/bin:$PATH
jobs=$work/prefix/share/lockstep/jobs
# Between nodes, the ranks talk through the link that can be throttled.
export OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=eth0
# If it may oversubscribe, Open MPI 5's mpirun puts two ranks on one node.
unset PRTE_MCA_rmaps_default_mapping_policy

readonly STEPS=40
# So slow that a run on two nodes lasts minutes, and is sure to be running when it is disturbed.
readonly CRAWL=2mbit
write_recipe "$STEPS"
recipe=(--config recipe.yaml --threads 1)
lockstep train "${recipe[@]}" --out plain >/dev/null 2>plain.log || fail "$(cat plain.log)"

await() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting for: $*"
    sleep 0.2
  done
}

field() { login scontrol --oneliner show job "$job" | grep -oE " $1=[^ ]*" | cut -d= -f2; }
is_over() { [[ $(field JobState) == @(COMPLETED|FAILED|CANCELLED|TIMEOUT) ]]; }
is_queued_again() {
  ! is_over || fail "job $job ended instead of requeueing"
  [[ $(field JobState) == PENDING ]]
}
queue() { login scontrol update PartitionName=local "State=$1"; }
steps_in() { if [[ -e $1/metrics.jsonl ]]; then wc -l <"$1/metrics.jsonl"; else echo 0; fi; }
has_a_step() {
  ! is_over || fail "job $job ended early"
  (($(steps_in "$1") > 0))
}
has_open_mpi_4() { [[ $(lockstep --version) == *"Open MPI v4"* ]]; }
log() { cat "lockstep-$job.log"; }

# Submits a job, whose log is shown if the check fails.
submit() {
  job=$(login sbatch --parsable "$@")
  trap 'log || true; login scancel --me; cluster rate off; queue UP' EXIT
}

expect_end() {
  await is_over
  expect "$(field JobState), exit $(field ExitCode), $(field Restarts) restarts" "$1"
}

# Requires a run that is unfinished, and saved at its last step.
expect_saved() {
  local steps
  steps=$(steps_in "$1")
  ((steps > 0 && steps < STEPS))
  [[ ! -e $1/model ]]
  lockstep inspect "$1/checkpoints/$(printf 'step-%08d' "$steps")"
}

# The process of a rank on a node, among this cluster's own processes.
rank_on() {
  local pid
  for pid in $(login pgrep -x lockstep); do
    ! login grep -qxz "SLURMD_NODENAME=$1" "/proc/$pid/environ" || { echo "$pid" && return; }
  done
  fail "found no rank on $1"
}

plain_srun() {
  login srun --mpi=pmix --nodes=2 --ntasks=3 lockstep train "${recipe[@]}" --zero 3 --out srun
  expect_plain_bits srun
}

plain_mpirun() {
  expect "$(login salloc --nodes=2 --ntasks-per-node=1 mpirun hostname | sort | xargs)" "node1 node2"
  login salloc --nodes=2 --ntasks-per-node=1 \
    mpirun lockstep train "${recipe[@]}" --zero 2 --out mpirun 2>&1 | tee mpirun.log
  expect_text "$(cat mpirun.log)" "2 ranks"
  expect_plain_bits mpirun
}

# The other node must send nothing until rank 0's MPI can take it.
slow_start_of_one_rank_is_awaited() {
  login srun --mpi=pmix --kill-on-bad-exit --nodes=2 --ntasks-per-node=2 \
    env LD_PRELOAD="$build/tests/liblate_start.so" lockstep train "${recipe[@]}" --out slow-start \
    2>&1 | tee slow-start.log
  expect_text "$(cat slow-start.log)" "rank 0 starts late"
  expect_plain_bits slow-start
}

lone_tasks_are_refused() {
  local status=0
  login srun --mpi=none --nodes=2 lockstep train "${recipe[@]}" --out lone 2>lone.log || status=$?
  cat lone.log
  [[ $status != 0 && ! -e lone ]]
  # Open MPI 4 aborts by itself. Later ones start each task as a job of its own.
  ! has_open_mpi_4 || return 0
  expect "$status" 2
  expect_text "$(cat lone.log)" --mpi=pmix
}

one_task_of_a_larger_job_trains() {
  login salloc --nodes=2 --ntasks=4 srun --mpi=pmix --nodes=1 --ntasks=1 \
    lockstep train "${recipe[@]}" --out one-task
  expect_plain_bits one-task
}

script_trains() {
  submit "$jobs/$1.sbatch" "${recipe[@]}" --out "$1 run's"
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  expect_text "$(log)" "$2 ranks"
  expect_plain_bits "$1 run's"
}

bad_input_is_not_requeued() {
  submit "$jobs/cpu.sbatch" "${recipe[@]}" --data missing.jsonl --out bad
  expect_end "FAILED, exit 2:0, 0 restarts"
}

# Leaves a job crawling along on two nodes. The queue is closed, so that it waits after a requeue.
start_crawling() {
  local out=$1
  shift
  cluster rate "$CRAWL"
  submit --nodes=2 --ntasks-per-node=1 "$@" "${recipe[@]}" --zero 3 --out "$out"
  await has_a_step "$out"
  queue DOWN
}

expect_requeue_and_finish() {
  await is_queued_again
  expect_saved "$1"
  login scontrol update "JobId=$job" TimeLimit=60
  cluster rate off
  queue UP
  expect_end "COMPLETED, exit 0:0, 1 restarts"
  expect_text "$(log)" "start 1,"
  expect_text "$(log)" "start 2,"
  expect_plain_bits "$1"
}

# This and the next wait for Slurm's next look at the clock, up to 30 s later.
warned_job_requeues_itself() {
  start_crawling warned "$jobs/multi-node.sbatch"
  login scontrol update "JobId=$job" TimeLimit=5
  expect_requeue_and_finish warned
  expect_text "$(log)" "the run stopped before its end"
}

unwarned_job_requeues_at_its_time_limit() {
  start_crawling late --signal=CONT@0 "$jobs/multi-node.sbatch"
  login scontrol update "JobId=$job" EndTime=now+2
  expect_requeue_and_finish late
  expect_text "$(log)" "it reached its time limit"
}

signal_to_one_rank_requeues() {
  start_crawling signalled "$jobs/cpu.sbatch"
  login kill -USR1 "$(rank_on node2)"
  expect_requeue_and_finish signalled
}

script_with_mpirun_requeues() {
  printf '#!/bin/bash\nexec lockstep-requeue mpirun lockstep train "$@"\n' >mpirun.sbatch
  start_crawling by-mpirun --open-mode=append --output=lockstep-%j.log mpirun.sbatch
  login scancel --batch --signal=USR1 "$job"
  expect_requeue_and_finish by-mpirun
}

cancelled_job_saves_and_resumes_on_one_node() {
  start_crawling cancelled "$jobs/multi-node.sbatch"
  login scancel "$job"
  await is_over
  expect "$(field JobState) $(field Restarts)" "CANCELLED 0"
  expect_saved cancelled
  queue UP
  submit --ntasks-per-node=3 "$jobs/one-node.sbatch" "${recipe[@]}" --zero 1 --out cancelled
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  expect_plain_bits cancelled
}

one_node_resumes_on_two() {
  submit "$jobs/cpu.sbatch" "${recipe[@]}" --stop-after 17 --out grown
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  expect_saved grown
  submit "$jobs/multi-node.sbatch" "${recipe[@]}" --zero 3 --shard-size 4 --out grown
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  expect_text "$(log)" "8 ranks"
  expect "$(log | grep -c '"digest"')" $((STEPS - 17))
  expect_plain_bits grown
}

dead_rank_ends_the_job() {
  start_crawling dead "$jobs/multi-node.sbatch"
  login kill -KILL "$(rank_on node2)"
  await is_over
  expect "$(field JobState) $(field Restarts)" "FAILED 0"
  expect_text "$(log)" "node2: task 1: Killed"
  # Open MPI 5 may end the other rank first, when their connection breaks.
  ! has_open_mpi_4 || expect_text "$(log)" "rank 1 on node2 has died"
}

expect_link_held_back() {
  local held_back
  held_back=$(login tc -n node1 -statistics qdisc show dev eth0 | grep -oE 'overlimits [0-9]+')
  ((${held_back#* } > 0)) || fail "the limit held nothing back"
}

throttled_link_gives_one_nodes_bits() {
  cluster rate 50mbit
  trap 'cluster rate off' EXIT
  login srun --mpi=pmix --nodes=2 --ntasks=4 lockstep train "${recipe[@]}" --zero 3 --out throttled
  expect_link_held_back
  expect_plain_bits throttled
}

# Four row ranks span both nodes. With two, a group's ranks are not neighbours in Slurm's numbers.
one_row_on_two_nodes() {
  local ranks long=("${recipe[@]}" --data "$checkout/tests/fixtures/long-rows.jsonl" --seq-len 500
    --global-batch 2 --steps 6 --chunk-tokens 64)
  lockstep train "${long[@]}" --out row-on-one
  for ranks in 4 2; do
    login srun --mpi=pmix --nodes=2 --ntasks=4 --distribution=cyclic lockstep train "${long[@]}" \
      --row-ranks "$ranks" --out "row-on-$ranks"
    diff <(results row-on-one) <(results "row-on-$ranks")
    cmp row-on-one/model/model.safetensors "row-on-$ranks/model/model.safetensors"
  done
}

# fp16 with ZeRO-2, by the recipe's own batch script.
minillm_recipe_on_a_throttled_link() {
  local n small=(--model model --data alpaca.jsonl --eval-fraction 0.1 --epochs 2 --threads 1
    --max-new-tokens 4)
  for n in {1..20}; do
    echo "{\"instruction\": \"数到 $n\", \"input\": \"\", \"output\": \"$(seq -s ' ' "$n")\"}"
  done >alpaca.jsonl
  lockstep train --config "$jobs/recipes/minillm-alpaca.yaml" "${small[@]}" --out one-node
  cluster rate 20mbit
  LOCKSTEP_JOBS=$jobs submit --job-name=lockstep --gpus-per-node=2 --ntasks-per-node=2 \
    "$jobs/recipes/minillm-alpaca.sbatch" "${small[@]}" --out two-nodes
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  expect_text "$(log)" "4 ranks"
  expect_link_held_back
  diff <(results one-node) <(results two-nodes)
  cmp one-node/eval.jsonl two-nodes/eval.jsonl
  cmp one-node/model/model.safetensors two-nodes/model/model.safetensors
}

array_is_over() { [[ -z $(login squeue --noheader --jobs="$1") ]]; }

# The second line is the plain run. Its task is stopped, and the list changes while it waits.
sweep_requeues_one_task_and_keeps_its_list() {
  local array stopped="a sweep/lr=1e-3" other="a sweep/lr=1e-2_steps=2"
  printf '\xef\xbb\xbf# rates\r\n--lr 1e-2 --steps 2\r\n\r\n--lr "1e-3"\r\n--lr many' >list.txt
  cluster rate "$CRAWL"
  submit --array="$(lockstep-sweep list.txt)" --nodes=2 "$jobs/sweep.sbatch" list.txt \
    "${recipe[@]}" --lr 0.5 --zero 3 --eval-data rows.jsonl --out "a sweep"
  array=$job job=${array}_1
  expect_end "COMPLETED, exit 0:0, 0 restarts"
  job=${array}_3
  expect_end "FAILED, exit 2:0, 0 restarts"
  job=${array}_2
  await has_a_step "$stopped"
  queue DOWN
  printf '%s\n' '--lr 1e-3' '--lr 1e-4 --steps 2' '--lr 1e-2 --steps 2' >list.txt
  login scancel --signal=USR1 "$job"
  expect_requeue_and_finish "$stopped"
  lockstep train "${recipe[@]}" --lr 1e-2 --steps 2 --out other-rate
  diff <(results other-rate) <(results "$other")

  # Submitted again, only the new line trains. The fourth task has none.
  submit --array=1-4 "$jobs/sweep.sbatch" list.txt "${recipe[@]}" --eval-data rows.jsonl \
    --out "a sweep"
  array=$job job=${array}_4
  await array_is_over "$array"
  expect_end "FAILED, exit 2:0, 0 restarts"
  expect_text "$(log)" "--array=1-3"
  expect "$(cat "$stopped/jobs.jsonl" "$other/jobs.jsonl" | wc -l)" 3
  expect "$(steps_in "a sweep/lr=1e-4_steps=2")" 2
  lockstep report "a sweep" --out sweep.html
  grep -q '"state":"has not started"' sweep.html
}

job_without_progress_gives_up() {
  local restart status=0
  for restart in 1 2 3 4; do
    SLURM_JOB_ID=7 SLURM_RESTART_COUNT=$restart lockstep-requeue true --out stuck || status=$?
    expect "$status" $((restart == 4))
  done
  mkdir -p stuck/checkpoints/step-00000001
  SLURM_JOB_ID=7 SLURM_RESTART_COUNT=5 lockstep-requeue true --out stuck
}

# The order fills the two waits for Slurm's clock.
check plain_srun
check plain_mpirun
check slow_start_of_one_rank_is_awaited
check lone_tasks_are_refused
check one_task_of_a_larger_job_trains
check script_trains cpu 2
check script_trains one-node 4
check bad_input_is_not_requeued
check job_without_progress_gives_up
check one_node_resumes_on_two
check warned_job_requeues_itself
check cancelled_job_saves_and_resumes_on_one_node
check throttled_link_gives_one_nodes_bits
check one_row_on_two_nodes
check minillm_recipe_on_a_throttled_link
check unwarned_job_requeues_at_its_time_limit
check signal_to_one_rank_requeues
check sweep_requeues_one_task_and_keeps_its_list
check script_with_mpirun_requeues
check dead_rank_ends_the_job
finish
