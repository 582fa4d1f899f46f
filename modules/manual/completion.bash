# shellcheck shell=bash
# Completion of lockstep for bash. The tables at its end are generated from the program's options.

_lockstep() {
  local command=${COMP_WORDS[1]} typed=$2 option='' kind words='' at
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    words="$(_lockstep_commands) --help --version"
  else
    for ((at = COMP_CWORD - 1; at > 1; at--)); do
      [[ ${COMP_WORDS[at]} == --* ]] && option=${COMP_WORDS[at]} && break
    done
    # Bash makes a word of the sign in --option=value.
    [[ ${COMP_WORDS[at + 1]} == = ]] && at=$((at + 1))
    read -r kind words < <(_lockstep_values "$command" "$option")
    if [[ $kind != list ]] && ((COMP_CWORD > at + 1)); then
      read -r kind words < <(_lockstep_values "$command" '')
    fi
    [[ $typed == -* ]] && kind=''
    case $kind in
      files | list) compopt -o default ;;
      folders) compopt -o dirnames ;;
      '') words=$(_lockstep_options "$command") ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed")
}
complete -F _lockstep lockstep
