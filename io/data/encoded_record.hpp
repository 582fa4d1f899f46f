#pragma once

#include <map>

#include "io/data/example_source.hpp"

namespace lockstep {

/// Only an example to classify is cut already, since its tokenizer must do that.
struct EncodedRecord {
  Example example;
  std::string label;
  bool was_cut = false;
  std::string origin;

  /// To pass them to another rank.
  static std::string joined(const std::vector<EncodedRecord>& records);
  static EncodedRecord take_from(std::string_view& bytes);
};

/// Numbers labels in the order in which they first appear.
class LabelNumbers {
 public:
  void number(EncodedRecord& record, std::vector<SeenLabel>& seen);

 private:
  std::map<std::string, Token> numbers_;
};

}  // namespace lockstep
