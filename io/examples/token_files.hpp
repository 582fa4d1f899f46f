#pragma once

#include <memory>

#include "io/examples/mapped_examples.hpp"

namespace lockstep {

/// By its first bytes, or a name that ends in .npy or .bin.
bool is_token_file(const Path& path);
/// Whether it is an HDF5 file, as those of `prepare` are.
bool is_hdf5_file(const Path& path);

/// Any token file but those of `prepare`. See `RecordFormat::token_bytes`.
std::unique_ptr<MappedExamples> open_token_file(const Path& path, const ExampleRules& rules,
                                                int token_bytes);
std::unique_ptr<MappedExamples> open_megatron_file(const Path& tokens, const Path& index,
                                                   const ExampleRules& rules);

/// Where the tokens of a file with no index are.
struct TokenLayout {
  const char* format;
  Index offset = 0;
  Index count = 0;
  IntegerType type = {};
  Index row_length = 0;  ///< Of an array with two dimensions.
  bool is_boolean = false;

  /// From a header of numpy or llm.c.
  static std::optional<TokenLayout> from_header(const MappedFile& file);
  static TokenLayout of_bare(const MappedFile& file, Index vocabulary, int token_bytes);
};

}  // namespace lockstep
