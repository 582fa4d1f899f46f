#include "app/inputs/scored_rows.hpp"

#include "io/examples/feedback_encoder.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {

ScoredRowEncoder::ScoredRowEncoder(const Path& reward_model_folder, const Model& reward_model,
                                   Index max_length) {
  const ExampleRules rules{.vocabulary = reward_model.vocabulary,
                           .max_length = reward_model.has_position_limit
                                             ? std::min(max_length, reward_model.max_positions)
                                             : max_length,
                           .classifies = true,
                           .task = Task::reward,
                           .has_encoder = !reward_model.classifies_by_last_token};
  records_ = std::make_shared<RecordEncoder>(reward_model_folder, rules, RecordFormat{});
}

Example ScoredRowEncoder::fitted(Example row) const {
  records_->rules().check(row);
  records_->rules().fit_to_score(row);
  return row;
}

Example ScoredRowEncoder::encode(const OrderedJson& prompt, const std::string& answer) const {
  if (prompt.is_array() && !prompt.empty() && prompt.front().is_number()) {
    const TextEncoder& encoder = records_->text_encoder();
    const std::vector<Token> text = encoder.text(answer).ids;
    const std::size_t start = encoder.files().tokenizer.framing().before_text().size();
    return encode_ids(prompt.get<std::vector<Token>>(), std::span(text).subspan(start));
  }
  const OrderedJson record = object_of({{"prompt", prompt}});
  RecordContent content{{RecordShape::Kind::exchange, "prompt"}};
  content.conversation = RecordChat::read(Fields(record), content.shape, Purpose::predict, false);
  content.conversation.chat.turns.push_back({"assistant", answer});
  // No sampled answer may stop a run, so the template may drop what it likes.
  return fitted(FeedbackEncoder(*records_).to_score(std::move(content), false));
}

Example ScoredRowEncoder::encode_ids(std::span<const Token> prompt,
                                     std::span<const Token> answer) const {
  Example row{{prompt.begin(), prompt.end()}, std::vector(prompt.size(), no_target)};
  row.ids.insert(row.ids.end(), answer.begin(), answer.end());
  row.labels.insert(row.labels.end(), answer.begin(), answer.end());
  row.first_length = std::ssize(row.ids);
  row.is_given = true;
  return fitted(std::move(row));
}

}  // namespace lockstep
