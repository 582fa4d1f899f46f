#include "io/examples/spelled_tokens.hpp"

#include <fmt/core.h>

#include "model/core/errors.hpp"

namespace lockstep {

void SpelledTokens::Count::add(const EncodedRecord& record) {
  ++records;
  if (record.spelled_token.empty() || ++spelling > 1) return;
  first_token = record.spelled_token;
  first_origin = record.origin;
}

void SpelledTokens::add(const EncodedRecord& record, const Path& file) {
  constexpr Index judged_every = 10'000;
  if (record.examples.empty()) return;
  if (file.native() != file_.native()) {
    judge("its");
    file_ = file;
    in_file_ = {};
  }
  in_file_.add(record);
  in_all_.add(record);
  if (in_file_.records % judged_every == 0) judge("its first");
}

void SpelledTokens::judge(const char* which) const {
  if (in_file_.spelling < 2 || 2 * in_file_.spelling <= in_file_.records) return;
  throw InputError(fmt::format(
      "{}: {} of {} {} records spell a special token, such as {}, which would be learned as plain "
      "letters. Give --parse-special-tokens true to read such spellings as tokens, with --template "
      "none if the prompts are formatted already, or --parse-special-tokens false to keep them as "
      "text",
      file_.string(), in_file_.spelling, which, in_file_.records, in_file_.first_token));
}

void SpelledTokens::finish(std::vector<std::string>& notes) const {
  judge("its");
  if (in_all_.spelling == 0) return;
  notes.push_back(fmt::format(
      "warning: {} records spell a special token, which stays text without --parse-special-tokens "
      "true; the first is {} in {}",
      in_all_.spelling, in_all_.first_token, in_all_.first_origin));
}

}  // namespace lockstep
