# Writes the man page down to the options. Those that several commands share are described once.

function roff(words) {
  gsub(/\\/, "\\e", words)
  gsub(/-/, "\\-", words)
  return words ~ /^[.']/ ? "\\&" words : words
}

function identity(c, o) { return name[c, o] " " value[c, o] " " text[c, o] }

function describe_group(title,    c, o, id) {
  if (title != "") print ".SS " roff(title)
  for (c = 1; c <= commands; c++) {
    for (o = 1; o <= options[c]; o++) {
      id = identity(c, o)
      if (group[c, o] != title || described[id]++) continue
      print ".TP\n\\fB" roff(name[c, o]) "\\fR \\fI" roff(value[c, o]) "\\fR"
      print roff(text[c, o]) ".\nFor " takers[id] "."
    }
  }
}

END {
  print ".TH LOCKSTEP 1 \"\" \"Lockstep " version "\" \"User Commands\""
  print ".nh\n.ad l\n.SH NAME"
  sub(/^Lockstep /, "", tagline)
  sub(/\.$/, "", tagline)
  print "lockstep \\- " roff(tagline)

  print ".SH SYNOPSIS\n[\\fBsrun \\-\\-mpi=pmix\\fR | \\fBmpirun\\fR] \\fBlockstep\\fR \\fICOMMAND\\fR [options]"
  print ".br\n\\fBlockstep\\fR [\\fICOMMAND\\fR] \\fB\\-\\-help\\fR\n.br\n\\fBlockstep \\-\\-version\\fR"

  print ".SH COMMANDS"
  for (c = 1; c <= commands; c++) {
    print ".TP\n\\fB" roff(command[c]) "\\fR " roff(usage[c]) "\n" roff(summary[c])
    for (o = 1; o <= options[c]; o++) {
      id = identity(c, o)
      takers[id] = (takers[id] == "" ? "" : takers[id] ", ") "\\fB" roff(command[c]) "\\fR"
      if (!listed[group[c, o]]++ && group[c, o] != "") titles[++groups] = group[c, o]
    }
  }

  print ".SH OPTIONS"
  describe_group("")
  for (g = 1; g <= groups; g++) describe_group(titles[g])
}
