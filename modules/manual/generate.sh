#!/usr/bin/env bash
# Writes the man page and the completions for bash and zsh from what a program's --help prints.
# Usage: generate.sh PROGRAM FOLDER
set -euo pipefail

program=${1:?usage: generate.sh PROGRAM FOLDER}
folder=${2:?give the folder to write into}
here=$(dirname "$0")
export LC_ALL=C

version=$("$program" --version)
overview=$("$program" --help)
help=$(
  echo "@version $(sed -n '1s/^lockstep //p' <<<"$version")"
  echo "@overview"
  echo "$overview"
  sed -nE 's/^  ([a-z][a-z-]*)  .*/\1/p' <<<"$overview" | while read -r command; do
    echo "@command $command"
    "$program" "$command" --help || exit
  done
)

write() { awk -f "$here/read-help.awk" -f "$here/$1.awk" <<<"$help"; }
mkdir -p "$folder"
rm -f "$folder"/{lockstep.1,lockstep,_lockstep}
{ write man && cat "$here/closing.man"; } >"$folder/lockstep.1"
{ cat "$here/completion.bash" && write bash; } >"$folder/lockstep"
write zsh >"$folder/_lockstep"
