#!/usr/bin/env bash
# Installs what is missing, builds, and trains a small model on Lockstep's own manual, twice.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep
# shellcheck source=modules/local-mpi.sh
source modules/local-mpi.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Bytes serve as tokens, 128 to a row, so the model needs no tokenizer.
cat README.md docs/*.md | od -An -v -tu1 -w128 |
  sed -E 's/^ +//; s/ +/,/g; s/.*/{"input_ids":[&]}/' >"$work/manual.jsonl"

train=(build/bin/lockstep train --model jobs/quickstart --init random --data "$work/manual.jsonl"
  --global-batch 12 --micro-batch 2 --steps 120 --lr 3e-3 --lr-schedule cosine --warmup-steps 10)

# Prints the step, loss and digest of each line of metrics.
columns() { sed -E 's/.*"step":([0-9]+),"loss":([^,]+).*"digest":"([0-9a-f]+)".*/\1 \2 \3/'; }

echo "Training on one rank"
"${train[@]}" --threads 1 --out "$work/plain" | columns >"$work/plain.txt"
echo "Training on three ranks, fully sharded, with recomputation"
mpirun -n 3 "${train[@]}" --threads 1 --zero 3 --wave 2 --recompute full --out "$work/sharded" |
  columns >"$work/sharded.txt"

paste "$work/plain.txt" "$work/sharded.txt" | LC_ALL=C awk '
  BEGIN { printf "\n%4s  %-26s  %s\n", "step", "1 rank: loss, digest", "3 ranks: loss, digest" }
  NR == 1 { first = $2 }
  NR == 1 || NR % 15 == 0 { printf "%4d  %.6f  %s  %.6f  %s\n", $1, $2, $3, $5, $6 }
  { last = $2; if ($2 "" != $5 "" || $3 "" != $6 "") differing++ }
  END {
    if (differing) { printf "\nThe layouts differ in %d steps.\n", differing; exit 1 }
    if (!(last < 0.8 * first)) { print "\nThe loss did not fall."; exit 1 }
    printf "\nThe loss fell from %.2f to %.2f, and all %d digests agree.\n", first, last, NR
  }'
