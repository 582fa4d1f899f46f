#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/chat/chat.hpp"
#include "io/chat/encoder_settings.hpp"
#include "io/chat/example.hpp"
#include "io/system/file.hpp"
#include "io/tokenizer/file_names.hpp"

namespace lockstep {

class ChatTemplate;
struct TokenizerFiles;

/// Turns UTF-8 text into examples with a model's tokenizer, special tokens and chat template, and
/// tokens back into text. Any number of threads may share one.
class TextEncoder {
 public:
  /// `chat_template` is as in `EncoderSettings`. Unless `parses_special_tokens`, the
  /// spelling of a special token in users' text stays text.
  TextEncoder(const Path& model_folder, std::string chat_template,
              bool parses_special_tokens = false);
  TextEncoder(const Path& model_folder, const EncoderSettings& encoding);

  /// The tokenizer's start tokens, the text and the end token, all of them targets.
  Example text(const std::string& text) const;

  /// Texts with no template, between the tokenizer's start and end tokens.
  struct Segment {
    std::string text;
    bool is_target;
  };
  Example segments(std::span<const Segment> parts) const;

  /// Each assistant turn that is a target, after the context that it has at inference. That takes
  /// several examples if the template rewrites earlier turns.
  std::vector<Example> chat(const Chat& chat) const;

  /// The turns that ask an Alpaca record's question: Stanford Alpaca's prompt under "alpaca", else
  /// one user turn. An empty `input` or `system` is left out.
  std::vector<Message> instruction(const std::string& instruction, const std::string& input,
                                   const std::string& system = "") const;

  /// A chat up to where the assistant's next answer starts. It has no targets.
  Example prompt(const Chat& chat) const;

  /// The first special token that `text` spells, unless the user has said what such spellings are.
  std::string special_token_in(const std::string& text) const;

  /// One text or a pair with the post-processor's tokens, cut to `max_length` as transformers'
  /// `longest_first` cuts them.
  Example to_classify(const std::string& first, const std::string* second, Index max_length,
                      bool& was_cut) const;

  // What a reward model scores, at any length. The targets only mark the tokens of the answer.
  /// The whole chat, as transformers tokenises it.
  Example chat_to_score(const Chat& chat, bool refuses_lost_fields) const;
  /// Between the start and end tokens.
  Example text_to_score(const std::string& whole) const;
  /// With the post-processor's tokens. Of two texts, the second is the answer.
  Example framed_to_score(const std::string& first, const std::optional<std::string>& second) const;

  /// Always valid UTF-8. Ids that the vocabulary lacks are left out.
  std::string decode(std::span<const Token> ids, bool skips_special) const;

  std::optional<Token> end_token() const;
  /// What the template writes after the last answer of a chat.
  std::vector<Token> after_answers() const;
  /// The template in use, be it a plain one. Empty if it cannot be read.
  std::string template_in_jinja() const;
  const TokenizerFiles& files() const;
  const ChatTemplate& chat_template() const;

  /// Of the vocabulary files and the special tokens. Token files keep it, so it must not change.
  std::uint64_t vocabulary_fingerprint() const;
  /// Of those and the template in use.
  std::uint64_t fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
