#!/usr/bin/env bash
# Builds the fuzzer into build-fuzz/, and runs each target for SECONDS on one core; 0 only builds.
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

modules/build.sh fuzz fuzzer
((seconds > 0)) || exit 0

status=0
for name in "${names[@]}"; do
  corpus=build-fuzz/corpus/$name log=build-fuzz/$name.log
  mkdir -p "$corpus" build-fuzz/found
  arguments=("-max_total_time=$seconds" -timeout=10 -rss_limit_mb=2048 -max_len=8192
    "-artifact_prefix=build-fuzz/found/$name-" "$corpus" "tests/fuzz/seeds/$name")
  [[ ! -f tests/fuzz/$name.dict ]] || arguments+=("-dict=tests/fuzz/$name.dict")
  # HDF5 does not free all its memory when it refuses a file.
  leaks=$([[ $name == prepared ]] && echo 0 || echo 1)
  if FUZZ_TARGET=$name ASAN_OPTIONS=detect_leaks=$leaks \
    nice build-fuzz/tests/fuzz/fuzzer "${arguments[@]}" >"$log" 2>&1; then
    echo "$name: $(tail -n 1 "$log")"
  else
    tail -n 40 "$log" >&2
    echo "$name: failed; see $log" >&2
    status=1
  fi
done
exit $status
