#pragma once

#include <optional>
#include <string>

#include "io/chat/encoder_settings.hpp"
#include "io/system/file.hpp"

namespace lockstep {

struct TokenizerFiles;

/// The text of the chat template that a recipe chooses.
struct TemplateSource {
  std::string origin;
  std::string text;      ///< Empty for a plain template, and for an export's copy of one.
  std::string own_text;  ///< Of the model's own template, chosen or not.
  bool is_alpaca = false;
  bool is_missing = false;  ///< The model has none, and none was chosen.
  std::string problem;      ///< Why it could not be read.

  static TemplateSource choose(const Path& folder, const EncoderSettings& encoding,
                               const TokenizerFiles& files);
};

/// Lines that make `--template-args` a template's defaults, so that a token file and an export
/// carry them.
std::string argument_defaults(const std::string& template_args);

/// Makes a template go on seeing this `eos_token`, and if asked no `strftime_now`, wherever it
/// runs.
std::string with_pinned_variables(const std::string& source,
                                  const std::optional<std::string>& end_token, bool has_no_clock);

/// Makes a template end its prompts with `wanted` where it ends them with `unwanted`.
std::string with_prompt_ending(const std::string& source, const std::string& unwanted,
                               const std::string& wanted);

}  // namespace lockstep
