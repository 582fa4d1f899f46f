#!/usr/bin/env bash
# Whole small runs on every tier, and the parsers' tests, under ThreadSanitizer and under
# AddressSanitizer with UBSan. The second also tries the fuzz targets on their seeds.
# Usage: sanitize.sh [tsan|asan]...
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=modules/local-mpi.sh
source modules/local-mpi.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Deep enough to offload activations, with an embedding of several chunks of the update.
sed -E 's/("num_hidden_layers": )[0-9]+/\14/; s/("vocab_size": )[0-9]+/\1100003/' \
  tests/fixtures/untied/config.json >"$work/config.json"
recipe=(--model "$work" --init random --data tests/fixtures/rows.jsonl --seq-len 8 --global-batch 4
  --steps 3 --eval-data tests/fixtures/long-rows.jsonl --eval-every 2 --offload-dir "$work")

for number in {1..300}; do
  printf '{"messages": [{"role": "user", "content": "Caf\\u00e9 %d?"}, %s]}\n' "$number" \
    '{"role": "assistant", "content": "Yes, it is <open>."}'
done >"$work/chats.jsonl"

# Ranks, optimizer, params, activations, and other options.
layouts=("1 none none none --precision bf16"
  "1 host host host --precision bf16 --wave 3"
  "1 disk disk disk --wave 2 --stress-seed 1 --save-every 2 --progress true"
  "1 none disk host --recompute full --stress-seed 2"
  "2 host none disk --zero 1 --wave 1 --stress-seed 3 --check-every 1 --spot-check-every 2"
  "2 disk host none --zero 2 --wave 1 --precision bf16"
  "2 host disk host --zero 3 --wave 1 --stress-seed 4 --save-every 2 --trace 2")

# Older sanitizers cannot start in a fully randomised address space.
quietly() { setarch --addr-no-randomize "$@" >"$work/log" 2>&1 || { cat "$work/log" && exit 1; }; }

# Open MPI leaks at exit, and takes its own locks in several orders. OpenMP's library is not
# instrumented, so its own locks would look like races.
echo called_from_lib:libomp.so >"$work/suppressions"
export ASAN_OPTIONS=detect_leaks=0
export TSAN_OPTIONS="halt_on_error=1 detect_deadlocks=0 suppressions=$work/suppressions"
(($# > 0)) || set -- tsan asan
for kind in "$@"; do
  targets=(lockstep host_adamw io_tests)
  [[ $kind != asan ]] || targets+=(fuzzer)
  modules/build.sh "$kind" "${targets[@]}"
  # ThreadSanitizer cannot see OpenMP's barriers, so there the update's threads get a run alone.
  threads=$([[ $kind == tsan ]] && echo 1 || echo 3)
  quietly "build-$kind/jobs/benchmark/host_adamw" "$work/config.json" 4 <<<$'\n\n'
  for layout in "${layouts[@]}"; do
    read -r ranks optimizer params activations rest <<<"$layout"
    read -ra others <<<"$rest"
    echo "$kind: $layout"
    rm -rf "$work/run"
    quietly mpirun -n "$ranks" "build-$kind/bin/lockstep" train "${recipe[@]}" "${others[@]}" \
      --offload-optimizer "$optimizer" --offload-params "$params" \
      --offload-activations "$activations" --threads "$threads" --out "$work/run"
  done
  echo "$kind: the last run again from its checkpoint of step 2"
  rm -r "$work/run/model" "$work/run/checkpoints/step-00000003"
  quietly "build-$kind/bin/lockstep" train "${recipe[@]}" --threads "$threads" --out "$work/run"
  grep -q "resumed after step 2" "$work/log"

  echo "$kind: chats through a template and a tokenizer on three threads"
  quietly "build-$kind/bin/lockstep" prepare --model tests/fixtures/tied --data "$work/chats.jsonl" \
    --template jobs/chatml.jinja --threads 3 --out "$work/chats-$kind.h5"
  echo "$kind: the tests of the tokenizers, Jinja and the readers of weights, pickled ones too"
  # Those left out cap their memory and time, which a sanitizer would exceed.
  quietly "build-$kind/tests/io_tests" --gtest_filter='-*AtItsLimits:*Vast*:*RunAway:*MillionLetters'

  [[ $kind == asan ]] || continue
  for target in tests/fuzz/*_fuzz.cpp; do
    name=$(basename "$target" _fuzz.cpp)
    echo "$kind: the fuzz target $name"
    FUZZ_TARGET=$name quietly build-asan/tests/fuzz/fuzzer "tests/fuzz/seeds/$name"/*
  done
done
