#pragma once

#include <ctime>
#include <map>
#include <memory>

#include "app/options/option.hpp"
#include "io/text/json.hpp"

namespace lockstep {

class OpenCheckpoint;
/// By the path that an option has for it.
using OpenCheckpoints = std::map<std::string, std::shared_ptr<const OpenCheckpoint>>;

/// What the user typed, on the command line and in `--config`.
class Options {
 public:
  /// `processors` is this rank's share of them. With a list of the `declared` options, asking
  /// about any other name is a fault of the program.
  explicit Options(int processors = 1, const OptionList* declared = nullptr)
      : processors_(processors), declared_(declared) {}

  /// As if it were on the command line. The words are added to those that it has.
  void add(const std::string& name, const std::vector<std::string>& words);
  /// Gives an option this value, unless the command line gives one.
  void overrule(const std::string& name, const std::string& word);
  /// Gives an option a value unless it has one.
  void assume(const std::string& name, TypedValue value);
  void add_path(std::string path) { paths_.push_back(std::move(path)); }
  /// Gives an option that has a value another one, from the same origin.
  void replace(const std::string& name, const std::string& word) { given_.at(name).words = {word}; }

  /// A struct with each field that it `declare`s set from the typed value, or else the default.
  /// A command that uses `only` some of them names those, and the rest is not checked.
  template <class Settings>
  Settings read(const std::set<std::string>& only = {}) const {
    Settings settings{};
    OptionList list;
    settings.declare(list);
    assign(list, only);
    return settings;
  }

  // The rest serves the rules that relate one option to another.
  bool has(const std::string& name) const;
  bool on_command_line(const std::string& name) const;
  /// Where it was given, such as "run.yaml line 3: lr".
  const std::string& origin(const std::string& name) const { return given_.at(name).origin; }
  /// What a config file says, where the command line says otherwise.
  std::optional<std::string> overruled(const std::string& name) const;
  /// An error if it was left out.
  const std::string& text(const std::string& name) const;
  [[noreturn]] void reject(const std::string& name, const std::string& expected) const;

  /// The words that were given with no option's name.
  const std::vector<std::string>& paths() const { return paths_; }
  /// The checkpoint or run that is the only such word.
  std::string path() const;
  int processors() const { return processors_; }

  /// When the job began. Its ranks must agree on the day.
  std::time_t start() const { return start_; }
  void set_start(std::time_t start) { start_ = start; }

  /// The recipe of the run that goes on with these options; null for a new one.
  const Json& recorded() const { return recorded_; }
  void set_recorded(Json recipe) { recorded_ = std::move(recipe); }

  /// Those that the options name, if the command takes checkpoints and has opened them.
  const OpenCheckpoints& checkpoints() const { return checkpoints_; }
  void set_checkpoints(OpenCheckpoints opened) { checkpoints_ = std::move(opened); }

 private:
  void assign(const OptionList& list, const std::set<std::string>& only) const;

  int processors_;
  const OptionList* declared_;
  std::map<std::string, TypedValue> given_, overruled_;
  std::vector<std::string> paths_;
  Json recorded_;
  OpenCheckpoints checkpoints_;
  std::time_t start_ = std::time(nullptr);
};

}  // namespace lockstep
