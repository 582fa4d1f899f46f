#pragma once

#include "io/data/data_reader.hpp"
#include "io/text/text.hpp"
#include "tests/support/files.hpp"

/// What the tests of data share. The vocabulary is that of the fixture "tied".
namespace lockstep::test {

inline ExampleRules rules_for(Index max_length, bool classifies = false) {
  return {397, max_length, 0, classifies};
}

inline Dataset read_file(const std::string& name, const std::string& contents,
                         const RecordFormat& format = {},
                         const ExampleRules& rules = rules_for(64)) {
  const Scratch scratch;
  return DataReader(fixture("tied"), rules, format, 3).read({scratch.write(name, contents)});
}

inline Dataset read_data(const std::string& contents, const RecordFormat& format = {},
                         const ExampleRules& rules = rules_for(64)) {
  return read_file("data.jsonl", contents, format, rules);
}

/// Little-endian, unless the byte-order `mark` says otherwise.
inline std::string in_utf16(std::string_view text, const std::string& mark) {
  std::string bytes = mark;
  const auto put = [&](char32_t unit) {
    const int low = mark == "\xfe\xff" ? 8 : 0;
    bytes += {static_cast<char>(unit >> low), static_cast<char>(unit >> (8 - low))};
  };
  for (char32_t code = 0; !text.empty();) {
    text.remove_prefix(first_character(text, code));
    if (code > 0xffff) put(0xd7c0 + (code >> 10));
    put(code > 0xffff ? 0xdc00 + (code & 0x3ff) : code);
  }
  return bytes;
}

template <class Value>
std::string as_stored(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

}  // namespace lockstep::test
