#!/usr/bin/env bash
# A CUDA build on a host that shows it no GPU. Usage: no-driver.sh PROGRAM FIXTURES
set -euo pipefail
program=$1 fixtures=$2
export CUDA_VISIBLE_DEVICES=''
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
recipe=(--model "$fixtures/aligned" --data "$fixtures/rows.jsonl")

expect() {
  local code=$1 text=$2 found=0
  shift 2
  "$program" "$@" >"$work/log" 2>&1 || found=$?
  if ((found != code)) || ! grep -qE "$text" "$work/log"; then
    echo "'$*' should exit with $code and say '$text'; it exited with $found and said:"
    cat "$work/log"
    exit 1
  fi
}

expect 0 'sm_[0-9]+, cuBLASLt [0-9.]+, cuDNN [0-9.]+' --version
expect 0 allow-mixed-processors train --help
expect 0 'device cuda' plan "${recipe[@]}" --ranks 4 --device-memory 1G
expect 1 'no NVIDIA driver|no GPU is visible' train "${recipe[@]}" --out "$work/run"
[[ ! -e $work/run ]]

# The check must go on after its failures, and its report must give their cause.
found=0
"$(dirname "$0")/../../jobs/gpu-check.sh" --build "$(dirname "$program")/.." --report "$work/report" \
  -- --rows 1 || found=$?
((found == 1))
"$(dirname "$0")/failed-for-no-gpu.sh" "$work/report"
