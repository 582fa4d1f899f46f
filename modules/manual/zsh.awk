# Writes the completion for zsh.

function quoted(words) {
  gsub(/'/, "'\"'\"'", words)
  return "'" words "'"
}

function escaped(words) {
  gsub(/\[|\]|:|\\/, "\\\\&", words)
  return words
}

function action(shown) {
  if (takes_folders(shown)) return "_files -/"
  if (!takes_files(shown)) return choices(shown) == "" ? " " : "(" choices(shown) ")"
  return choices(shown) == "" ? "_files" : "{compadd " choices(shown) "; _files}"
}

END {
  print "#compdef lockstep\n# Generated from the program's --help.\n\nlocal -a summaries=("
  for (c = 1; c <= commands; c++) print "  " quoted(command[c] ":" summary[c])
  print ")\nif ((CURRENT == 2)); then\n  _describe command summaries\n  return\nfi"
  print "shift words\n((CURRENT--))\n\ncase $words[1] in"
  for (c = 1; c <= commands; c++) {
    print "  " command[c] ") _arguments \\"
    for (o = 1; o <= options[c]; o++) {
      shown = value[c, o]
      is_list = shown ~ /\.\.\.$/
      print "    " quoted((is_list ? "*" : "") name[c, o] "=[" escaped(text[c, o]) "]:" \
        escaped(shown) ":" action(shown)) " \\"
    }
    print "    '--help[List the options]' '*: :_files' ;;"
  }
  print "esac"
}
