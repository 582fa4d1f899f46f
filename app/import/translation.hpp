#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <vector>

#include "app/import/settings.hpp"

namespace lockstep {

/// Lockstep's options, as other trainers' settings give them.
class Translation {
 public:
  struct Option {
    std::string name;
    std::vector<std::string> values;
    std::string source;  ///< The key that it comes from.
  };

  /// `ranks` is how many GPUs the other trainer ran on.
  static Translation of_files(const std::vector<Path>& files, std::optional<Index> ranks);

  /// Two keys that give one option different values are an input error.
  void set_all(const std::string& name, std::vector<std::string> values, const std::string& source);
  template <class Value>
  void set(const std::string& name, const Value& value, const std::string& source) {
    set_all(name, {fmt::format("{}", value)}, source);
  }
  /// Does nothing without a value.
  template <class Value>
  void set(const std::string& name, const std::optional<Value>& value, const std::string& source) {
    if (value) set(name, *value, source);
  }
  /// For the other trainer's default, which any key overrides.
  template <class Value>
  void assume(const std::string& name, const Value& value) {
    if (!find(name)) set(name, value, by_default);
  }
  /// For a value that counts whatever other keys say. It warns of a key that so loses its effect.
  template <class Value>
  void overrule(const std::string& name, const Value& value, const std::string& source) {
    give_way(name, fmt::format("{}", value), source);
    set(name, value, source);
  }
  std::optional<std::string> find(const std::string& name) const;
  std::optional<double> find_number(const std::string& name) const;
  void unset(const std::string& name);
  /// Of a way in which the run will differ.
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }

  const std::vector<Option>& options() const { return options_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// Usable as `--config`. Comments say what became of every key.
  std::string to_yaml() const;

  /// Not an option: it joins the micro-batch and the ranks in the global batch.
  static constexpr const char* accumulation = "accumulation";
  /// The source of a value that no key gives.
  static constexpr const char* by_default = "its default";

 private:
  void give_way(const std::string& name, const std::string& value, const std::string& source);
  void settle_batches(std::optional<Index> ranks);
  void account_for(const ForeignSettings& settings);

  std::vector<Option> options_;
  std::vector<std::string> warnings_;
  std::vector<std::string> remarks_;
};

void translate_deepspeed(ForeignSettings& settings, Translation& result);
/// `deepspeed` is the file that it is used with, if any.
void translate_llama_factory(ForeignSettings& settings,
                             const std::optional<ForeignSettings>& deepspeed, Translation& result);
/// What is left to LLaMA-Factory's defaults, once its DeepSpeed file has had its say.
void assume_llama_factory_defaults(Translation& result);

/// LLaMA-Factory's paths start where it was run: here, or in a folder above the file that has them.
Path find_from(const Path& file, const Path& named);

}  // namespace lockstep
