#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep::jinja {

class Loop;
struct Node;
class Value;
using List = std::vector<Value>;
/// A key is its text, or what `key_for` makes of an integer.
using Mapping = std::vector<std::pair<std::string, Value>>;
/// No other value may hold one, so there are no cycles.
using Namespace = std::shared_ptr<std::map<std::string, Value, std::less<>>>;

struct Callable {
  enum class Kind { function, method, macro };

  Kind kind;
  std::string name;
  const Node* macro = nullptr;
  std::size_t scope = 0;  ///< The serial number of the one that a macro was defined in.
};

/// Python's types that are held as a list or a string, and behave a little differently.
enum class Subtype : std::uint8_t {
  plain,
  tuple,
  range,
  dict_keys,
  dict_values,
  dict_items,
  generator,  ///< Always true, and used up by reading it.
  markup,     ///< From `safe`: it escapes for HTML whatever is added to it.
};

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
  Value(std::string text, Subtype subtype = Subtype::plain);
  Value(List items) : Value(std::move(items), Subtype::plain) {}
  Value(List items, Subtype subtype);
  Value(Mapping entries);
  Value(Namespace fields) : data_(std::move(fields)) {}
  explicit Value(Callable callable);
  /// It must outlive the value.
  explicit Value(Loop* loop) : data_(loop) {}

  bool is_undefined() const { return std::holds_alternative<std::monostate>(data_); }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(data_); }
  Subtype subtype() const { return subtype_; }

  // Each is null if the value is of another type.
  const bool* boolean() const { return std::get_if<bool>(&data_); }
  const Index* integer() const { return std::get_if<Index>(&data_); }
  const double* real() const { return std::get_if<double>(&data_); }
  const std::string* string() const { return shared<const std::string>(); }
  const List* list() const { return shared<List>(); }
  const Mapping* mapping() const { return shared<const Mapping>(); }
  const Namespace* fields() const { return std::get_if<Namespace>(&data_); }
  const Callable* callable() const { return shared<const Callable>(); }
  Loop* loop() const {
    return std::holds_alternative<Loop*>(data_) ? std::get<Loop*>(data_) : nullptr;
  }

  /// The same contents as another subtype.
  Value as(Subtype subtype) const;
  /// Takes up to `count` items out of a generator.
  List consume(std::size_t count) const;
  /// Refuses a value that cannot go inside another.
  void require_storable() const;

 private:
  template <class T>
  T* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&data_);
    return pointer == nullptr ? nullptr : pointer->get();
  }
  void hold(const Value& inner);

  std::variant<std::monostate, std::nullptr_t, bool, Index, double, Loop*,
               std::shared_ptr<const std::string>, std::shared_ptr<List>,
               std::shared_ptr<const Mapping>, Namespace, std::shared_ptr<const Callable>>
      data_;
  int depth_ = 0;
  Subtype subtype_ = Subtype::plain;
};

// Values behave as in Python. What is not implemented is an input error that names it.

const char* type_of(const Value& value);
bool is_true(const Value& value);
/// To Python, a boolean is an integer too, and an integer will do for a float.
std::optional<Index> integer_in(const Value& value);
std::optional<double> real_in(const Value& value);
/// Whether it is a string or a list that takes an index.
bool is_indexed(const Value& value);
/// A list of the elements of a list, the keys of a mapping or the characters of a string.
Value items_of(const Value& value);
Index size_of(const Value& value);
/// Roughly the memory that it takes.
std::size_t bytes_in(const Value& value);

std::string key_for(const Value& key);
Value value_of_key(const std::string& key);
std::string_view text_of_key(std::string_view key);
/// Null if there is no such entry.
const Value* find_entry(const Mapping& entries, const Value& key);
void set_entry(Mapping& entries, const Value& key, Value value);

/// `container[key]`, which gives a method if there is no such element.
Value element_of(const Value& container, const Value& key);
/// Whether `container.name` can differ from `container['name']`, as it does for `items`.
bool is_attribute_of_mappings(std::string_view name);
Value attribute_of(const Value& container, const Value& name);
Value slice_of(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace lockstep::jinja
