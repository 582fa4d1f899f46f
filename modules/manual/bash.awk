# Writes the tables that completion.bash looks things up in.

END {
  for (c = 1; c <= commands; c++) all = joined(all, command[c])
  print "\n_lockstep_commands() { echo '" all "'; }"

  print "\n_lockstep_options() {\n  case $1 in"
  for (c = 1; c <= commands; c++) {
    all = "--help"
    for (o = 1; o <= options[c]; o++) all = all " " name[c, o]
    print "    " command[c] ") echo '" all "' ;;"
  }
  print "  esac\n}"

  print "\n_lockstep_values() {\n  case \"$1 $2\" in"
  for (c = 1; c <= commands; c++) {
    if (takes_operands(c)) print "    '" command[c] " ') echo files ;;"
    for (o = 1; o <= options[c]; o++) {
      shown = value[c, o]
      kind = takes_files(shown) ? "files" : takes_folders(shown) ? "folders" : "words"
      if (shown ~ /\.\.\.$/) kind = "list"
      print "    '" command[c] " " name[c, o] "') echo '" trim(kind " " choices(shown)) "' ;;"
    }
  }
  print "  esac\n}"
}
