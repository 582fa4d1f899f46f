#include "io/records/token_fields.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep {
namespace {

/// The fields that have an entry for each token. Rows need no padding here, so it is dropped.
class TokenFields {
 public:
  explicit TokenFields(const Fields& record)
      : record_(record), ids_(record.tokens("input_ids")), kept_{0, std::ssize(ids_)} {
    if (!record.has_value("attention_mask")) return;
    const std::vector<Token> mask = tokens("attention_mask");
    const auto begin = std::ranges::find_if(mask, [](Token on) { return on != 0; });
    const auto end = std::find_if(begin, mask.end(), [](Token on) { return on != 1; });
    if (std::any_of(end, mask.end(), [](Token on) { return on != 0; })) {
      refuse_field("attention_mask", "expected one run of ones, with zeros only around it");
    }
    kept_ = {begin - mask.begin(), end - mask.begin()};
  }

  std::vector<Token> ids() const { return unpadded("input_ids", ids_); }
  std::vector<Token> tokens(const char* name) const { return unpadded(name, record_.tokens(name)); }
  std::vector<bool> flags(const char* name) const { return unpadded(name, record_.flags(name)); }

 private:
  template <class Value>
  std::vector<Value> unpadded(const char* name, const std::vector<Value>& values) const {
    if (values.size() != ids_.size()) {
      refuse_field(name, fmt::format("expected {} entries like input_ids, found {}", ids_.size(),
                                     values.size()));
    }
    return {values.begin() + kept_.begin, values.begin() + kept_.end};
  }

  const Fields& record_;
  std::vector<Token> ids_;
  TokenSpan kept_;
};

void apply_masks(const Fields& record, const TokenFields& aligned, std::vector<Token>& labels) {
  for (const char* name :
       {"completion_mask", "assistant_masks", "assistant_mask", "assistant_tokens_mask",
        "loss_mask", "loss_masks", "labels_mask", "label_mask", "response_mask", "action_mask",
        "target_mask", "loss_scale", "loss_weight", "loss_weights", "token_weights"}) {
    // One number is the weight of the whole record.
    if (!record.has_value(name) ||
        (record.number(name) && !std::string_view(name).ends_with("mask")))
      continue;
    const std::vector<bool> mask = aligned.flags(name);
    for (std::size_t at = 0; at < mask.size(); ++at) {
      if (!mask[at]) labels[at] = no_target;
    }
  }
}

/// Where each example of a packed row ends. Empty if no field says.
std::vector<Index> ends_by_positions(const Fields& record, const TokenFields& aligned) {
  if (!record.has_value("position_ids")) return {};
  const std::vector<Token> positions = aligned.tokens("position_ids");
  std::vector<Index> ends;
  for (Index at = 0; at < std::ssize(positions); ++at) {
    if (positions[at] == 0 && at > 0) ends.push_back(at);
    if (positions[at] == 0 || (at > 0 && positions[at] - 1 == positions[at - 1])) continue;
    refuse_field("position_ids", fmt::format("expected each example to count up from 0, found {} "
                                             "at position {}",
                                             positions[at], at));
  }
  ends.push_back(std::ssize(positions));
  return ends;
}

std::vector<Index> ends_of_examples(const Fields& record, const TokenFields& aligned,
                                    Index length) {
  std::vector<Index> by_positions = ends_by_positions(record, aligned);
  const std::string name = record.first_filled({"seq_lengths", "seq_lens", "cu_seqlens"});
  if (name.empty()) return by_positions.empty() ? std::vector{length} : by_positions;
  std::vector<Index> ends;
  Index end = 0;
  for (const Token entry : record.tokens(name)) {
    const Index added = name == "cu_seqlens" ? entry - end : entry;
    if (added < 0) record.refuse_value(name, "no negative length");
    end += added;
    if (added > 0) ends.push_back(end);
  }
  if (end != length) {
    refuse_field(name,
                 fmt::format("expected {} tokens in all like input_ids, found {}", length, end));
  }
  if (!by_positions.empty() && ends != by_positions) {
    refuse_field(name, "position_ids start examples at other tokens");
  }
  return ends;
}

}  // namespace

std::vector<Example> tokens_to_predict(const Fields& record, bool follows_first_release) {
  const TokenFields aligned(record);
  Example whole{aligned.ids(),
                record.has_value("labels") ? aligned.tokens("labels") : aligned.ids()};
  if (follows_first_release || whole.ids.empty()) return {std::move(whole)};
  for (const char* name : {"shift_labels", "target_ids", "completion_ids", "decoder_input_ids"}) {
    if (!record.is_filled(name) || record.has_value("labels")) continue;
    refuse_field(name, R"(expected the targets as "labels", aligned with input_ids)");
  }
  apply_masks(record, aligned, whole.labels);
  // A "mask" may be for attention or for the loss.
  for (const char* name : {"mask", "prompt_len", "prompt_length", "prompt_lengths", "source_len",
                           "response_length", "completion_length"}) {
    if (!record.is_filled(name) || record.has_value("labels") || whole.labels != whole.ids)
      continue;
    if (is_same_name(name, "mask") && std::ranges::count(aligned.flags(name), false) == 0) continue;
    refuse_field(name, R"(expected the targets as "labels" or "completion_mask")");
  }
  const std::vector<Index> ends = ends_of_examples(record, aligned, std::ssize(whole.ids));
  std::vector<Example> examples;
  examples.reserve(ends.size());
  Index begin = 0;
  for (const Index end : ends) {
    examples.push_back({{whole.ids.begin() + begin, whole.ids.begin() + end},
                        {whole.labels.begin() + begin, whole.labels.begin() + end}});
    examples.back().is_given = true;
    begin = end;
  }
  return examples;
}

Example tokens_to_classify(const Fields& record) {
  const TokenFields aligned(record);
  Example example{aligned.ids(), {}};
  if (example.ids.empty()) record.refuse_value("input_ids", "at least one token");
  example.first_length = std::ssize(example.ids);
  if (!record.has_value("token_type_ids")) return example;
  const std::vector<Token> types = aligned.tokens("token_type_ids");
  if (!std::ranges::is_sorted(types) || types.front() < 0 || types.back() > 1) {
    record.refuse_value("token_type_ids", "zeros and then ones");
  }
  example.first_length = std::ranges::count(types, 0);
  return example;
}

}  // namespace lockstep
