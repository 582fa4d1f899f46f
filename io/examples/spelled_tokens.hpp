#pragma once

#include "io/examples/encoded_record.hpp"

namespace lockstep {

/// Refuses a file whose records mostly spell special tokens. It was most likely formatted with a
/// chat template, whose markers would be learned as plain letters.
class SpelledTokens {
 public:
  /// A long file is judged every so often by its records so far.
  void add(const EncodedRecord& record, const Path& file);
  /// Judges the last file, and tells of the spellings that stay text.
  void finish(std::vector<std::string>& notes) const;

 private:
  struct Count {
    Index records = 0;
    Index spelling = 0;
    std::string first_token = {};
    std::string first_origin = {};

    void add(const EncodedRecord& record);
  };

  void judge(const char* which) const;

  Path file_;
  Count in_file_;
  Count in_all_;
};

}  // namespace lockstep
