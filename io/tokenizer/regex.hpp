#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct re_pattern_buffer;

namespace lockstep {

/// A UTF-8 regular expression in Oniguruma, the engine that Hugging Face tokenizers use.
class Regex {
 public:
  explicit Regex(const std::string& pattern, bool literal = false);

  /// Appends the matches and the text between them, in order, leaving out empty pieces.
  void split(std::string_view text, std::vector<std::string>& pieces) const;

 private:
  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace lockstep
