#include "io/tokenizer/pattern.hpp"

#include <oniguruma.h>

#include <array>

#include "io/text/json.hpp"
#include "io/text/unicode.hpp"

namespace lockstep::tokenizing {
namespace {

const OnigUChar* bytes_of(const char* text) { return reinterpret_cast<const OnigUChar*>(text); }

std::string onig_message(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  const int length = onig_error_code_to_str(text.data(), code, details);
  return {text.begin(), text.begin() + length};
}

std::shared_ptr<re_pattern_buffer> compile(const std::string& source, OnigSyntaxType* syntax) {
  static OnigEncoding encoding = ONIG_ENCODING_UTF8;
  [[maybe_unused]] static const int initialised = onig_initialize(&encoding, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int status =
      onig_new(&compiled, bytes_of(source.data()), bytes_of(source.data() + source.size()),
               ONIG_OPTION_NONE, encoding, syntax, &details);
  if (status != ONIG_NORMAL) {
    throw InputError("broken regular expression " + excerpt(source) + ": " +
                     onig_message(status, &details));
  }
  return {compiled, onig_free};
}

using MatchLimits = std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)>;

MatchLimits limits_for(std::string_view text, std::size_t retries) {
  MatchLimits limits(onig_new_match_param(), onig_free_match_param);
  const std::size_t most_retries = retries + 100 * text.size();
  onig_set_retry_limit_in_match_of_match_param(limits.get(), most_retries);
  onig_set_retry_limit_in_search_of_match_param(limits.get(), most_retries);
  return limits;
}

}  // namespace

Pattern::Pattern(const Json& description) {
  if (description.contains("String")) {
    literal_ = description.at("String").get<std::string>();
  } else {
    compiled_ = compile(description.at("Regex").get<std::string>(), ONIG_SYNTAX_DEFAULT);
  }
}

Pattern Pattern::regex(const std::string& source) { return Pattern(Json{{"Regex", source}}); }

Pattern Pattern::in_perl_syntax(const std::string& source) {
  Pattern pattern;
  pattern.compiled_ = compile(source, ONIG_SYNTAX_PERL_NG);
  return pattern;
}

bool Pattern::occurs_in(std::string_view text) const {
  // A pattern that starts with `.*` takes quadratic time on a text that it does not match.
  const MatchLimits limits = limits_for(text, 100'000'000);
  const OnigUChar* begin = bytes_of(text.empty() ? "" : text.data());
  const OnigUChar* end = begin + text.size();
  const int found = onig_search_with_param(compiled_.get(), begin, end, begin, end, nullptr,
                                           ONIG_OPTION_NONE, limits.get());
  if (found >= 0 || found == ONIG_MISMATCH) return found >= 0;
  throw InputError("the search was given up: " + onig_message(found, nullptr));
}

void Pattern::for_each_match(std::string_view text, const Visit& visit) const {
  if (!compiled_) {
    for (std::size_t at = text.find(literal_); !literal_.empty() && at != std::string_view::npos;
         at = text.find(literal_, at + literal_.size())) {
      visit(at, at + literal_.size());
    }
    return;
  }
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(
      onig_region_new(), [](OnigRegion* done) { onig_region_free(done, 1); });
  const MatchLimits limits = limits_for(text, 1'000'000);

  const OnigUChar* begin = bytes_of(text.data());
  const OnigUChar* end = begin + text.size();
  for (std::size_t from = 0; from < text.size();) {
    const int found = onig_search_with_param(compiled_.get(), begin, end, begin + from, end,
                                             region.get(), ONIG_OPTION_NONE, limits.get());
    if (found == ONIG_MISMATCH) break;
    if (found < 0) {
      throw InputError("the tokenizer's pattern failed: " + onig_message(found, nullptr));
    }
    const std::size_t match_end = std::max(found, region->end[0]);
    visit(found, match_end);
    from = match_end;
    if (region->end[0] <= found && from < text.size()) {
      from += unicode::first_of(text.substr(from)).bytes.size();
    }
  }
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for (;; result += plain_mark) {
    const std::string_view stretch = text.substr(0, text.find(plain_mark));
    std::size_t copied = 0;
    for_each_match(stretch, [&](std::size_t begin, std::size_t end) {
      result.append(stretch.substr(copied, begin - copied)).append(replacement);
      copied = end;
    });
    result += stretch.substr(copied);
    if (stretch.size() == text.size()) return result;
    text.remove_prefix(stretch.size() + 1);
  }
}

}  // namespace lockstep::tokenizing
