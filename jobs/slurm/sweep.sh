#!/usr/bin/env bash
# Installed as lockstep-sweep. Reads a list with the options of one run on each line. In a task of a
# Slurm job array, it adds that task's options to a training command, with a folder of its own.
set -euo pipefail
# A list is read as bytes, so that every node names a folder alike.
readonly USER_LOCALE=${LC_ALL:-}
export LC_ALL=C

readonly USAGE='Usage: lockstep-sweep LIST
  Checks the list, shows its runs, and prints the range to give to sbatch --array.
In a batch script: lockstep-sweep LIST LAUNCHER... lockstep train ... --out DIR
  Runs the command with the options of this array task, and with a folder of its own in DIR.'
readonly MOST_BYTES=262144 LONGEST_NAME=100

say() { echo "lockstep-sweep: $*" >&2; }
refuse() { say "error: $*" && exit 2; }

# Sets `words`. Quotes, backslashes and comments work as in a shell, and nothing is expanded.
split_line() {
  local rest=$1 place=$2 word='' is_in_word=false is_quoted=false
  local blank=$'^[ \t]+' bare=$'^[^ \t\'"\\]+' single="^'([^']*)'" quoted='^[^"\]+'
  words=()
  while [[ -n $rest ]]; do
    if [[ $rest == \"* ]]; then
      if $is_quoted; then is_quoted=false; else is_quoted=true; fi
      rest=${rest:1}
    elif [[ $rest == \\?* ]]; then
      if $is_quoted && [[ ${rest:1:1} != [\"\\\$\`] ]]; then word+=\\; fi
      word+=${rest:1:1} rest=${rest:2}
    elif [[ $rest == \\ ]]; then
      refuse "$place: expected all options of a run on one line, found a backslash at its end"
    elif $is_quoted && [[ $rest =~ $quoted ]]; then
      word+=${BASH_REMATCH[0]} rest=${rest:${#BASH_REMATCH[0]}}
    elif [[ $rest =~ $blank ]]; then
      ! $is_in_word || words+=("$word")
      word='' is_in_word=false rest=${rest:${#BASH_REMATCH[0]}}
      continue
    elif ! $is_in_word && [[ $rest == \#* ]]; then
      break
    elif [[ $rest =~ $single ]]; then
      word+=${BASH_REMATCH[1]} rest=${rest:${#BASH_REMATCH[0]}}
    elif [[ $rest =~ $bare ]]; then
      word+=${BASH_REMATCH[0]} rest=${rest:${#BASH_REMATCH[0]}}
      [[ ${BASH_REMATCH[0]} != *@($'\xc2\xa0'|$'\xe2\x80'[$'\x93\x94\x98\x99\x9c\x9d'])* ]] ||
        refuse "$place: found a curly quote, a long dash or a no-break space outside quotes;" \
          "type the plain one"
    else
      refuse "$place: a single quote is not closed"
    fi
    is_in_word=true
  done
  ! $is_quoted || refuse "$place: a double quote is not closed"
  ! $is_in_word || words+=("$word")
}

# Sets `name`, such as lr=1e-4_seed=2. It follows from the words alone, so a run keeps its folder
# when lines are added or moved. A name that does not spell all of them out ends in their hash.
name_folder() {
  local word parts=() is_exact=true joint=''
  for word in "${words[@]}"; do
    if [[ $word == --*=* ]]; then parts+=("${word%%=*}" "${word#*=}"); else parts+=("$word"); fi
  done
  name=''
  for word in "${parts[@]}"; do
    [[ $word =~ ^[A-Za-z0-9.,+-]+$ ]] || is_exact=false
    if [[ $word == --* ]]; then
      name+=${name:+_}${word#--} joint='='
    else
      word=${word%/} && word=${word##*/} && word=${word:0:LONGEST_NAME}
      name+=$joint$word joint='='
    fi
  done
  if ! $is_exact || ((${#name} > LONGEST_NAME)); then
    word=$(printf '%s\0' "${parts[@]}" | sha256sum)
    name=${name:0:LONGEST_NAME}
    name=${name//[^A-Za-z0-9.,+=_-]/-}@${word:0:8}
  fi
}

# Sets `lines` and `names`, which count the runs from 1.
read_list() {
  local file=$1 line number=0 place
  local -A line_of=()
  [[ -f $file && -r $file ]] || refuse "expected a file with a list of settings, found '$file'"
  (($(wc -c <"$file") <= MOST_BYTES)) || refuse "$file: expected a list of at most 256 KiB"
  lines=() names=()
  ! grep -qa $'[^[:print:]\t\r\x80-\xff]' <"$file" ||
    refuse "$file: expected plain text in UTF-8, found a control character; is it UTF-16?"
  while IFS= read -r line || [[ -n $line ]]; do
    place="$file line $((++number))"
    line=${line#$'\xef\xbb\xbf'}
    split_line "$line" "$place"
    ((${#words[@]} > 0)) || continue
    [[ ${words[0]} == --[A-Za-z]* ]] ||
      refuse "$place: expected options such as --lr 1e-4, or a comment after #"
    ! is_set_by_line --out || refuse "$place: --out is chosen by the sweep; leave it out"
    # Lines are copied to logs and into names, and this URL may hold a password.
    ! is_set_by_line --mlflow || refuse "$place: give --mlflow to all runs, on the command line"
    name_folder
    [[ -z ${line_of[$name]:-} ]] || refuse "$place: repeats the options of line ${line_of[$name]}"
    line_of[$name]=$number
    lines[${#lines[@]} + 1]=$line
    names[${#names[@]} + 1]=$name
  done < <(sed 's/\r$//' <"$file" | tr '\r' '\n')
  ((${#lines[@]} > 0)) || refuse "$file: expected a line of options, found none"
}

is_set_by_line() {
  local word
  for word in "${words[@]}"; do [[ ${word%%=*} != "$1" ]] || return 0; done
  return 1
}

# All tasks of an array, and all their restarts, read the copy that the first of them made. Each run
# gets its folder now, so that a report shows those that never start.
keep_list() {
  local draft number
  read_list "$list"
  mkdir -p -- "${kept%/*}"
  draft=$(mktemp -- "$kept.XXXXXX")
  printf '%s\n' "${lines[@]}" >"$draft"
  chmod '=rw' -- "$draft"
  if ln -- "$draft" "$kept" 2>/dev/null; then
    mkdir -p -- "${names[@]/#/"$out/"}"
    for number in "${!names[@]}"; do
      printf '%s\n' "${lines[number]}" >"$out/${names[number]}/setting.txt"
    done
  fi
  rm -- "$draft"
  [[ -e $kept ]] || refuse "cannot make the hard link $kept"
}

if [[ ${1:---help} == --help ]]; then
  echo "$USAGE"
  exit $(($# == 0 ? 2 : 0))
fi
list=$1
shift
if (($# == 0)); then
  read_list "$list"
  for number in "${!names[@]}"; do printf '%4d  %s\n' "$number" "${names[number]}" >&2; done
  echo "1-${#names[@]}"
  exit
fi

[[ $list != --* ]] || refuse "expected the list of settings before $list"
if [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
  read_list "$list"
  refuse "expected to run in a job array; submit with sbatch --array=1-${#names[@]}"
fi
launcher=() out='' previous=''
while (($# > 0)) && [[ $1 != train ]]; do launcher+=("$1") && shift; done
for word; do
  [[ $previous != --out ]] || out=$word
  [[ $word != --out=* ]] || out=${word#--out=}
  previous=$word
done
[[ -n $out && $out != --* ]] || refuse "expected --out DIR on the command line, after 'train'"
[[ ! -e $out/identity.json ]] || refuse "--out: expected a folder for the sweep, but $out is a run"

kept=$out/.lists/$SLURM_ARRAY_JOB_ID.txt
[[ -e $kept ]] || keep_list
read_list "$kept"
task=$SLURM_ARRAY_TASK_ID count=${#names[@]}
((task >= 1 && task <= count)) ||
  refuse "task $task has no setting; $list had $count when this array began, for --array=1-$count"
((${SLURM_ARRAY_TASK_COUNT:-count} >= count)) ||
  say "this array has $SLURM_ARRAY_TASK_COUNT tasks for $count settings; --array=1-$count runs all"

# The line's options take the place of the command's.
split_line "${lines[task]}" "$kept"
shared=() is_replaced=false
for word; do
  if [[ $word == --* ]]; then
    if [[ ${word%%=*} == --out ]] || is_set_by_line "${word%%=*}"; then
      is_replaced=true
    else
      is_replaced=false
    fi
  fi
  $is_replaced || shared+=("$word")
done
say "setting $task of $count, in $out/${names[task]}: ${lines[task]}"
LC_ALL=$USER_LOCALE exec "${launcher[@]}" "${shared[@]}" "${words[@]}" --out "$out/${names[task]}"
