#include "io/examples/prepared_examples.hpp"

#include <fmt/core.h>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

[[noreturn]] void refuse_order_of(const char* array) {
  throw InputError(fmt::format("the token file is damaged: /{} is out of order", array));
}

}  // namespace

PreparedExamples::PreparedExamples(const MappedFile& file, const PreparedHeader& header)
    : classifies_(header.rules.classifies),
      class_count_(std::ssize(header.summary.labels)),
      has_labels_(header.arrays.contains("labels")),
      has_tokenizer_(header.tokenizer.has_value()) {
  const auto array = [&](const char* name, Index count = -1) {
    const auto found = header.arrays.find(name);
    if (found == header.arrays.end() || (count >= 0 && found->second.count != count)) {
      throw InputError(fmt::format("the token file is damaged: /{} is missing or cut off", name));
    }
    return MappedArray(file, found->second.offset, found->second.count, found->second.type);
  };
  starts_ = array("starts");
  ids_ = array("ids", starts_.size() == 0 ? INT64_MAX : starts_[size()]);
  if (classifies_) {
    classes_ = array("classes", size());
    first_lengths_ = array("first_lengths", size());
  } else {
    targets_ = array(has_labels_ ? "labels" : "is_target", ids_.size());
  }
  if (header.arrays.contains("prompt_starts")) {
    prompt_starts_ = array("prompt_starts", size() + 1);
    prompt_texts_ = array("prompt_texts", prompt_starts_[size()]);
  }
  if (header.arrays.contains("records")) records_ = array("records", size());
  if (header.arrays.contains("is_given")) is_given_ = array("is_given", size());
  record_count_ = header.records.value_or(size());
}

Index PreparedExamples::length(Index number) const {
  const Index begin = starts_[number];
  const Index end = starts_[number + 1];
  if (begin < 0 || begin > end || end > ids_.size()) refuse_order_of("starts");
  return end - begin;
}

Example PreparedExamples::part(Index number, TokenSpan span) const {
  if (span.begin > span.end || span.end > length(number)) refuse_order_of("starts");
  const Index begin = starts_[number] + span.begin;
  const Index end = starts_[number] + span.end;
  Example row{ids_.tokens(begin, end), {}};
  if (classifies_) return row;
  row.is_given = !has_tokenizer_ || (is_given_.size() > 0 && is_given_[number] != 0);
  row.labels = targets_.tokens(begin, end);
  for (Index at = 0; !has_labels_ && at < end - begin; ++at) {
    row.labels[at] = row.labels[at] == 0 ? no_target : row.ids[at];
  }
  return row;
}

Example PreparedExamples::whole(Index number) const {
  Example example = part(number, {0, length(number)});
  example.prompt_texts = prompt_texts(number);
  if (!classifies_) return example;
  example.first_length = first_lengths_[number];
  example.label = static_cast<Token>(classes_[number]);
  if (example.label < 0 || example.label >= class_count_ || example.first_length < 0) {
    throw InputError("the token file is damaged: a class or a length is impossible");
  }
  return example;
}

std::vector<TokenSpan> PreparedExamples::prompt_texts(Index number) const {
  if (!has_prompt_texts()) return {};
  const Index first = prompt_starts_[number];
  const Index end = prompt_starts_[number + 1];
  if (first < 0 || first > end || end > prompt_texts_.size() || (end - first) % 2 != 0) {
    refuse_order_of("prompt_starts");
  }
  std::vector<TokenSpan> spans;
  spans.reserve((end - first) / 2);
  for (Index at = first; at < end; at += 2) {
    const TokenSpan span{prompt_texts_[at], prompt_texts_[at + 1]};
    if (span.begin < (spans.empty() ? 0 : spans.back().end) || span.begin > span.end ||
        span.end > length(number)) {
      refuse_order_of("prompt_texts");
    }
    spans.push_back(span);
  }
  return spans;
}

Index PreparedExamples::record_of(Index number) const {
  const auto stored = [&](Index at) { return records_.size() > 0 ? records_[at] : at; };
  const Index record = stored(number);
  if (record < 0 || record >= record_count_ || (number > 0 && record < stored(number - 1))) {
    refuse_order_of("records");
  }
  return record;
}

}  // namespace lockstep
