#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "io/tokenizer/targets.hpp"
#include "io/tokenizer/text_encoder.hpp"

namespace lockstep {

struct TokenizerFiles;
namespace jinja {
class Template;
}

/// Makes a template go on seeing this `eos_token`, and if asked no `strftime_now`, wherever it
/// runs.
std::string with_pinned_variables(const std::string& source,
                                  const std::optional<std::string>& end_token, bool has_no_clock);

/// The Jinja template that `--template` chooses, if it chooses one.
class ChatTemplate {
 public:
  /// A template that cannot be read is refused on its first use, since plain text never uses it.
  ChatTemplate(const Path& folder, const EncoderSettings& encoding, const TokenizerFiles& files);

  bool exists() const { return template_ != nullptr || !problem_.empty(); }
  /// Which plain template applies where none exists. An export's copy of one counts as that one.
  bool is_alpaca() const { return is_alpaca_; }
  const std::string& source() const { return source_; }
  /// Of the folder's own template, chosen or not.
  const std::string& own_source() const { return own_source_; }
  std::string after_last_answer() const;
  /// The source, changed if its prompt ends otherwise than the start of a plain answer does: some
  /// templates open a block of reasoning there, which a finished chat lacks.
  std::string prompting_as_it_answers() const;

  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

  /// Renders a chat and finds what each assistant turn adds to it.
  ChatText finished(std::span<const Message> messages) const;

 private:
  void read_own(const Path& folder, const TokenizerFiles& files);
  void choose(const EncoderSettings& encoding, const TokenizerFiles& files);
  ChatText::Answer find_answer(std::span<const Message> messages, std::size_t turn,
                               const std::string& whole) const;
  /// The text before and after the content of one turn.
  std::pair<std::string, std::string> surroundings(std::span<const Message> messages,
                                                   std::size_t turn) const;
  [[noreturn]] void refuse_turn(std::size_t turn) const;

  std::map<std::string, std::string> named_tokens_;
  std::string origin_;
  std::string source_;
  std::string own_source_;
  bool is_alpaca_ = false;
  std::string problem_;
  std::shared_ptr<const jinja::Template> template_;
};

}  // namespace lockstep
