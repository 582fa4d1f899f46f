#!/usr/bin/env bash
# Writes a table of the kernels in lockstep::gpu, and fails if one uses too much local memory.
# ALLOWED is bytes for a thread, or "few". A FILE is PTX, or what ptxas --verbose printed.
# Usage: report.sh TABLE ALLOWED PTXAS FILE...
set -euo pipefail
table=$1 allowed=$2 ptxas=$3
shift 3
[[ $allowed != few ]] || allowed=128
if [[ ! $allowed =~ ^[0-9]+$ ]]; then
  echo "LOCKSTEP_SPILL_BYTES: expected a number of bytes, found '$allowed'" >&2
  exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for file in "$@"; do
  echo "Source $(basename "${file%.*}")"
  if [[ $file != *.ptx ]]; then
    cat "$file"
    continue
  fi
  grep -E '\.(entry|maxntid|reqntid|extern \.shared) |shared bytes at launch' "$file" || true
  target=$(awk '$1 == ".target" { sub(/,/, "", $2); print $2; exit }' "$file")
  "$ptxas" --gpu-name "$target" --verbose --output-file /dev/null "$file" 2>"$work/said" ||
    { cat "$work/said" >&2 && exit 1; }
  cat "$work/said"
done >"$work/facts"

c++filt --no-recurse-limit <"$work/facts" |
  awk -v allowed="$allowed" -f "$(dirname "$0")/table.awk" >"$table"
