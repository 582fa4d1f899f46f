#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "app/options/option_table.hpp"
#include "io/text/json.hpp"
#include "model/core/numbers.hpp"

namespace lockstep {

/// The values that a real number may take.
enum class Range { positive, not_negative, fraction };

/// What the user typed, on the command line and in `--config`. Each getter checks the value, and
/// its error says where the value came from.
class Options {
 public:
  /// `arguments` follow the command's name. `processors` is this rank's share of them.
  Options(Command command, const std::vector<std::string>& arguments, int processors = 1);

  static std::string help(Command command);

  bool has(const std::string& name) const { return given_.contains(name); }
  bool on_command_line(const std::string& name) const;
  /// The recipe of the run that goes on with these options; null for a new one.
  const Json& recorded() const { return recorded_; }
  void set_recorded(Json recipe) { recorded_ = std::move(recipe); }
  /// Gives an option that was left out a value. Errors call it `whose` option.
  void assume(const std::string& name, const std::string& value, const std::string& whose);

  /// An option with no fallback is required.
  std::string text(const std::string& name, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> list(const std::string& name) const;
  Index integer(const std::string& name, Index lowest, Index highest, Index fallback) const;
  double real(const std::string& name, Range range, double fallback) const;
  /// In bytes. Units are powers of 1,024.
  std::optional<Index> size(const std::string& name) const;
  /// From `90s`, `3h50m` or Slurm's `[DAYS-]HOURS:MINUTES:SECONDS` and `MINUTES:SECONDS`.
  std::optional<std::chrono::duration<double>> duration(const std::string& name) const;
  /// The checkpoint that is given with no option's name.
  std::string path() const;
  const std::vector<std::string>& paths() const { return paths_; }
  /// By `--threads`, or else one for each processor.
  int threads() const;
  /// By `--device`, or else by the kind of build.
  bool asks_for_gpu() const;
  bool flag(const std::string& name, bool fallback) const;

  /// The position of the value among `choices`; the first is the default.
  std::size_t choice(const std::string& name, const std::vector<std::string>& choices) const;

  [[noreturn]] void reject(const std::string& name, const std::string& expected) const;

 private:
  struct Given {
    std::vector<std::string> values;
    std::string origin;
  };

  void read_config(const std::string& path);

  std::map<std::string, Given> given_;
  std::vector<std::string> paths_;
  int processors_;
  Json recorded_;
};

}  // namespace lockstep
