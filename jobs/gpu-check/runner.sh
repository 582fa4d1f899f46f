# shellcheck shell=bash
# Runs checks in the order in which they are declared, each within its share of the time, and keeps
# a report up to date. jobs/gpu-check.sh sources it, and sets `work`, `report`, `part` and `only`.
: "${work:?}" "${report:?}" "${part?}" "${only:?}"

names=() commands=() turn_of=() shares=() failures=0
declare -A session_of=()
# A check exits with this when the host lacks something that it needs.
skip_status=77
grace=3

# turn PARTS SECONDS; the checks that follow run at the same time, and have the GPU to themselves.
turn() { turn_parts=$1 turn_share=$2 turn_is_new=1; }

# check NAME COMMAND...
check() {
  [[ $turn_parts == *$part* && $1 =~ $only ]] || return 0
  ((turn_is_new == 0)) || shares+=("$turn_share")
  turn_is_new=0
  names+=("$1") commands+=("$(printf '%q ' "${@:2}")") turn_of+=($((${#shares[@]} - 1)))
}

# skip NAME REASON
# shellcheck disable=SC2016
skip() { check "$1" bash -c 'echo "$0"; exit "$1"' "$2" $skip_status; }

say() { printf '%s\n' "$@" | tee -a "$work/summary"; }
row() { printf '%-8s %-22s %s\n' "$@"; }
figures_of() { sed -n 's/^figure: /         /p' "$work/$1.log"; }

report_text() {
  local i
  cat "$work/summary"
  for i in "${!names[@]}"; do
    if [[ -n ${session_of[$i]:-} ]]; then
      row running "${names[i]}" ''
      figures_of "$i"
    elif [[ ! -e $work/$i.log ]]; then
      row waiting "${names[i]}" ''
    fi
  done
  for i in "${!names[@]}"; do
    [[ -e $work/$i.log ]] || continue
    printf '\n===== %s: %s\n' "${names[i]}" "${commands[i]}"
    # Both ends of a flood of errors.
    head -c 100000 "$work/$i.log"
    tail -c +100001 "$work/$i.log" | tail -c 100000
  done
}

# Whenever the script is killed, the file is whole. A pipe or a terminal gets only the last state.
write_report() {
  if [[ -f $report && ! -L $report && -w $(dirname "$report") ]]; then
    report_text >"$report.new" && mv "$report.new" "$report"
  elif [[ -f $report || ${1:-} == last ]]; then
    report_text >"$report"
  fi
}

# Ranks leave their launcher's process group, and one that hangs would keep the GPU's memory.
end_session() {
  local file stat fields
  for file in /proc/[0-9]*/stat; do
    read -r stat <"$file" || continue
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[3]:-} != "$1" ]] || kill -KILL "${stat%% *}"
  done 2>/dev/null
}

# conclude CHECK STATUS SECONDS LIMIT
conclude() {
  local log=$work/$1.log name=${names[$1]} status=$2 text
  if ((status == 0)); then
    text=$(row passed "$name" "$3 s")
  elif ((status == skip_status)); then
    text=$(row skipped "$name" "$(tail -n 1 "$log")")
  else
    failures=$((failures + 1))
    (((status != 124 && status != 137) || $3 < $4)) || status+=", out of time"
    text=$(
      row FAILED "$name" "$3 s, exit code $status"
      { grep -m 1 -E 'rror|cannot|FAILED' "$log" || tail -n 1 "$log"; } |
        cut -c 1-240 | sed '/^figure: /d; s/^/         /'
    )
  fi
  say "$(echo "$text" && figures_of "$1")"
}

# run_turn TURN LIMIT
run_turn() {
  local limit=$2 start=$SECONDS written=-1 i status
  for i in "${!names[@]}"; do
    ((turn_of[i] == $1)) || continue
    : >"$work/$i.log"
    if ((limit < 1)); then
      failures=$((failures + 1))
      say "$(row FAILED "${names[i]}" "no time was left; raise --seconds")"
      continue
    fi
    # Launchers that start together would race to make one session folder.
    mkdir "$work/$i"
    TMPDIR=$work/$i setsid timeout --kill-after $grace "$limit" bash -c "exec ${commands[i]}" \
      </dev/null >"$work/$i.log" 2>&1 &
    session_of[$i]=$!
  done
  while ((${#session_of[@]} > 0)); do
    ((written == SECONDS)) || write_report
    written=$SECONDS
    sleep 0.05
    for i in "${!session_of[@]}"; do
      ! kill -0 "${session_of[$i]}" 2>/dev/null || continue
      wait "${session_of[$i]}"
      status=$?
      end_session "${session_of[$i]}"
      unset "session_of[$i]"
      conclude "$i" $status $((SECONDS - start)) "$limit"
    done
  done 2>/dev/null # Not the shell's own notes of crashes.
}

stop() {
  local session
  for session in "${session_of[@]}"; do end_session "$session"; done
  say "Stopped by a signal after $SECONDS s"
  write_report last
  exit 1
}

# run_checks SECONDS USUAL_SECONDS; more time than usual stretches every share alike. A turn may
# also use what earlier ones left, up to three times its share, but never the shares of later ones.
# With less time than usual, it is the last turns that go without.
run_checks() {
  local seconds=$1 usual=$2 later=0 turn share left limit
  : >"$report" || exit 2
  : >"$work/summary"
  trap stop TERM INT HUP
  for turn in "${!shares[@]}"; do
    ((seconds <= usual)) || shares[turn]=$((shares[turn] * seconds / usual))
    later=$((later + shares[turn]))
  done
  for turn in "${!shares[@]}"; do
    share=${shares[turn]} left=$((seconds - SECONDS))
    later=$((later - share))
    limit=$((left - later > share ? left - later : share))
    ((limit < 3 * share || later == 0)) || limit=$((3 * share))
    run_turn "$turn" $(((limit < left ? limit : left) - grace))
  done
  say "$failures checks failed in $SECONDS s; the logs are in $report"
  write_report last
  ((failures == 0))
}
