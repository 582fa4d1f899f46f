#pragma once

#include <optional>
#include <string>

#include "io/dataset.hpp"
#include "io/jinja/template.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {

/// Turns text into examples with a model's tokenizer, special tokens and chat template.
class TextEncoder {
 public:
  /// `chat_template` is "auto", "none" or a file.
  TextEncoder(const Path& model_folder, std::string chat_template);

  /// The tokenizer's start tokens, the text and the end token, all of them targets.
  Example text(const std::string& text) const;

  /// One turn of a chat or, with no template, the two texts joined. Everything after the prompt is
  /// a target.
  Example exchange(const std::string& prompt, const std::string& response);

 private:
  void load_template();
  std::string render(const jinja::Value& messages, bool add_generation_prompt) const;
  Example joined(const std::string& prompt, const std::string& whole) const;
  void add_start_and_end(Example& example, bool start_is_target) const;

  Path folder_;
  TokenizerFiles files_;
  std::string template_choice_;
  bool template_loaded_ = false;
  std::string template_origin_;
  std::optional<jinja::Template> template_;
};

}  // namespace lockstep
