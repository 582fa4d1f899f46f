#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "io/chat/text_encoder.hpp"
#include "io/examples/encoded_record.hpp"
#include "io/records/record_shape.hpp"
#include "io/records/records.hpp"

namespace lockstep {

struct RecordChat;
struct RecordContent;

/// Turns records into tokens, on any number of threads. Errors name the record's file and line.
class RecordEncoder {
 public:
  /// The folder's tokenizer is opened by the first record that needs it.
  RecordEncoder(Path model_folder, ExampleRules rules, RecordFormat format)
      : model_folder_(std::move(model_folder)),
        rules_(std::move(rules)),
        format_(std::move(format)) {}

  EncodedRecord encode(const RawRecord& record) const;
  Prompt prompt(const RawRecord& record) const;
  /// What precedes the last run of targets, and that run; or all, if all or none are targets.
  Prompt prompt(const Example& example) const;

  const Path& model_folder() const { return model_folder_; }
  const ExampleRules& rules() const { return rules_; }
  const RecordFormat& format() const { return format_; }
  Purpose purpose() const;
  Purpose purpose_of_prompts() const {
    return rules_.reads_feedback() ? purpose() : Purpose::continue_prompt;
  }
  const TextEncoder& text_encoder() const;
  bool has_used_tokenizer() const { return text_encoder_.has_value(); }
  bool has_used_template() const { return has_used_template_; }

 private:
  friend class FeedbackEncoder;
  class UsualFields;

  void encode_usual(const UsualFields& fields, EncodedRecord& encoded) const;
  void encode_to_sample(const UsualFields& fields, EncodedRecord& encoded) const;
  /// False unless the record is a prompt with no answer.
  bool encode_unanswered(const UsualFields& fields, EncodedRecord& encoded) const;
  std::vector<Example> to_predict(RecordContent content) const;
  Chat worded(RecordChat conversation) const;
  std::string spelled_token(const RecordContent& content) const;
  Prompt prompt_in(const UsualFields& fields) const;
  Prompt to_continue(RecordContent content) const;
  Prompt to_answer(RecordContent content) const;
  std::string reference_of(Chat chat) const;
  std::vector<Token> within_limit(Example prompt) const;

  Path model_folder_;
  ExampleRules rules_;
  RecordFormat format_;
  mutable std::mutex opening_;
  mutable std::optional<TextEncoder> text_encoder_;
  mutable std::exception_ptr failure_to_open_;
  mutable std::atomic<bool> has_used_template_ = false;
};

}  // namespace lockstep
