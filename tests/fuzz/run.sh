#!/usr/bin/env bash
# Builds the fuzzers into build-fuzz/, and runs each for SECONDS on one core; 0 only builds.
# NAME stands for tests/fuzz/NAME_fuzz.cpp, which starts from the files in tests/fuzz/seeds/NAME/
# and the words in tests/fuzz/NAME.dict. An input that fails is kept in build-fuzz/found/.
# Usage: run.sh SECONDS [NAME...]    (all)
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:?usage: run.sh SECONDS [NAME...]}
shift
names=("$@")
if ((${#names[@]} == 0)); then
  for file in tests/fuzz/*_fuzz.cpp; do names+=("$(basename "$file" _fuzz.cpp)"); done
fi

modules/debian.sh clang libclang-rt-dev llvm
CC=clang CXX=clang++ cmake -S tests/fuzz -B build-fuzz -G Ninja --log-level=WARNING >/dev/null
cmake --build build-fuzz --parallel "$(nproc)" --target "${names[@]/%/_fuzz}"
((seconds > 0)) || exit 0

status=0
for name in "${names[@]}"; do
  corpus=build-fuzz/corpus/$name log=build-fuzz/$name.log
  mkdir -p "$corpus" build-fuzz/found
  arguments=("-max_total_time=$seconds" -timeout=10 -rss_limit_mb=2048 -max_len=8192
    "-artifact_prefix=build-fuzz/found/$name-" "$corpus")
  [[ ! -f tests/fuzz/$name.dict ]] || arguments+=("-dict=tests/fuzz/$name.dict")
  [[ ! -d tests/fuzz/seeds/$name ]] || arguments+=("tests/fuzz/seeds/$name")
  if nice "build-fuzz/${name}_fuzz" "${arguments[@]}" >"$log" 2>&1; then
    echo "$name: $(tail -n 1 "$log")"
  else
    tail -n 40 "$log" >&2
    echo "$name: failed; see $log" >&2
    status=1
  fi
done
exit $status
