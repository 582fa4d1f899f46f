#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/records/record_format.hpp"

namespace lockstep {

class Fields;

/// A record to continue may lack its response. The last three are those of dpo, reward and grpo.
enum class Purpose { predict, classify, continue_prompt, prefer, reward, sample };

/// What kind of record it is, and the names of its fields; an empty name is a field that it lacks.
struct RecordShape {
  enum class Kind { text, exchange, instruction, chat, segments, tokens };

  Kind kind;
  std::string first;
  std::string second = {};
  std::string label = {};
  std::string rejected = {};  ///< Of a pair, whose `second` is the chosen answer.

  /// Fields that are null or empty count only if nothing else fits. A field that an option names
  /// need not be there.
  static std::optional<RecordShape> find(const Fields& fields, const RecordFormat& format,
                                         Purpose purpose);
  /// Refuses a record of no known shape, and one for another kind of training.
  static RecordShape of(const Fields& fields, const RecordFormat& format, Purpose purpose);
  /// Whether records with these fields would be understood.
  static bool fits(const std::vector<std::string>& names, const RecordFormat& format,
                   Purpose purpose);

  bool is_conversation() const {
    return kind == Kind::exchange || kind == Kind::instruction || kind == Kind::chat;
  }
  /// Whether this is its first or second field.
  bool names(std::string_view field) const;
  /// Whether the record fills this field, and it adds to a conversation of this shape.
  bool reads_beside(std::string_view field, const Fields& fields, bool follows_first_release) const;
  /// Whether this field goes into a prompt to sample from, and not only to the rewards.
  bool asks_with(std::string_view field, bool has_roles) const;
  std::string describe(const Fields& fields, const RecordFormat& format, Purpose purpose) const;
};

}  // namespace lockstep
