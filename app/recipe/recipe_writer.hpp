#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

namespace lockstep {

/// Writes options as the flat YAML that `--config` reads.
class RecipeWriter {
 public:
  /// For numbers, flags and fixed words.
  template <class Value>
  void put(const char* name, const Value& value) {
    yaml_ += fmt::format("{}: {}\n", name, value);
  }
  /// These two quote users' text, and write nothing for none.
  void put_text(const char* name, const std::string& text);
  void put_texts(const char* name, const std::vector<std::string>& texts);

  const std::string& yaml() const { return yaml_; }

 private:
  std::string yaml_;
};

}  // namespace lockstep
