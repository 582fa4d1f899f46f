# Reads the help texts that generate.sh joins. The END rule of a second program writes them out.
#
#   version, tagline             of the program
#   commands, command[c]         the commands, with usage[c] and summary[c]
#   options[c], name[c, o]       a command's options, with value[c, o], text[c, o] and group[c, o]

function trim(words) {
  gsub(/^ +| +$/, "", words)
  return words
}

function joined(first, second) {
  return first == "" ? second : first " " second
}

# What a value such as "N" or "none|full" lets a shell offer: files, folders, or a list of words.
function takes_files(shown) { return shown ~ /(^|\|)(FILE|PATH)/ }
function takes_folders(shown) { return shown ~ /^DIR/ }
function choices(shown,    parts, count, i, words) {
  if (shown == "BOOL") return "true false"
  count = split(shown, parts, "|")
  for (i = 1; i <= count; i++) if (parts[i] !~ /[A-Z]/) words = joined(words, parts[i])
  return words
}

# Whether a command has operands of its own, as in "lockstep inspect PATH".
function takes_operands(c) { return usage[c] ~ /^[A-Z]/ }

/^@version / { version = $2; next }
/^@overview/ { getline tagline; next }
/^@command / { command[++commands] = $2; options[commands] = 0; title = ""; opening = 1; next }
!commands { next }
/^$/ { opening = 0; next }

opening && /^Usage: / {
  sub(/^Usage: lockstep [^ ]+ */, "")
  usage[commands] = $0
  next
}
opening { summary[commands] = joined(summary[commands], trim($0)); next }

/^[^ ].*:$/ { title = substr($0, 1, length($0) - 1); next }

/^  --/ {
  key = commands SUBSEP (++options[commands])
  line = trim($0)
  gap = index(line "  ", "  ")
  name[key] = $1
  value[key] = trim(substr(substr(line, 1, gap - 1), length($1) + 1))
  text[key] = trim(substr(line, gap))
  group[key] = title
  # The longest option that fits its column is followed by a single space.
  if (gap = index(value[key], " ")) {
    text[key] = joined(substr(value[key], gap + 1), text[key])
    value[key] = substr(value[key], 1, gap - 1)
  }
  next
}

/^   / && options[commands] { text[key] = joined(text[key], trim($0)); next }

{
  print "read-help.awk: cannot place this line of 'lockstep " command[commands] " --help': " $0 | "cat >&2"
  unreadable = 1
}

END {
  if (!commands) print "read-help.awk: 'lockstep --help' lists no command" | "cat >&2"
  if (unreadable || !commands) exit 1
}
