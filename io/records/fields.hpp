#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/ordered_json.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// The fields of a record, found by their names in any letter case.
class Fields {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// `source` is the JSON that the object was parsed from, if that is at hand.
  explicit Fields(const OrderedJson& object, std::string_view source = {})
      : object_(object), source_(source) {}
  explicit Fields(OrderedJson&& object, std::string_view source = {}) = delete;

  /// Each of these asks more than the one before. A filled field is no empty text or list.
  enum class Presence { named, not_null, filled };
  bool has(std::string_view name, Presence presence = Presence::named) const;
  bool has_value(std::string_view name) const { return has(name, Presence::not_null); }
  bool is_filled(std::string_view name) const { return has(name, Presence::filled); }
  /// The first of `names` that it has, or else an empty name.
  std::string first_of(Names names, Presence presence = Presence::named) const;
  std::string first_filled(Names names) const { return first_of(names, Presence::filled); }

  /// Each of these refuses a field that is missing, null or of another kind.
  const OrderedJson& at(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  /// A text, or a number or boolean as the file spells it.
  std::string spelled(std::string_view name) const;
  /// A table's cell holds these as JSON.
  OrderedJson list(std::string_view name) const;
  OrderedJson list_or_object(std::string_view name) const;
  std::vector<Token> tokens(std::string_view name) const;
  /// From 0 and 1, or false and true.
  bool flag(std::string_view name) const;
  std::vector<bool> flags(std::string_view name) const;

  std::string spelled_if_any(std::string_view name) const {
    return is_filled(name) ? spelled(name) : "";
  }
  /// Nothing unless it is a number or a boolean, or a table's cell that spells one.
  std::optional<double> number(std::string_view name) const;
  const OrderedJson& all() const { return object_; }

  /// Lists the fields that there are.
  [[noreturn]] void refuse(const std::string& expected) const;
  [[noreturn]] void refuse_value(std::string_view name, std::string_view expected) const;

 private:
  const OrderedJson* find(std::string_view name) const;

  const OrderedJson& object_;
  std::string_view source_;
};

/// Whether two names of fields differ at most in letter case and in spaces around them.
bool is_same_name(std::string_view one, std::string_view other);
bool is_among(std::string_view name, Fields::Names names);

[[noreturn]] void refuse_field(std::string_view name, std::string_view reason);

}  // namespace lockstep
