#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/data/record_format.hpp"

namespace lockstep {

class Fields;

/// A record to continue may lack its response.
enum class Purpose { predict, classify, continue_prompt };

/// What kind of record it is, and the names of its fields; an empty name is a field that it lacks.
struct RecordShape {
  enum class Kind { text, exchange, instruction, chat, tokens };

  Kind kind;
  std::string first;
  std::string second = {};
  std::string label = {};

  /// By names alone. A field that an option names need not be there.
  static std::optional<RecordShape> find(const Fields& fields, const RecordFormat& format,
                                         Purpose purpose);
  /// Refuses a record of no known shape.
  static RecordShape of(const Fields& fields, const RecordFormat& format, Purpose purpose);
  /// Whether records with these fields would be understood.
  static bool fits(const std::vector<std::string>& names, const RecordFormat& format,
                   Purpose purpose);

  std::string describe() const;
};

}  // namespace lockstep
