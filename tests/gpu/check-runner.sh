#!/usr/bin/env bash
# The runner of jobs/gpu-check.sh, on checks that hang, crash or are interrupted.
set -Eeuo pipefail
runner=$(cd "$(dirname "$0")/../.." && pwd)/jobs/gpu-check/runner.sh
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
trap 'echo "Line $LINENO failed"; tail -n 60 "$folder"/*.txt' ERR
cd "$folder"

# start NAME SECONDS USUAL_SECONDS CHECKS; the report is NAME.txt.
start() {
  mkdir "$1"
  bash -c "set -u; work=$1 report=$1.txt part='' only=.; source '$runner'; grace=1; $4
           run_checks $2 $3" >/dev/null &
}
outcomes() { sed '/^=====/,$d' "$1.txt" | awk '/^[A-Za-z]/ { print $1, $2 }' | xargs; }
await() { timeout 60 bash -c "until $1; do sleep 0.05; done 2>/dev/null"; }
is_gone() { await "! grep -qv ') Z' /proc/$(cat "$1")/stat"; }

# It ignores the request to stop, and has a child in another process group, as mpirun has.
cat >hang <<'END'
trap '' TERM
set -m
sleep 100 &
echo $! >"$1"
echo 'figure: before the hang'
sleep 100
END
# Each ends only once the other has started.
cat >meet <<'END'
touch "$1"
until [[ -e $2 ]]; do sleep 0.05; done
END

start faults 200 200 'turn 1 1; check hangs bash hang child
  turn 1 30; check crashes bash -c "echo an error; kill -SEGV \$\$"
  turn 1 30; skip lacking "no such tool"
  turn 1 30; check together bash meet a b; check together bash meet b a
  turn 1 30; check alone test -e a -a -e b'
faults=$!
start short 3 100 'turn 1 50; check first sleep 100; turn 1 50; check second true'
short=$!
for signal in TERM KILL; do
  start $signal 100 100 "turn 1 30; check first echo figure: 42
    turn 1 30; check second bash -c 'echo \$\$ >$signal.id; echo figure: so far; exec sleep 100'
    turn 1 30; check third true"
  await "grep -q '^ *so far' $signal.txt"
  kill -$signal $!
  wait $! 2>/dev/null || true
  [[ $(outcomes $signal) == 'passed first'*'running second waiting third' ]]
  grep -q '^ *42$' $signal.txt
done
is_gone TERM.id
kill "$(cat KILL.id)"

wait $faults && false
[[ $(outcomes faults) == 'FAILED hangs FAILED crashes skipped lacking passed together passed together passed alone' ]]
grep -q '^FAILED *hangs .*out of time' faults.txt
grep -q '^ *before the hang' faults.txt
grep -A 1 '^FAILED *crashes .*139$' faults.txt | grep -q 'an error'
grep -q '^skipped *lacking *no such tool' faults.txt
grep -q '^2 checks failed' faults.txt
is_gone child

wait $short && false
grep -q '^FAILED *second *no time was left' short.txt
