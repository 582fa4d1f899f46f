#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep::jinja {

class Value;
using List = std::vector<Value>;
using Mapping = std::vector<std::pair<std::string, Value>>;
/// The one kind of value that can change. No other value may hold one, so there are no cycles.
using Namespace = std::shared_ptr<std::map<std::string, Value>>;

/// A Python value, or by default Jinja's undefined. Copies share their contents.
class Value {
 public:
  Value() = default;
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool value) : data_(value) {}
  Value(int value) : data_(Index{value}) {}
  Value(Index value) : data_(value) {}
  Value(double value) : data_(value) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(std::string text);
  Value(List items);
  Value(Mapping entries);
  Value(Namespace fields) : data_(std::move(fields)) {}

  bool is_undefined() const { return std::holds_alternative<std::monostate>(data_); }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(data_); }

  // Each is null if the value is of another type.
  const bool* boolean() const { return std::get_if<bool>(&data_); }
  const Index* integer() const { return std::get_if<Index>(&data_); }
  const double* real() const { return std::get_if<double>(&data_); }
  const std::string* string() const { return shared<std::string>(); }
  const List* list() const { return shared<List>(); }
  const Mapping* mapping() const { return shared<Mapping>(); }
  const Namespace* fields() const { return std::get_if<Namespace>(&data_); }

  /// Refuses a value that cannot go inside another.
  void require_storable() const;

 private:
  template <class T>
  const T* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<const T>>(&data_);
    return pointer == nullptr ? nullptr : pointer->get();
  }
  void hold(const Value& inner);

  std::variant<std::monostate, std::nullptr_t, bool, Index, double,
               std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<const Mapping>, Namespace>
      data_;
  int depth_ = 0;
};

// Values behave as in Python. What is not implemented is an input error that names it.

const char* type_of(const Value& value);
bool is_true(const Value& value);
std::string to_text(const Value& value);
/// A list of the elements of a list, the keys of a mapping or the characters of a string.
Value items_of(const Value& value);
/// Roughly the memory that it takes.
std::size_t bytes_in(const Value& value);

Value apply_operator(const std::string& name, const Value& left, const Value& right);
Value element_of(const Value& container, const Value& key);
Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace lockstep::jinja
