#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/examples/example_source.hpp"
#include "io/examples/mapped_array.hpp"

namespace lockstep {

inline constexpr Index prepared_version = 1;

/// The HDF5 side of a token file that `prepare` writes; docs/preparing.md describes the format. Its
/// arrays are contiguous, so they are written and mapped without the library.
struct PreparedHeader {
  struct Array {
    IntegerType type;
    Index count = 0;
    Index offset = 0;
  };

  std::map<std::string, Array> arrays;
  std::optional<std::uint64_t> tokenizer;  ///< Its fingerprint, if it was used.
  std::string chat_template;
  std::string template_text;     ///< In Jinja, if chats went through it. Older files have none.
  ExampleRules rules;            ///< Those under which `summary` was counted.
  SourceSummary summary;         ///< Less its notes.
  std::uint64_t samples = 0;     ///< A hash of the `sampled_blocks` of all arrays, by their names.
  std::optional<Index> records;  ///< Their count, if it is not that of the examples.
  /// The names that the numbers among its labels stand for, if its data declared them.
  std::vector<std::string> class_names;

  static PreparedHeader read(const Path& path);
  /// Creates the file with room for the arrays, and sets their offsets.
  void create(const Path& path);
};

}  // namespace lockstep
