#!/usr/bin/env bash
# How lockstep-sweep reads lists of settings, and what command it makes for a task. Needs no Slurm.
# Usage: sweep-lists.sh [PROGRAM]
# shellcheck disable=SC2016  # The dollars are meant to stay.
set -euo pipefail
# shellcheck source=tests/cluster/checks.sh
source "$(dirname "$0")/checks.sh"
trap 'rm -rf "$work"' EXIT

sweep=$(realpath "${1:-$checkout/jobs/slurm/sweep.sh}")
cd "$work"

# Prints the words that lockstep would get, each in angle brackets. Usage: task ARRAY NUMBER WORD...
task() {
  SLURM_ARRAY_JOB_ID=$1 SLURM_ARRAY_TASK_ID=$2 "$sweep" list printf '<%s>' train "${@:3}" |
    sed 's/^<train>//'
}

refused() {
  local status=0 said
  said=$("${@:2}" 2>&1) || status=$?
  expect_text "$said" "$1"
  expect "$status" 2
}

ways_to_save_a_list_are_alike() {
  local text number=0
  for text in '--lr 1\n--lr 2 --flag\n' '--lr 1\r\n--lr 2 --flag\r\n' '--lr 1\r--lr 2 --flag\r' \
    '\xef\xbb\xbf--lr 1\n--lr 2 --flag' '\xef\xbb\xbf# it'\''s a title\n--lr 1\n--lr 2 --flag\r' \
    '\n  --lr\t1 # "low\n \t\n#--lr 3\n--lr  "2" --flag  \n\n'; do
    printf '%b' "$text" >list
    expect "$("$sweep" list)" 1-2
    expect "$(task $((++number)) 2 --out saved)" "<--lr><2><--flag><--out><saved/lr=2_flag>"
  done
}

quotes_are_the_shells_and_nothing_is_run() {
  cat >list <<'LIST'
--a '{"x": 1}' "it's \"so\" \d \\" my\ file a#b '' "é – “q”" --b='x y'z
--a $(touch made) `touch made` ;touch made "$HOME" ~ * >made a[$(touch\ made)]
LIST
  expect "$(task 1 1 --out quoted | sed 's/<--out>.*//')" \
    "$(bash -c "printf '<%s>' $(head -n 1 list)")"
  expect "$(task 1 2 --out quoted | sed 's/<--out>.*//')" \
    '<--a><$(touch><made)><`touch><made`><;touch><made><$HOME><~><*><>made><a[$(touch made)]>'
  [[ ! -e made ]]
}

a_line_replaces_the_commands_options() {
  echo '--data c --lr=2' >list
  expect "$(task 1 1 --data a b --lr 1 --out=replaced --lr-floor 0 --flag)" \
    "<--lr-floor><0><--flag><--data><c><--lr=2><--out><replaced/data=c_lr=2>"
}

each_run_has_a_folder_inside_the_sweep() {
  local long number
  long=$(printf 'x%.0s' {1..300})
  printf '%s\n' '--model a/m' '--model b/m' '--model ../../m' '--a "b c"' '--a b c' '--a b-c' \
    '--a b_c' '--a b --c' "--a ${long}1" "--a ${long}2" '--a 数' '--a 字' >list
  for number in {1..12}; do task 1 "$number" --out named >/dev/null & done
  wait
  expect "$(find named -name setting.txt -printf '%d\n' | uniq -c | xargs)" "12 2"
  expect "$(ls -A named/.lists)" 1.txt
}

an_array_keeps_its_list_and_a_run_its_folder() {
  printf '%s\n' '--lr 1' '--lr 2' >list
  task 1 1 --out edited
  printf '%s\n' '--lr 2' '--lr 3' '--lr 1' >list
  expect "$(task 1 2 --out edited)" "<--lr><2><--out><edited/lr=2>"
  expect "$(task 2 1 --out edited)" "<--lr><2><--out><edited/lr=2>"
  rm list
  expect "$(task 1 1 --out edited)" "<--lr><1><--out><edited/lr=1>"
}

a_wrong_range_names_the_right_one() {
  printf '%s\n' '--lr 1' '# none' '--lr 2' >list
  refused --array=1-2 task 1 0 --out ranged
  refused --array=1-2 task 1 3 --out ranged
  refused --array=1-2 task 1 '' --out ranged
  expect_text "$(SLURM_ARRAY_TASK_COUNT=1 task 1 1 --out ranged 2>&1)" "--array=1-2 runs all"
}

bad_lists_start_nothing() {
  local text cause
  while IFS='|' read -r text cause; do
    printf '%b' "$text" >list
    refused "$cause" task 1 1 --out bad
  done <<'CASES'
--lr 1\n\n--a "b\n|list line 3: a double quote is not closed
--lr 1\r\n--a it's\r\n|list line 2: a single quote is not closed
--lr 1 \\\n--seed 2\n|line 1: expected all options of a run on one line
lr,seed\n1,2\n|line 1: expected options such as
--lr 1\n--lr=1\n|line 2: repeats the options of line 1
--lr 1 --out x\n|--out is chosen by the sweep
--mlflow http://a:b@localhost\n|give --mlflow to all runs
--a \xe2\x80\x9cb\xe2\x80\x9d\n|curly quote
--lr\xc2\xa01\n|no-break space
\xff\xfe-\0-\0l\0r\0|UTF-8
# nothing\n|found none
CASES
  head -c 300000 /dev/zero >list
  refused "at most 256 KiB" task 1 1 --out bad
  rm list
  refused "expected a file" task 1 1 --out bad
  refused "expected --out DIR" task 1 1 --lr 1
  [[ ! -e bad ]]
}

check ways_to_save_a_list_are_alike
check quotes_are_the_shells_and_nothing_is_run
check a_line_replaces_the_commands_options
check each_run_has_a_folder_inside_the_sweep
check an_array_keeps_its_list_and_a_run_its_folder
check a_wrong_range_names_the_right_one
check bad_lists_start_nothing
finish
