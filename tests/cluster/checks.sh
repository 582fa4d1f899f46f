# shellcheck shell=bash
# What the cluster tests share: a count of checks, a small recipe, and the comparison of two runs.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d)
passed=0 failed=0 skipped=0
# shellcheck source=modules/local-mpi.sh
source "$checkout/modules/local-mpi.sh"
export OMP_WAIT_POLICY=passive

fail() { echo "$*" >&2 && exit 1; }
skip() { echo "$*" >&2 && exit 77; }

# Runs a function, which stops at its first failing command. Its output shows only if it fails.
check() {
  local status started=$SECONDS
  set +e
  (
    set -eE
    trap 'echo "${BASH_SOURCE[0]##*/} line $LINENO failed: $BASH_COMMAND" >&2' ERR
    "$@"
  ) >"$work/check.log" 2>&1
  status=$?
  set -e
  case $status in
    0) passed=$((passed + 1)) && echo "passed  $* ($((SECONDS - started)) s)" ;;
    77) skipped=$((skipped + 1)) && echo "skipped $*: $(tail -n 1 "$work/check.log")" ;;
    *) failed=$((failed + 1)) && echo "FAILED  $*" && tail -n 60 "$work/check.log" ;;
  esac
}

finish() {
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}

expect() { [[ $1 == "$2" ]] || fail "expected '$2', found '$1'"; }
expect_text() { [[ $1 == *"$2"* ]] || fail "expected '$2' in: $1"; }

# Writes $work/recipe.yaml for a run of so many steps, with a model and data that need no checkout.
write_recipe() {
  cp -r "$checkout/tests/fixtures/tied" "$work/model"
  cp "$checkout/tests/fixtures/rows.jsonl" "$work"
  cat >"$work/recipe.yaml" <<YAML
model: model
data: rows.jsonl
global_batch: 7
steps: $1
lr: 1e-3
lr_schedule: cosine
warmup_steps: 4
YAML
}

# Prints what must not depend on the layout: each step's line without its time.
results() {
  sed -nE 's/.*("step":[0-9]+,"loss":[^,]+).*("grad_norm":[^,]+).*("digest":"[0-9a-f]+").*/\1 \2 \3/p' \
    "$1/metrics.jsonl"
}

# Requires that a program has a run's model answer as the build has the plain run's.
# Usage: expect_plain_answer BUILT_PROGRAM PROGRAM RUN
expect_plain_answer() {
  local answer question=(--prompt "one two" --max-new-tokens 8)
  answer=$("$1" generate --model "$work/plain/model" "${question[@]}")
  expect_text "$answer" '"answer_ids":['
  expect "$("$2" generate --model "$3/model" "${question[@]}")" "$answer"
}

# Requires the steps and final weights of the run in $work/plain.
expect_plain_bits() {
  [[ -n $(results "$work/plain") ]] || fail "the plain run has no steps"
  diff <(results "$work/plain") <(results "$1")
  cmp "$work/plain/model/model.safetensors" "$1/model/model.safetensors"
}
