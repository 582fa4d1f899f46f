#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/json.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// The fields of a record, found by their names in any letter case.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {}

  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// The first of `names` that it has, or else an empty name.
  std::string first_of(std::initializer_list<std::string_view> names) const;
  /// Whether it is there, and is neither null nor an empty text or list.
  bool is_filled(std::string_view name) const;

  /// Each of these refuses a field that is missing, null or of another kind.
  const Json& at(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  /// A table's cell holds it as JSON.
  Json list(const std::string& name) const;
  std::vector<Token> tokens(const std::string& name) const;

  std::string text_if_any(const std::string& name) const {
    return is_filled(name) ? text(name) : "";
  }

  /// Lists the fields that there are.
  [[noreturn]] void refuse(const std::string& expected) const;
  [[noreturn]] void refuse_value(const std::string& name, const std::string& expected) const;

 private:
  const Json* find(std::string_view name) const;

  const Json& object_;
};

}  // namespace lockstep
