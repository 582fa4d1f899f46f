#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// An option's value as it was typed.
struct TypedValue {
  std::vector<std::string> words;  ///< More than one only for a list.
  std::string origin;              ///< Such as "--lr" or "run.yaml line 3: lr".

  /// These two refuse an empty word.
  const std::vector<std::string>& texts() const;
  const std::string& text() const { return texts().front(); }
  [[noreturn]] void reject(const std::string& expected) const;
};

/// How values of one kind are typed, checked and written to `recipe.yaml`.
template <class Value>
struct ValueType {
  /// As the help shows it. That of a list ends in "...", and a switch has none.
  std::string placeholder;
  std::function<Value(const TypedValue&)> parse;
  /// An empty result leaves the option out. Only the types of recipe options need it.
  std::function<std::string(const Value&)> to_yaml = {};
  std::vector<std::string> keywords = {};  ///< What a shell offers.
};

/// These two quote users' text, and give nothing for none.
std::string text_as_yaml(const std::string& text);
std::string list_as_yaml(const std::vector<std::string>& texts);

/// The values that a real number may take.
enum class Range { positive, not_negative, fraction };

namespace value_types {

ValueType<Index> whole(Index lowest, Index highest, std::string placeholder = "N");
ValueType<double> real(Range range);
/// An error about a value beyond these limits says that it `expected` that.
ValueType<double> real(Range range, double lowest, double highest, std::string expected);
ValueType<bool> boolean();
/// A boolean that is true if it is given with no value.
ValueType<bool> on_switch();
ValueType<std::string> text(std::string placeholder);
ValueType<std::vector<std::string>> texts(std::string placeholder);
/// In bytes. Units are powers of 1,024.
ValueType<Index> byte_size();
/// From `90s`, `3h50m` or Slurm's `[DAYS-]HOURS:MINUTES:SECONDS` and `MINUTES:SECONDS`.
ValueType<std::chrono::duration<double>> time_span();
/// The position of a word among `keywords`.
ValueType<std::size_t> position_among(std::vector<std::string> keywords);

/// One of a few words, each of which stands for a value.
template <class Value>
ValueType<Value> choice(std::vector<std::pair<std::string, Value>> choices) {
  std::vector<std::string> keywords;
  keywords.reserve(choices.size());
  for (const auto& [keyword, value] : choices) keywords.push_back(keyword);
  const ValueType<std::size_t> position = position_among(keywords);
  return {position.placeholder,
          [=](const TypedValue& typed) { return choices[position.parse(typed)].second; },
          [=](const Value& wanted) {
            for (const auto& [keyword, value] : choices) {
              if (value == wanted) return keyword;
            }
            return std::string();
          },
          keywords};
}

ValueType<DType> float_type();

}  // namespace value_types
}  // namespace lockstep
