#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Checked access to an object of a model's `config.json`. Null counts as absent; a field with no
/// fallback is required. Errors name the field, what was expected and what was found.
class Config {
 public:
  explicit Config(const nlohmann::json& object, std::string prefix = "");

  /// With these fields, which are JSON, wherever it does not name them.
  Config with_defaults(const char* fields) const;
  /// With these fields in place of its own.
  Config with(const nlohmann::json& fields) const;
  const nlohmann::json& json() const { return *object_; }

  bool has(const std::string& key) const { return find(key) != nullptr; }
  /// Unlike `has`, it counts a null, for the fields where that differs from the default.
  bool names(const std::string& key) const;
  bool empty() const;
  Config section(const std::string& key) const;

  Index integer(const std::string& key, Index lowest, Index highest,
                std::optional<Index> fallback = {}) const;
  /// A positive extent.
  Index size(const std::string& key, std::optional<Index> fallback = {}) const;
  double number(const std::string& key, double fallback) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  /// From 0 up to, but not including, 1.
  double fraction(const std::string& key, double fallback) const;
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<Index> integers(const std::string& key) const;
  std::vector<double> positives(const std::string& key, Index count) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;

  /// Refuses any value but `supported`, which is JSON, for a field that would change the
  /// mathematics.
  void only(const std::string& key, const char* supported) const;

  [[noreturn]] void reject(const std::string& key, const std::string& expected) const;

 private:
  const nlohmann::json* find(const std::string& key) const;

  std::shared_ptr<const nlohmann::json> own_;
  const nlohmann::json* object_;
  std::string prefix_;
};

}  // namespace lockstep
