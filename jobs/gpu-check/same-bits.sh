#!/usr/bin/env bash
# Trains a model that is large enough for the libraries to split their sums, on three layouts and
# across a resume, the same in chunks on one and on three row ranks, the same with large micro-batches
# on two layouts, and a small mixture with and without expert ranks. It compares the digests.
# Usage: same-bits.sh PROGRAM FIXTURES WORK_FOLDER
set -euo pipefail
program=$1 fixtures=$2 work=$3/same-bits
mkdir "$work"
width=512
sed -E "s/(\"hidden_size\": )[0-9]+/\1$width/; s/(\"intermediate_size\": )[0-9]+/\1$((3 * width))/
        s/(\"head_dim\": )[0-9]+/\1$((width / 4))/; s/(\"num_hidden_layers\": )[0-9]+/\14/" \
  "$fixtures/aligned/config.json" >"$work/config.json"
train=(train --model "$work" --init random --data "$fixtures/long-rows.jsonl" --seq-len 1024
  --global-batch 3 --micro-batch 2 --steps 4 --lr 1e-4)

"$program" "${train[@]}" --out "$work/plain"
mpirun -n 2 "$program" "${train[@]}" --zero 3 --recompute full --stop-after 2 \
  --check-every 1 --spot-check-every 2 --out "$work/resumed"
"$program" "${train[@]}" --offload-optimizer host --offload-params host --wave 2 --out "$work/resumed"

digests() { grep -o '"digest":"[0-9a-f]*"' "$work/$1/metrics.jsonl"; }
(($(digests plain | sort -u | wc -l) == 4))
diff <(digests plain) <(digests resumed)

"$program" "${train[@]}" --chunk-tokens 300 --out "$work/chunks"
mpirun -n 3 "$program" "${train[@]}" --chunk-tokens 300 --row-ranks 3 --out "$work/row-ranks"
(($(digests chunks | sort -u | wc -l) == 4))
diff <(digests chunks) <(digests row-ranks)

# With so many tokens, Hopper's products add their own terms to the integer sums.
for _ in {1..20}; do cat "$fixtures/long-rows.jsonl"; done >"$work/many.jsonl"
train=(train --model "$work" --init random --data "$work/many.jsonl" --seq-len 1024
  --global-batch 30 --micro-batch 15 --steps 2 --lr 1e-4)
"$program" "${train[@]}" --out "$work/large"
mpirun -n 2 "$program" "${train[@]}" --zero 3 --offload-optimizer host --out "$work/large-sharded"
(($(digests large | sort -u | wc -l) == 2))
diff <(digests large) <(digests large-sharded)

train=(train --model "$fixtures/families/qwen3_5_moe" --init random --data "$fixtures/rows.jsonl"
  --global-batch 4 --steps 2 --lr 1e-3)
"$program" "${train[@]}" --out "$work/mixture"
mpirun -n 2 "$program" "${train[@]}" --expert-ranks 2 --out "$work/expert-ranks"
(($(digests mixture | sort -u | wc -l) == 2))
diff <(digests mixture) <(digests expert-ranks)
