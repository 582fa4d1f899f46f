// Writes the man page and the completions for bash and zsh from the tables of commands and options.
// Usage: write_manual TEMPLATE_FOLDER OUTPUT_FOLDER
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/algorithm/string/replace.hpp>

#include "app/commands/command_line.hpp"
#include "app/version.hpp"
#include "io/system/file.hpp"

namespace lockstep {
namespace {

using boost::algorithm::replace_all_copy;

std::string joined(const std::vector<std::string>& words, const char* separator = " ") {
  return fmt::to_string(fmt::join(words, separator));
}

std::string placeholder_of(const Option& option) {
  return option.is_switch() ? "[=BOOL]" : option.placeholder;
}

bool takes_folders(const Option& option) { return option.placeholder == "DIR"; }

bool takes_files(const Option& option) {
  return option.placeholder.find("FILE") != std::string::npos || option.placeholder == "PATH";
}

std::string roff(const std::string& text) {
  return "\\&" + replace_all_copy(replace_all_copy(text, "\\", "\\e"), "-", "\\-");
}

std::string man_page() {
  std::string page = fmt::format(R"(.TH LOCKSTEP 1 "" "Lockstep {}" "User Commands"
.nh
.ad l
.SH NAME
lockstep \- {}
.SH SYNOPSIS
[\fBsrun \-\-mpi=pmix\fR | \fBmpirun\fR] \fBlockstep\fR \fICOMMAND\fR [options]
.br
\fBlockstep\fR [\fICOMMAND\fR] \fB\-\-help\fR
.br
\fBlockstep \-\-version\fR
.SH COMMANDS
)",
                                 LOCKSTEP_VERSION, tagline);
  for (const CommandSpec& command : all_commands()) {
    page += fmt::format(".TP\n\\fB{}\\fR {} [options]\n{}.\n", command.name(), roff(command.usage),
                        roff(command.summary));
  }
  std::map<Section, std::string> sections;
  for (const Option& option : all_options()) {
    std::vector<std::string> takers;
    takers.reserve(option.commands.size());
    for (const Command taker : option.commands)
      takers.push_back(fmt::format("\\fB{}\\fR", name_of(taker)));
    sections[option.section] +=
        fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}.\nFor {}.\n", roff("--" + option.name),
                    roff(placeholder_of(option)), roff(option.help()), joined(takers, ", "));
  }
  page += ".SH OPTIONS\n";
  for (const auto& [section, text] : sections)
    page += ".SS " + roff(title_of(section)) + "\n" + text;
  return page;
}

/// The tables that completion.bash looks things up in.
std::string bash_tables() {
  std::string options;
  std::string values;
  for (const CommandSpec& command : all_commands()) {
    std::string names = "--help";
    if (command.most_paths > 0) values += fmt::format("    '{} ') echo files ;;\n", command.name());
    for (const Option& option : all_options()) {
      if (!option.applies_to(command.command)) continue;
      names += " --" + option.name;
      const char* kind = takes_folders(option) ? "folders" : "words";
      if (takes_files(option)) kind = "files";
      values += fmt::format("    '{} --{}') echo '{} {}' ;;\n", command.name(), option.name,
                            option.is_list() ? "list" : kind, joined(option.keywords));
    }
    options += fmt::format("    {}) echo '{}' ;;\n", command.name(), names);
  }
  return fmt::format(R"(
_lockstep_commands() {{ echo '{}'; }}

_lockstep_options() {{
  case $1 in
{}  esac
}}

_lockstep_values() {{
  case "$1 $2" in
{}  esac
}}
)",
                     fmt::join(command_names, " "), options, values);
}

std::string in_single_quotes(const std::string& text) {
  return "'" + replace_all_copy(text, "'", R"('"'"')") + "'";
}

std::string zsh_argument(const Option& option) {
  const auto escaped = [](std::string text) {
    for (const std::string special : {"\\", "[", "]", ":"})
      boost::algorithm::replace_all(text, special, "\\" + special);
    return text;
  };
  const std::string keywords = joined(option.keywords);
  std::string action = keywords.empty() ? " " : "(" + keywords + ")";
  if (takes_files(option))
    action = keywords.empty() ? "_files" : "{compadd " + keywords + "; _files}";
  if (takes_folders(option)) action = "_files -/";
  const std::string name = (option.is_list() ? "*--" : "--") + option.name;
  if (option.is_switch()) return fmt::format("{}[{}]", name, escaped(option.help()));
  return fmt::format("{}=[{}]:{}:{}", name, escaped(option.help()), escaped(option.placeholder),
                     action);
}

std::string zsh_completion() {
  std::string summaries;
  std::string cases;
  for (const CommandSpec& command : all_commands()) {
    summaries +=
        "  " + in_single_quotes(fmt::format("{}:{}", command.name(), command.summary)) + "\n";
    cases += fmt::format("  {}) _arguments \\\n", command.name());
    for (const Option& option : all_options()) {
      if (option.applies_to(command.command))
        cases += "    " + in_single_quotes(zsh_argument(option)) + " \\\n";
    }
    cases += "    '--help[List the options]' '*: :_files' ;;\n";
  }
  return fmt::format(R"(#compdef lockstep
# Generated from the program's table of options.

local -a summaries=(
{})
if ((CURRENT == 2)); then
  _describe command summaries
  return
fi
shift words
((CURRENT--))

case $words[1] in
{}esac
)",
                     summaries, cases);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) try {
  using namespace lockstep;
  if (argc != 3) throw std::invalid_argument("expected TEMPLATE_FOLDER OUTPUT_FOLDER");
  const Path templates = argv[1];
  const Path output = argv[2];
  make_folder(output);
  replace_file(output / "lockstep.1", man_page() + read_bytes(templates / "closing.man"));
  replace_file(output / "lockstep", read_bytes(templates / "completion.bash") + bash_tables());
  replace_file(output / "_lockstep", zsh_completion());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "write_manual: %s\n", error.what());
  return 1;
}
