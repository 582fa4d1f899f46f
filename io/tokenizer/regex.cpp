#include "io/tokenizer/regex.hpp"

#include <oniguruma.h>

#include <array>

#include "io/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

const OnigUChar* bytes_of(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

std::string explain(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  const int length = onig_error_code_to_str(text.data(), code, details);
  return {text.begin(), text.begin() + length};
}

}  // namespace

Regex::Regex(const std::string& pattern, bool literal) {
  static OnigEncoding encoding = ONIG_ENCODING_UTF8;
  [[maybe_unused]] static const int initialised = onig_initialize(&encoding, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int status = onig_new(&compiled, bytes_of(pattern.data()),
                              bytes_of(pattern.data() + pattern.size()), ONIG_OPTION_NONE, encoding,
                              literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_DEFAULT, &details);
  if (status != ONIG_NORMAL) {
    throw InputError("broken regular expression " + pattern + ": " + explain(status, &details));
  }
  compiled_.reset(compiled, onig_free);
}

void Regex::split(std::string_view text, std::vector<std::string>& pieces) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(
      onig_region_new(), [](OnigRegion* done) { onig_region_free(done, 1); });
  const OnigUChar* begin = bytes_of(text.data());
  const OnigUChar* end = begin + text.size();
  std::size_t emitted = 0;
  const auto emit_until = [&](std::size_t position) {
    if (position > emitted) pieces.emplace_back(text.substr(emitted, position - emitted));
    emitted = position;
  };
  for (std::size_t from = 0; from < text.size();) {
    const int found =
        onig_search(compiled_.get(), begin, end, begin + from, end, region.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) throw InputError("the tokenizer's pattern failed: " + explain(found, nullptr));
    emit_until(found);
    emit_until(region->end[0]);
    char32_t ignored = 0;
    const bool was_empty = region->end[0] == found;
    from =
        emitted +
        (was_empty ? std::max<std::size_t>(1, first_character(text.substr(emitted), ignored)) : 0);
  }
  emit_until(text.size());
}

}  // namespace lockstep
