#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "io/text_encoder.hpp"
#include "io/tokenizer/targets.hpp"

namespace lockstep {

struct TokenizerFiles;
namespace jinja {
class Template;
}

/// The Jinja template that `--template` chooses, if it chooses one.
class ChatTemplate {
 public:
  /// A template that cannot be read is refused on its first use, since plain text never uses it.
  ChatTemplate(const Path& model_folder, const std::string& choice, const TokenizerFiles& files);

  bool exists() const { return template_ != nullptr || !problem_.empty(); }
  const std::string& source() const { return source_; }

  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

  /// Renders a chat and finds what each assistant turn adds to it.
  ChatText finished(std::span<const Message> messages) const;

 private:
  void load(const Path& model_folder, const std::string& choice, const TokenizerFiles& files);
  ChatText::Answer find_answer(std::span<const Message> messages, std::size_t turn,
                               const std::string& whole) const;
  /// The text before and after the content of one turn.
  std::pair<std::string, std::string> surroundings(std::span<const Message> messages,
                                                   std::size_t turn) const;
  [[noreturn]] void refuse_turn(std::size_t turn) const;

  std::map<std::string, std::string> named_tokens_;
  std::string origin_;
  std::string source_;
  std::string problem_;
  std::shared_ptr<const jinja::Template> template_;
};

}  // namespace lockstep
