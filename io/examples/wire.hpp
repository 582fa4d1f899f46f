#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "model/core/numbers.hpp"

/// Values as bytes, for another rank of the same build. A struct takes part through a function
/// `each_member(Struct&, visit)` beside it, which serves both directions.
namespace lockstep::wire {

template <class Value>
concept Flat = std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value>;

class Writer {
 public:
  template <class... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  std::string bytes;

 private:
  template <class Value>
  void put(const Value& value) {
    if constexpr (Flat<Value>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      each_member(const_cast<Value&>(value), *this);
    }
  }
  void put(const std::string& text) {
    put(std::ssize(text));
    bytes += text;
  }
  void put(const std::filesystem::path& path) { put(path.native()); }
  template <class Value>
  void put(const std::optional<Value>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class Value>
  void put(const std::vector<Value>& values) {
    put(std::ssize(values));
    if constexpr (Flat<Value> && !std::is_same_v<Value, bool>) {
      bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value));
    } else {
      for (const auto& value : values) put(value);
    }
  }
  template <class Key, class Value>
  void put(const std::map<Key, Value>& entries) {
    put(std::ssize(entries));
    for (const auto& [key, value] : entries) (*this)(key, value);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (take(values), ...);
  }
  template <class Value>
  Value next() {
    Value value{};
    take(value);
    return value;
  }

 private:
  void copy_to(void* place, std::size_t count) {
    rest_.remove_prefix(rest_.copy(static_cast<char*>(place), count));
  }

  template <class Value>
  void take(Value& value) {
    if constexpr (Flat<Value>) {
      copy_to(&value, sizeof value);
    } else {
      each_member(value, *this);
    }
  }
  void take(std::string& text) {
    text.resize(next<Index>());
    copy_to(text.data(), text.size());
  }
  void take(std::filesystem::path& path) { path = next<std::string>(); }
  template <class Value>
  void take(std::optional<Value>& value) {
    value = next<bool>() ? std::optional(next<Value>()) : std::nullopt;
  }
  template <class Value>
  void take(std::vector<Value>& values) {
    values.resize(next<Index>());
    if constexpr (Flat<Value> && !std::is_same_v<Value, bool>) {
      copy_to(values.data(), values.size() * sizeof(Value));
    } else {
      for (auto&& value : values) value = next<Value>();
    }
  }
  template <class Key, class Value>
  void take(std::map<Key, Value>& entries) {
    entries.clear();
    for (auto left = next<Index>(); left > 0; --left) take(entries[next<Key>()]);
  }

  std::string_view rest_;
};

template <class... Values>
std::string pack(const Values&... values) {
  Writer writer;
  writer(values...);
  return std::move(writer.bytes);
}

template <class... Values>
void unpack(std::string_view bytes, Values&... values) {
  Reader reader(bytes);
  reader(values...);
}

}  // namespace lockstep::wire
